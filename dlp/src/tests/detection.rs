//! What the built-in rules find, and what they leave alone.

use super::{redact, redact_chunks, token};
use crate::samples::{Encoding, Generator};
use crate::{Decoding, Engine, Mask, Rule};

#[test]
fn every_rule_has_a_sample() {
    let mut samples = Generator::new(0);
    let without: Vec<_> = Rule::builtin()
        .map(Rule::id)
        .filter(|id| samples.sample(id).is_none())
        .collect();
    assert_eq!(
        without,
        [
            "card",
            "ssn",
            "iban",
            "email",
            "phone",
            "known-value",
            "undecided"
        ]
    );
}

#[test]
fn every_pattern_finds_its_own_shape_and_every_format_names_its_source() {
    let (engine, mut samples) = (Engine::default(), Generator::new(8));
    for format in crate::rules::formats::all() {
        assert!(format.rule.source().is_some());
        let tries = 20 * format.patterns().count();
        let mut missed: Vec<_> = (0..tries).map(|_| samples.follow(format)).collect();
        missed.retain(|sample| {
            let found = engine.scan(sample.text.as_bytes());
            found.first().is_none_or(|it| it.rule().id() != sample.rule)
        });
        assert!(missed.len() <= 1, "{missed:?}");
    }
    let ids: std::collections::BTreeSet<_> = Rule::builtin().map(Rule::id).collect();
    assert_eq!(ids.len(), Rule::builtin().count());
}

#[test]
fn each_format_is_masked_exactly_under_its_own_rule() {
    let mut samples = Generator::new(2);
    let all: Vec<_> = (0..20).flat_map(|_| samples.all()).collect();
    let expected =
        |text: &str, secret: &str, rule: &str| text.replace(secret, &format!("[REDACTED:{rule}]"));
    let wrong: Vec<_> = all
        .iter()
        .map(|sample| (sample, format!("seen {} here\n", sample.text)))
        .filter(|(sample, line)| redact(line) != expected(line, &sample.secret, sample.rule))
        .map(|(_, line)| (redact(&line), line))
        .collect();
    assert!(wrong.len() * 1000 <= all.len(), "{wrong:#?}");
}

#[test]
fn at_least_99_percent_are_found_through_each_encoding() {
    let (engine, mut samples) = (Engine::default(), Generator::new(3));
    for encoding in Encoding::ALL {
        let mut all: Vec<_> = (0..4).flat_map(|_| samples.all()).collect();
        let total = all.len();
        all.retain(|sample| {
            let text = format!("{}{}", " ".repeat(samples.below(3)), sample.text);
            let input = [
                &b"data "[..],
                &encoding.apply(text.as_bytes())[..],
                if samples.below(2) == 0 { b"" } else { b"\0\n" },
            ]
            .concat();
            !engine
                .scan(&input)
                .iter()
                .any(|found| found.rule().id() == sample.rule)
        });
        println!("{encoding:?}: {} of {total} missed", all.len());
        assert!(all.len() * 200 <= total, "{encoding:?}: {all:?}");
    }
}

#[test]
fn any_two_encodings_nest_and_keep_the_fingerprint() {
    let (engine, secret) = (Engine::default(), token("anthropic-api-key"));
    let plain = engine.scan(secret.as_bytes())[0].fingerprint();
    let is_wide = |encoding| matches!(encoding, &Encoding::Utf16Le | &Encoding::Utf16Be);
    for inner in Encoding::ALL {
        // A colour code inside an escape, or UTF-16 of UTF-16, is nothing that a program writes.
        for outer in Encoding::ALL
            .iter()
            .filter(|outer| !(is_wide(inner) && is_wide(outer)))
        {
            let input = outer.apply(&inner.apply(format!(" {secret} ").as_bytes()));
            let found: Vec<_> = engine
                .scan(&input)
                .iter()
                .map(|found| found.fingerprint())
                .collect();
            assert_eq!(found, [plain], "{inner:?} in {outer:?}");
        }
    }
}

#[test]
fn decoding_stops_at_a_depth_of_three() {
    let mut input = token("npm-token").into_bytes();
    for (encoding, found) in [
        (Encoding::Base64, 1),
        (Encoding::Hex, 1),
        (Encoding::Base64Url, 1),
        (Encoding::Hex, 0),
    ] {
        input = encoding.apply(&input);
        assert_eq!(Engine::default().scan(&input).len(), found);
    }
}

#[test]
fn a_finding_names_its_decodings_and_source_bytes() {
    let secret = token("github-pat-classic");
    let input = format!("a\\n{secret}&b={}", secret.replace('_', "%5F"));
    let found = Engine::default().scan(input.as_bytes());
    assert_eq!((found[0].range(), found[0].is_plain()), (3..43, true));
    assert_eq!(
        (found[1].range(), found[1].decodings().collect::<Vec<_>>()),
        (46..88, vec![Decoding::Percent])
    );
    assert!(!format!("{found:?}").contains(&secret[4..12]));
}

#[test]
fn base64_is_found_at_any_alignment_and_between_binary_bytes() {
    let secret = token("github-pat-classic");
    for lead in 0..80 {
        let binary = [&vec![0x9c; lead][..], secret.as_bytes(), &[0xe1; 40]].concat();
        for encoding in [Encoding::Base64, Encoding::Base64Wrapped] {
            let input = [
                &b"/v1/"[..lead % 4 * usize::from(encoding == Encoding::Base64)],
                &encoding.apply(&binary),
            ]
            .concat();
            let found = redact_chunks(&Engine::default(), Mask::Label, input.chunks(1)).1;
            assert_eq!(found.len(), 1, "{lead} {encoding:?}");
            assert_eq!(
                found[0].fingerprint(),
                Engine::default().scan(secret.as_bytes())[0].fingerprint()
            );
        }
    }
}

#[test]
fn a_list_of_encoded_tokens_is_not_mistaken_for_one_wrapped_text() {
    let line =
        String::from_utf8(Encoding::Base64.apply(token("google-api-key").as_bytes())).unwrap();
    assert_eq!(
        redact(format!("{line}\n{line}\n")),
        "[REDACTED:google-api-key]\n".repeat(2)
    );
}

#[test]
fn utf16_stays_utf16() {
    for encoding in [Encoding::Utf16Le, Encoding::Utf16Be] {
        let input = encoding.apply(format!("a {} b", token("npm-token")).as_bytes());
        assert_eq!(
            redact(input).as_bytes(),
            encoding.apply(b"a [REDACTED:npm-token] b")
        );
    }
}

#[test]
fn a_token_is_masked_to_its_end_and_keeps_the_colours_around_it() {
    let secret = token("github-pat-classic");
    assert_eq!(
        redact(format!("{secret}{}.", "aB3".repeat(900))),
        "[REDACTED:github-pat-classic]."
    );
    let grep = format!(
        "\x1b[01;31m\x1b[K{}\x1b[m\x1b[K{}\x1b[0m\n",
        &secret[..4],
        &secret[4..]
    );
    assert_eq!(
        redact(grep),
        "\x1b[01;31m\x1b[K[REDACTED:github-pat-classic]\x1b[0m\n"
    );
}

#[test]
fn a_private_key_is_masked_however_its_lines_are_dressed() {
    let mut random = Generator::new(4);
    let body: Vec<_> = (0..1200).map(|_| random.alphanumeric(64)).collect();
    let armour = |word: &str| format!("{0}{word} OPENSSH PRIVATE KEY{0}", "-".repeat(5));
    for lines in [5, body.len()] {
        for (before, after) in [
            ("", "\r\n"),
            ("-", "\n"),
            ("    12\t", "\n"),
            ("# ", "\n"),
            ("\"", "\\n\" +\n"),
            ("", " "),
        ] {
            let key = [&[armour("BEGIN")], &body[..lines], &[armour("END")]].concat();
            let out = redact(
                key.iter()
                    .map(|line| format!("{before}{line}{after}"))
                    .collect::<String>()
                    + "next",
            );
            assert!(
                body[..lines].iter().all(|line| !out.contains(&line[..12]))
                    && out.ends_with("next"),
                "{before:?}"
            );
        }
    }
    assert_eq!(
        redact(format!("{}\n{}\n$ ls\n", armour("BEGIN"), body[0])),
        "[REDACTED:private-key-pem]\n$ ls\n"
    );
    let markers = format!(
        r#"{{"a":"{}","b":"kept","c":"{}"}}"#,
        armour("BEGIN"),
        armour("END")
    );
    assert_eq!(redact(&markers), markers);
}

#[test]
fn an_aws_secret_is_known_by_the_key_id_before_it() {
    let (id, secret) = (token("aws-access-key-id"), token("aws-secret-access-key"));
    assert_eq!(redact(&secret), secret);
    assert_eq!(
        redact(format!("{id},{secret}")),
        "[REDACTED:aws-access-key-id],[REDACTED:aws-secret-access-key]"
    );
}

#[test]
fn labelled_values_are_found_in_each_syntax() {
    let key = Generator::new(5).alphanumeric(24);
    let human = ["Wint", "er-2031!"].concat();
    for (before, value, after) in [
        ("password=", &human, "&user=a"),
        ("  db_password: ", &human, "\n"),
        ("{\"clientSecret\" : \"", &key, "\"}"),
        ("{\\\"token\\\":\\\"", &key, "\\\"}"),
        ("env['API_KEY'] = '", &key, "'"),
        ("SECRET_KEY_BASE=", &key, ""),
        ("tool --token ", &key, " -v"),
        ("x-api-key: ", &key, "\r\n"),
        ("authorization: Basic ", &key, "\r\n"),
    ] {
        assert_eq!(
            redact(format!("{before}{value}{after}")),
            format!("{before}[REDACTED:labelled-secret]{after}")
        );
    }
}

#[test]
fn code_placeholders_and_documented_examples_pass() {
    let random = Generator::new(6).alphanumeric(36);
    for text in [
        "password = get_password(user1)",
        "let token = self.next_token_v2;",
        "password: ${DB_PASSWORD_1}",
        "api_key = \"your-api-key-goes-here\"",
        "PASSWORD=changeme123",
        "CSE_KEY = 'fs.s3.cse.kms.keyId'",
        &format!("\"AWS::IAM::AccessKey\": \"{random}\""),
        "PWD=/srv/build42/Output",
        "postgres://postgres:postgres@db/app https://user:password@host/ http://host:8080?to=a@b.c",
        &format!("nextPageToken={random} cache_key: {random} xghp_{random}"),
        &format!("ghp_{}", "x".repeat(36)),
        &["AKIA", "IOSFODNN7", "EXAMPLE"].concat(),
        &["token=sk_test_", "4eC39HqLyjWD", "arjtT1zdp7dc"].concat(),
        "sk-admin-panel-with-a-very-long-class-name-for-the-sidebar",
    ] {
        assert_eq!(redact(text), text);
    }
}

#[test]
fn rules_say_where_their_secrets_belong() {
    let engine = Engine::default();
    let google = engine.rule("google-api-key").unwrap();
    assert!(google.belongs_at("generativelanguage.googleapis.com"));
    assert!(!google.belongs_at("evilgoogleapis.com") && !google.belongs_at("googleapis.com"));
    assert!(engine.rule("npm-token").unwrap().belongs_at_registry());
    assert!(engine.rule("no-such-rule").is_none());
}

#[test]
fn secrets_with_symbols_in_them_are_masked_whole() {
    let random = token("github-pat-classic").split_off(4);
    let (head, tail) = (&random[..12], &random[12..]);
    let cases = [
        (
            format!("DB_PASSWORD={head}&({tail}\n"),
            "DB_PASSWORD=[REDACTED:labelled-secret]\n",
        ),
        (
            format!("SECRET_KEY = '{head}!#(^{tail}'"),
            "SECRET_KEY = '[REDACTED:labelled-secret]'",
        ),
        (
            format!("postgres://app:{head}/{tail}=@db/main"),
            "postgres://app:[REDACTED:postgres-url]@db/main",
        ),
    ];
    for (text, masked) in cases {
        assert_eq!(redact(text), masked);
    }
    let package = "http://mirror:4873/some/long/folder/name/@scope/tool";
    assert_eq!(redact(package), package);
}

#[test]
fn arns_constants_and_cursors_are_no_secrets() {
    let random = token("github-pat-classic").split_off(4);
    for text in [
        format!("arn:aws:secretsmanager:us-west-2:1:secret:{random}"),
        "pub const ERROR_INVALID_PASSWORD: WIN32_ERROR = 86;".to_owned(),
        format!(r#"{{"nextForwardToken": "{random}"}}"#),
    ] {
        assert_eq!(redact(&text), text);
    }
}
