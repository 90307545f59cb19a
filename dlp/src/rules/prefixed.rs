//! The tokens that open with a vendor's prefix. Where two shapes fit, the earlier one wins.

use super::Rule;
use crate::alphabet::{
    Alphabet, BASE62, BASE64, BASE64URL, DIGITS, DOTTED, HEX, LOWER_ALNUM, UPPER_ALNUM,
};

pub(crate) struct Vendor {
    pub(crate) rule: Rule,
    pub(crate) shapes: &'static [Shape],
}

/// A prefix, then a body that runs to the first byte outside its alphabet.
pub(crate) struct Shape {
    /// Alternatives, separated by spaces. Each has at least three bytes.
    pub(crate) prefixes: &'static str,
    pub(crate) alphabet: &'static Alphabet,
    pub(crate) min: usize,
    /// Set only where the prefix is too weak to stand alone, since vendors lengthen their tokens.
    pub(crate) max: Option<usize>,
    /// The prefix occurs by chance in base64, so a `+` or `/` next to the token rules it out.
    pub(crate) isolated: bool,
    /// A further test of the body's opening.
    pub(crate) check: Option<fn(&[u8]) -> bool>,
}

const fn open(prefixes: &'static str, alphabet: &'static Alphabet, min: usize) -> Shape {
    Shape {
        prefixes,
        alphabet,
        min,
        max: None,
        isolated: false,
        check: None,
    }
}

const fn exact(prefixes: &'static str, alphabet: &'static Alphabet, len: usize) -> Shape {
    open(prefixes, alphabet, len).up_to(len)
}

impl Shape {
    const fn up_to(self, max: usize) -> Self {
        Self {
            max: Some(max),
            ..self
        }
    }

    const fn isolated(self) -> Self {
        Self {
            isolated: true,
            ..self
        }
    }

    const fn when(self, check: fn(&[u8]) -> bool) -> Self {
        Self {
            check: Some(check),
            ..self
        }
    }
}

static UNDERSCORED: Alphabet = BASE62.with(b"_");
static HYPHENATED: Alphabet = BASE62.with(b"-");
static PATH: Alphabet = BASE62.with(b"/");
static PADDED: Alphabet = BASE64.with(b"=");
static PADDED_URL: Alphabet = BASE64URL.with(b"=");

fn opens_with_digit(body: &[u8]) -> bool {
    DIGITS.leading(body) > 0
}

fn opens_with_app_id(body: &[u8]) -> bool {
    opens_with_digit(body) && body.get(DIGITS.leading(body)) == Some(&b'_')
}

fn has_routing_tail(body: &[u8]) -> bool {
    let payload = BASE64URL.leading(body);
    payload >= 27 && (payload == body.len() && payload > 300 || body.len() >= payload + 10)
}

fn has_openai_marker(body: &[u8]) -> bool {
    body.get(20..28) == Some(b"T3BlbkFJ")
}

fn has_two_parts(body: &[u8]) -> bool {
    body.get(22) == Some(&b'.')
}

fn is_databricks(body: &[u8]) -> bool {
    HEX.leading(body) == 32 && matches!(body[32..], [] | [b'-', b'0'..=b'9'])
}

const ANTHROPIC: &[&str] = &["api.anthropic.com"];
const ANTHROPIC_LOGIN: &[&str] = &[
    "api.anthropic.com",
    "console.anthropic.com",
    "platform.claude.com",
    "mcp-proxy.anthropic.com",
];
const OPENAI: &[&str] = &["api.openai.com", "*.api.openai.com"];
const GOOGLE: &[&str] = &["*.googleapis.com"];
const GOOGLE_LOGIN: &[&str] = &[
    "oauth2.googleapis.com",
    "accounts.google.com",
    "www.googleapis.com",
];
const AWS: &[&str] = &["*.amazonaws.com", "*.amazonaws.com.cn", "*.api.aws"];
const GITHUB: &[&str] = &[
    "github.com",
    "*.github.com",
    "raw.githubusercontent.com",
    "*.githubcopilot.com",
];
const GITLAB: &[&str] = &["gitlab.com", "*.gitlab.com"];
const SLACK: &[&str] = &["slack.com", "*.slack.com"];
const VAULT: &[&str] = &["*.hashicorp.cloud"];

/// For a forge or cloud whose tokens also open its package and container registries.
const fn with_registry(id: &'static str, hosts: &'static [&'static str]) -> Rule {
    let mut rule = Rule::at(id, hosts);
    rule.registry = true;
    rule
}

macro_rules! vendors {
    ($($rule:expr => $($shape:expr),+;)*) => { &[$(Vendor { rule: $rule, shapes: &[$($shape),+] }),*] };
}

pub(crate) static VENDORS: &[Vendor] = vendors! {
    Rule::at("anthropic-api-key", ANTHROPIC) => open("sk-ant-api", &BASE64URL, 40).when(opens_with_digit);
    Rule::at("anthropic-admin-key", ANTHROPIC) => open("sk-ant-admin", &BASE64URL, 40).when(opens_with_digit);
    Rule::at("anthropic-oauth-access", ANTHROPIC_LOGIN) => open("sk-ant-oat", &BASE64URL, 40).when(opens_with_digit);
    Rule::at("anthropic-oauth-refresh", ANTHROPIC_LOGIN).in_body()
        => open("sk-ant-ort", &BASE64URL, 40).when(opens_with_digit);
    Rule::at("openai-project-key", OPENAI) => open("sk-proj- sk-svcacct- sk-service-", &BASE64URL, 40);
    Rule::at("openai-admin-key", OPENAI) => open("sk-admin-", &BASE64URL, 40);
    Rule::at("openai-legacy-key", OPENAI) => open("sk-", &BASE62, 48).when(has_openai_marker);
    Rule::at("openrouter-key", &["openrouter.ai"]) => open("sk-or-v1-", &BASE62, 64);
    // Other vendors issue keys of this shape too.
    Rule::at("deepseek-key", &["api.deepseek.com"]).generic() => exact("sk-", &LOWER_ALNUM, 32);
    Rule::at("google-api-key", GOOGLE) => exact("AIza", &BASE64URL, 35);
    Rule::at("google-auth-key", GOOGLE) => open("AQ.Ab8RN6 IQ.Ab8RN6", &BASE64URL, 40), exact("AQ.", &BASE64URL, 50);
    Rule::at("huggingface-token", &["huggingface.co", "*.huggingface.co", "hf.co", "*.hf.co", "*.endpoints.huggingface.cloud"])
        => exact("hf_ api_org_", &BASE62, 34).up_to(40);
    Rule::at("groq-key", &["api.groq.com"]) => open("gsk_", &BASE62, 48);
    Rule::at("xai-key", &["api.x.ai"]) => open("xai-", &UNDERSCORED, 70);
    Rule::at("perplexity-key", &["api.perplexity.ai"]) => open("pplx-", &BASE62, 48);
    Rule::at("replicate-token", &["api.replicate.com"]) => exact("r8_", &BASE64URL, 37);
    Rule::at("together-key", &["api.together.xyz", "api.together.ai"]) => open("tgp_v1_", &BASE64URL, 43);
    Rule::at("cerebras-key", &["api.cerebras.ai"]) => open("csk-", &LOWER_ALNUM, 48);
    with_registry("nvidia-key", &["api.ngc.nvidia.com", "*.api.nvidia.com"]) => open("nvapi-", &BASE64URL, 60);
    Rule::at("elevenlabs-key", &["api.elevenlabs.io"]) => exact("sk_", &HEX, 48);
    Rule::at("langsmith-key", &["api.smith.langchain.com", "eu.api.smith.langchain.com"])
        => open("lsv2_pt_ lsv2_sk_", &UNDERSCORED, 43);
    Rule::at("pinecone-key", &["*.pinecone.io"]) => open("pcsk_", &UNDERSCORED, 69);

    Rule::at("aws-access-key-id", AWS).identifier() => exact("AKIA ASIA ABIA ACCA", &UPPER_ALNUM, 16);
    Rule::at("aws-session-token", AWS).identifier()
        => open("IQoJb3JpZ2luX2Vj FwoGZXIvYXdz FQoGZXIvYXdz AQoDYXdz", &PADDED, 80);
    Rule::at("aws-bedrock-long", AWS) => open("ABSK", &PADDED, 109).up_to(272).isolated();
    Rule::at("aws-bedrock-short", AWS) => open("bedrock-api-key-", &PADDED, 28);
    with_registry("gcp-oauth-access", GOOGLE) => open("ya29.", &DOTTED, 20);
    Rule::at("gcp-oauth-client-secret", GOOGLE_LOGIN).in_body() => open("GOCSPX-", &BASE64URL, 28);
    Rule::at("gcp-adc-json", GOOGLE_LOGIN).in_body() => open("1//0", &BASE64URL, 40).up_to(256).isolated();

    with_registry("github-pat-classic", GITHUB) => open("ghp_", &BASE62, 36);
    with_registry("github-oauth", GITHUB) => open("gho_", &BASE62, 36);
    with_registry("github-app-user", GITHUB) => open("ghu_", &BASE62, 36);
    with_registry("github-app-installation-stateless", GITHUB) => open("ghs_", &DOTTED, 40).when(opens_with_app_id);
    with_registry("github-app-installation", GITHUB) => open("ghs_", &BASE62, 36);
    Rule::at("github-refresh", GITHUB).in_body() => open("ghr_", &BASE62, 36);
    with_registry("github-pat-fine-grained", GITHUB) => open("github_pat_", &UNDERSCORED, 70);
    with_registry("gitlab-pat-routable", GITLAB) => open("glpat-", &DOTTED, 37).when(has_routing_tail);
    with_registry("gitlab-pat", GITLAB) => open("glpat-", &BASE64URL, 20);
    Rule::at("gitlab-runner", GITLAB).in_body()
        => open("glrt-", &DOTTED, 37).when(has_routing_tail), open("glrt- GR1348941", &BASE64URL, 20);
    Rule::at("gitlab-trigger", GITLAB).in_body() => open("glptt-", &BASE64URL, 20);
    with_registry("gitlab-other", GITLAB)
        => open("gldt- glft- glffct- glsoat- glimt- glagent- gloas- glcbt-", &BASE64URL, 20);

    Rule::at("slack-rotating", SLACK).in_body()
        => open("xoxe.xoxb- xoxe.xoxp- xoxe-", &HYPHENATED, 100).when(opens_with_digit);
    Rule::at("slack-bot", SLACK).in_body() => open("xoxb-", &HYPHENATED, 34).when(opens_with_digit);
    Rule::at("slack-user", SLACK).in_body() => open("xoxp-", &HYPHENATED, 40).when(opens_with_digit);
    Rule::at("slack-app", SLACK) => open("xapp-", &HYPHENATED, 30).when(opens_with_digit);
    Rule::at("slack-webhook", &["hooks.slack.com"])
        => open("hooks.slack.com/services/ hooks.slack.com/workflows/ hooks.slack.com/triggers/", &PATH, 40);
    Rule::at("stripe-key", &["api.stripe.com", "files.stripe.com", "connect.stripe.com"])
        => open("sk_live_ rk_live_ sk_test_ rk_test_", &BASE62, 24);

    Rule::registry("npm-token") => open("npm_", &BASE62, 36);
    Rule::registry("pypi-token") => open("pypi-AgE", &BASE64URL, 50);
    Rule::registry("crates-io-trusted-publishing") => open("cio_tp_", &BASE62, 32);
    Rule::registry("crates-io-token") => exact("cio", &BASE62, 32).isolated();
    Rule::registry("docker-pat").in_body() => open("dckr_pat_", &BASE64URL, 27);
    Rule::registry("docker-org-token").in_body() => open("dckr_oat_", &BASE64URL, 32);
    Rule::registry("rubygems-key") => open("rubygems_", &HEX, 48);
    Rule::registry("nuget-key") => exact("oy2", &LOWER_ALNUM, 43);

    Rule::at("vault-service", VAULT) => open("hvs.", &BASE64URL, 24);
    Rule::at("vault-batch", VAULT) => open("hvb. hvr.", &BASE64URL, 24);
    Rule::at("doppler-token", &["api.doppler.com"]) => open("dp.pt. dp.ct. dp.st. dp.sa. dp.scim. dp.audit.", &DOTTED, 40);
    Rule::at("age-secret-key", &[]) => open("AGE-SECRET-KEY-1", &UPPER_ALNUM, 58);
    Rule::at("atlassian-token", &["api.atlassian.com", "*.atlassian.net", "api.bitbucket.org", "bitbucket.org"])
        => open("ATATT3 ATCTT3", &PADDED_URL, 100);
    Rule::at("cloudflare-token", &["api.cloudflare.com"]) => open("cfut_ cfat_ cfk_", &BASE62, 48);
    with_registry("digitalocean-token", &["api.digitalocean.com", "cloud.digitalocean.com"]).in_body()
        => open("dop_v1_ doo_v1_ dor_v1_", &HEX, 64);
    Rule::at("databricks-token", &["*.cloud.databricks.com", "*.gcp.databricks.com", "*.azuredatabricks.net"])
        => exact("dapi", &HYPHENATED, 34).when(is_databricks), exact("dapi", &HEX, 32);
    Rule::at("sendgrid-key", &["api.sendgrid.com"]) => open("SG.", &DOTTED, 66).up_to(80).when(has_two_parts);
    Rule::at("supabase-pat", &["api.supabase.com", "*.supabase.co"])
        => open("sbp_", &LOWER_ALNUM, 40), open("sb_secret_", &BASE64URL, 31);
    Rule::at("vercel-token", &["api.vercel.com", "ai-gateway.vercel.sh"]) => open("vcp_ vci_ vca_ vcr_ vck_", &BASE64URL, 56);
    Rule::at("linear-key", &["api.linear.app"]) => open("lin_api_", &BASE62, 40);
};
