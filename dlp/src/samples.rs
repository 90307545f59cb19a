//! Made-up secrets of every format, for tests and benchmarks. None of them opens anything.
//!
//! The commonest formats have templates here, which follow what vendors issue and share nothing with the
//! rules that they test. The samples of the others are made from their rules' patterns.

use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};

use crate::pattern::{Element, Elements, UUID};
use crate::rules::formats::{self, Format};

/// A rule's id, and a template of what it finds. `{a36}` is 36 symbols of an alphabet named in
/// [`Generator::fill`]; `<` and `>` enclose the secret where it needs a context.
const TEMPLATES: &[(&str, &str)] = &[
    ("anthropic-api-key", "sk-ant-api03-{u93}AA"),
    ("anthropic-admin-key", "sk-ant-admin01-{u93}AA"),
    ("anthropic-oauth-access", "sk-ant-oat01-{u95}"),
    ("anthropic-oauth-refresh", "sk-ant-ort01-{u95}"),
    (
        "openai-project-key",
        "sk-proj-{u74}T3BlbkFJ{u74}|sk-svcacct-{u58}T3BlbkFJ{u58}|sk-service-{u20}T3BlbkFJ{u20}",
    ),
    ("openai-admin-key", "sk-admin-{u58}T3BlbkFJ{u58}"),
    ("openai-legacy-key", "sk-{a20}T3BlbkFJ{a20}"),
    ("google-api-key", "AIzaSy{u33}|AIza{u35}"),
    ("google-auth-key", "AQ.Ab8RN6{u44}|AQ.{u50}"),
    ("huggingface-token", "hf_{L34}|api_org_{a34}"),
    ("groq-key", "gsk_{a52}"),
    ("xai-key", "xai-{a80}"),
    ("openrouter-key", "sk-or-v1-{h64}"),
    ("perplexity-key", "pplx-{a48}"),
    ("replicate-token", "r8_{a37}"),
    ("together-key", "tgp_v1_{u43}"),
    ("cerebras-key", "csk-{l48}"),
    ("nvidia-key", "nvapi-{u64}"),
    ("deepseek-key", "sk-{h32}"),
    ("elevenlabs-key", "sk_{h48}"),
    ("langsmith-key", "lsv2_pt_{h32}_{h10}|lsv2_sk_{h32}_{h10}"),
    ("pinecone-key", "pcsk_{a5}_{a63}|pcsk_{a6}_{a63}"),
    (
        "aws-access-key-id",
        "AKIA{T16}|ASIA{T16}|ABIA{U16}|ACCA{U16}",
    ),
    (
        "aws-secret-access-key",
        "aws_secret_access_key = <{b40}>|\"SecretAccessKey\": \"<{b40}>\"",
    ),
    (
        "aws-session-token",
        "IQoJb3JpZ2luX2Vj{b700}|FwoGZXIvYXdz{b298}==|FQoGZXIvYXdz{b100}|AQoDYXdz{b200}",
    ),
    ("aws-bedrock-long", "ABSK{b127}="),
    (
        "aws-bedrock-short",
        "bedrock-api-key-YmVkcm9jay5hbWF6b25hd3MuY29t{b400}",
    ),
    ("gcp-oauth-access", "ya29.{u180}|ya29.c.{u900}"),
    ("gcp-oauth-client-secret", "GOCSPX-{u28}"),
    (
        "gcp-service-account-json",
        "\"private_key\": \"<{-5}BEGIN PRIVATE KEY{-5}\\n{b64}\\n{b64}\\n{b22}==\\n{-5}END PRIVATE KEY{-5}>\\n\"",
    ),
    ("gcp-adc-json", "\"refresh_token\": \"<1//0{u99}>\""),
    (
        "azure-storage-key",
        "{b76}+ASt{b6}==|{b76}ACDb{b6}==|{b76}+ABa{b6}==|AccountKey=<{b86}==>;",
    ),
    ("azure-entra-secret", "{u3}8Q~{u20}.{u6}~{u6}|{a3}7Q~{u31}"),
    (
        "azure-annotated-key",
        "{a52}JQQJ99{a18}ACOG{a4}|{a52}JQQJ99{a18}ACOG{a6}==",
    ),
    ("azure-devops-pat", "{a52}JQQJ99{a18}AZDO{a4}|{a76}AZDO{a4}"),
    ("azure-acr-key", "{b42}+ACR{b6}"),
    (
        "azure-servicebus-key",
        "{b33}+ASb{b6}=|{b33}+AEh{b6}=|SharedAccessKey=<{b43}=>",
    ),
    (
        "azure-sas-url",
        "?sv=2024-11-04&sp=r&sig=<{a20}%2B{a22}%3D>",
    ),
    ("github-pat-classic", "ghp_{a36}"),
    ("github-oauth", "gho_{a36}"),
    ("github-app-user", "ghu_{a36}"),
    ("github-app-installation", "ghs_{a36}"),
    ("github-app-installation-stateless", "ghs_{d7}_{J1}"),
    ("github-refresh", "ghr_{a76}"),
    ("github-pat-fine-grained", "github_pat_{d2}{a20}_{a59}"),
    ("gitlab-pat", "glpat-{u20}"),
    (
        "gitlab-pat-routable",
        "glpat-{u40}.01.{l9}|glpat-{u27}.{l9}|glpat-{u300}.01.{l9}",
    ),
    (
        "gitlab-runner",
        "glrt-{u20}|GR1348941{u20}|glrt-{u40}.01.{l9}",
    ),
    ("gitlab-trigger", "glptt-{h40}"),
    (
        "gitlab-other",
        "gldt-{u20}|glft-{u20}|glffct-{u20}|glsoat-{u20}|glimt-{u25}|glagent-{u50}|gloas-{u64}|glcbt-{a2}_{u20}",
    ),
    ("slack-bot", "xoxb-{d12}-{d13}-{a24}"),
    ("slack-user", "xoxp-{d11}-{d12}-{d13}-{h32}"),
    ("slack-app", "xapp-1-A{U10}-{d13}-{h64}"),
    (
        "slack-rotating",
        "xoxe.xoxb-1-{a164}|xoxe.xoxp-1-{a165}|xoxe-1-{a146}",
    ),
    (
        "slack-webhook",
        "https://<hooks.slack.com/services/T{U8}/B{U10}/{a24}>|https://<hooks.slack.com/triggers/T{U8}/{d13}/{h32}>",
    ),
    (
        "stripe-key",
        "sk_live_{a24}|rk_live_{a99}|sk_test_{a99}|rk_test_{a247}",
    ),
    ("npm-token", "npm_{a36}"),
    ("pypi-token", "pypi-AgEIcH{u160}"),
    ("crates-io-token", "cio{a32}"),
    ("crates-io-trusted-publishing", "cio_tp_{a32}"),
    ("docker-pat", "dckr_pat_{u27}"),
    ("docker-org-token", "dckr_oat_{u32}"),
    ("rubygems-key", "rubygems_{h48}"),
    ("nuget-key", "oy2{l43}"),
    ("vault-service", "hvs.{u95}|hvs.{a24}"),
    ("vault-batch", "hvb.{u150}|hvr.{u24}"),
    ("vault-legacy", "VAULT_TOKEN=<s.{a24}>"),
    ("terraform-token", "{a14}.atlasv1.{a67}"),
    (
        "doppler-token",
        "dp.pt.{a43}|dp.st.dev.{a40}|dp.ct.{a44}|dp.sa.{a40}|dp.scim.{a40}|dp.audit.{a40}",
    ),
    ("age-secret-key", "AGE-SECRET-KEY-1{U58}"),
    (
        "private-key-pem",
        "{-5}BEGIN RSA PRIVATE KEY{-5}\n{b64}\n{b64}\n{b64}\n{b30}==\n{-5}END RSA PRIVATE KEY{-5}|\
         {-5}BEGIN PRIVATE KEY{-5}\r\n{b64}\r\n{-5}END PRIVATE KEY{-5}|\
         {-5}BEGIN EC PRIVATE KEY{-5}\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,{h32}\n\n{b64}\n{b44}\n{-5}END EC PRIVATE KEY{-5}|\
         {-5}BEGIN PGP PRIVATE KEY BLOCK{-5}\n\n{b64}\n{b64}\n={b4}\n{-5}END PGP PRIVATE KEY BLOCK{-5}",
    ),
    ("jwt", "{J1}"),
    (
        "postgres-url",
        "postgres://app:<{a16}>@db.internal/app|postgresql://app:<{a8}%40{a4}>@db.internal:5432",
    ),
    (
        "mongodb-url",
        "mongodb+srv://app:<{a20}>@db.internal/app|mongodb://app:<{a12}>@one.internal,two.internal",
    ),
    (
        "other-url-password",
        "redis://:<{a24}>@cache.internal|https://deploy:<{a12}>@git.internal/repo",
    ),
    (
        "labelled-secret",
        "DB_PASSWORD=<{a8}7{a9}>|\"api_key\": \"<{h32}>\"|client_secret: <{u30}>|Authorization: Bearer <{a40}>",
    ),
    ("atlassian-token", "ATATT3{u177}={U8}|ATCTT3{u177}={U8}"),
    (
        "cloudflare-token",
        "cfut_{a40}{h8}|cfat_{a40}{h8}|cfk_{a40}{h8}",
    ),
    (
        "digitalocean-token",
        "dop_v1_{h64}|doo_v1_{h64}|dor_v1_{h64}",
    ),
    ("databricks-token", "dapi{h32}|dapi{h32}-2"),
    ("sendgrid-key", "SG.{u22}.{u43}"),
    ("supabase-pat", "sbp_{h40}|sb_secret_{u31}"),
    (
        "vercel-token",
        "vcp_{u56}|vci_{u56}|vca_{u56}|vcr_{u56}|vck_{u56}",
    ),
    ("linear-key", "lin_api_{a40}"),
    ("azure-function-key", "{u44}AzFu{a6}=="),
    ("azure-search-key", "{a42}AzSe{a6}"),
    ("azure-redis-key", "{b33}AzCa{a6}="),
    ("azure-event-grid-key", "{b33}AZEG{a6}="),
    (
        "wireguard-key",
        "PrivateKey = <{b43}=>|PresharedKey = <{b43}=>",
    ),
    (
        "netrc-password",
        "machine git.internal login me password <{a14}>|default\n  login me\n  password <{a20}>",
    ),
    (
        "curl-password",
        "curl -sS -u deploy:<{a8}7{a11}> https://ci.internal|curl --user 'me:<{a8}7{a11}>'|curl -u <{h32}>: -i",
    ),
    (
        "private-key-putty",
        "PuTTY-User-Key-File-3: ssh-ed25519\nEncryption: none\nPublic-Lines: 1\n{b64}\nPrivate-Lines: 2\n<{b64}\n{b24}>\nPrivate-MAC: {h64}",
    ),
];

/// A made-up secret.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Sample {
    /// The id of the rule that finds it.
    pub rule: &'static str,
    /// The secret, with the label or URL around it that its rule needs, if any.
    pub text: String,
    /// The part of `text` that is masked.
    pub secret: String,
}

/// The vendors' formats as regular expressions, so that a benchmark can give another scanner like rules.
pub fn regexes() -> Vec<String> {
    let escaped = |bytes: &mut dyn Iterator<Item = u8>| -> String {
        bytes.map(|byte| format!("\\x{byte:02x}")).collect()
    };
    let spell = |element| match element {
        Element::Literal(text) => escaped(&mut text.iter().copied()),
        Element::Run { alphabet, min, max } => {
            let class = escaped(&mut (0..128).filter(|&byte| alphabet.has(byte)));
            format!("[{class}]{{{min},{}}}", max.unwrap_or(min))
        }
    };
    let regex = |pattern: crate::pattern::Pattern| {
        let prefix = [Element::Literal(pattern.prefix.as_bytes())];
        (pattern.context.chain(prefix).chain(pattern.body).map(spell)).collect()
    };
    formats::all()
        .flat_map(Format::patterns)
        .map(regex)
        .collect()
}

/// Makes samples. The same seed gives the same ones.
#[derive(Debug, Clone)]
pub struct Generator(u64);

impl Generator {
    /// Starts from `seed`.
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// One sample for each format.
    pub fn all(&mut self) -> Vec<Sample> {
        (crate::Rule::builtin())
            .filter_map(|rule| self.sample(rule.id()))
            .collect()
    }

    /// A sample for the rule with this id, unless there is no such format.
    pub fn sample(&mut self, rule: &str) -> Option<Sample> {
        match TEMPLATES.iter().find(|(id, _)| *id == rule) {
            Some(&(rule, templates)) => Some(self.make(rule, templates)),
            None => Some(self.follow(formats::all().find(|format| format.rule.id() == rule)?)),
        }
    }

    /// A sample of one of the format's patterns.
    pub(crate) fn follow(&mut self, format: &'static Format) -> Sample {
        let patterns: Vec<_> = format.patterns().collect();
        let pattern = patterns[self.below(patterns.len())];
        let secret = pattern.prefix.to_owned() + &self.spell(pattern.body);
        Sample {
            rule: format.rule.id(),
            text: self.spell(pattern.context) + &secret,
            secret,
        }
    }

    fn spell(&mut self, elements: Elements) -> String {
        let spell = |element| match element {
            Element::Literal(text) => String::from_utf8_lossy(text).into_owned(),
            Element::Run { alphabet, .. } if std::ptr::eq(alphabet, &UUID) => [8, 4, 4, 4, 12]
                .map(|count| self.fill("h", count))
                .join("-"),
            Element::Run { alphabet, min, .. } if std::ptr::eq(alphabet, &crate::alphabet::HEX) => {
                self.fill("h", min)
            }
            Element::Run { alphabet, min, .. } => {
                let symbols = (b'0'..=b'z')
                    .filter(|&byte| alphabet.has(byte) && byte.is_ascii_alphanumeric());
                let symbols: Vec<_> = symbols.map(char::from).collect();
                (0..min)
                    .map(|_| symbols[self.below(symbols.len())])
                    .collect()
            }
        };
        elements.map(spell).collect()
    }

    /// A number below `bound`, which must not be zero.
    pub fn below(&mut self, bound: usize) -> usize {
        // SplitMix64
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % bound as u64) as usize
    }

    /// `count` random letters and digits.
    pub fn alphanumeric(&mut self, count: usize) -> String {
        self.fill("a", count)
    }

    fn make(&mut self, rule: &'static str, templates: &str) -> Sample {
        let templates: Vec<&str> = templates.split('|').collect();
        let mut parts = templates[self.below(templates.len())].split('{');
        let mut text = parts.next().unwrap_or_default().to_owned();
        for (field, literal) in parts.filter_map(|part| part.split_once('}')) {
            let (alphabet, count) = field.split_at(1);
            text += &self.fill(alphabet, count.parse().unwrap_or_default());
            text += literal;
        }
        let secret = text.split(['<', '>']).nth(1).unwrap_or(&text).to_owned();
        Sample {
            rule,
            text: text.replace(['<', '>'], ""),
            secret,
        }
    }

    fn fill(&mut self, alphabet: &str, count: usize) -> String {
        const SYMBOLS: &[u8] =
            b"+/abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_";
        let symbols: &[u8] = match alphabet {
            "a" => &SYMBOLS[2..64],
            "b" => &SYMBOLS[..64],
            "u" => &SYMBOLS[2..],
            "L" => &SYMBOLS[2..54],
            "U" => &SYMBOLS[28..64],
            "d" => &SYMBOLS[54..64],
            "T" => b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567",
            "l" => b"abcdefghijklmnopqrstuvwxyz0123456789",
            "h" => b"0123456789abcdef",
            "J" => return self.jwt(),
            literal => literal.as_bytes(),
        };
        (0..count)
            .map(|_| char::from(symbols[self.below(symbols.len())]))
            .collect()
    }

    fn jwt(&mut self) -> String {
        let header = URL_SAFE_NO_PAD.encode(r#"{"alg":"RS256","typ":"JWT"}"#);
        let claims = format!(
            r#"{{"sub":"{}","exp":1{}}}"#,
            self.fill("h", 24),
            self.fill("d", 9)
        );
        format!(
            "{header}.{}.{}",
            URL_SAFE_NO_PAD.encode(claims),
            self.fill("u", 342)
        )
    }
}

/// A way to disguise a sample, each of which the engine sees through.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Encoding {
    /// As it is.
    Plain,
    /// Every byte but letters and digits as `%XX`.
    Percent,
    /// As the inside of a JSON string, with `/` escaped.
    Json,
    /// Every byte as `\u00XX`.
    Unicode,
    /// Padded, on one line.
    Base64,
    /// URL-safe and unpadded.
    Base64Url,
    /// In lines of 76, ended by CRLF.
    Base64Wrapped,
    /// Lower case.
    Hex,
    /// Little-endian.
    Utf16Le,
    /// Big-endian.
    Utf16Be,
    /// With a colour code after every seventh byte.
    Coloured,
}

impl Encoding {
    /// Every encoding.
    pub const ALL: &[Self] = &[
        Self::Plain,
        Self::Percent,
        Self::Json,
        Self::Unicode,
        Self::Base64,
        Self::Base64Url,
        Self::Base64Wrapped,
        Self::Hex,
        Self::Utf16Le,
        Self::Utf16Be,
        Self::Coloured,
    ];

    /// Encodes `text`.
    pub fn apply(self, text: &[u8]) -> Vec<u8> {
        let each = |write: fn(u8) -> Vec<u8>| text.iter().copied().flat_map(write).collect();
        match self {
            Self::Plain => text.to_vec(),
            Self::Percent => each(|byte| {
                if byte.is_ascii_alphanumeric() {
                    vec![byte]
                } else {
                    format!("%{byte:02X}").into()
                }
            }),
            Self::Json => each(|byte| match byte {
                b'"' | b'\\' | b'/' => vec![b'\\', byte],
                b'\n' => b"\\n".into(),
                ..b' ' => format!("\\u{byte:04x}").into(),
                _ => vec![byte],
            }),
            Self::Unicode => each(|byte| format!("\\u{byte:04x}").into()),
            Self::Base64 => STANDARD.encode(text).into(),
            Self::Base64Url => URL_SAFE_NO_PAD.encode(text).into(),
            Self::Base64Wrapped => STANDARD
                .encode(text)
                .as_bytes()
                .chunks(76)
                .collect::<Vec<_>>()
                .join(&b"\r\n"[..]),
            Self::Hex => each(|byte| format!("{byte:02x}").into()),
            Self::Utf16Le => each(|byte| vec![byte, 0]),
            Self::Utf16Be => each(|byte| vec![0, byte]),
            Self::Coloured => text.chunks(7).collect::<Vec<_>>().join(&b"\x1b[1;31m"[..]),
        }
    }
}
