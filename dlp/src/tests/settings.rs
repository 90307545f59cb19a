//! Known values, custom rules, PII and exemptions.

use super::{redact, redact_with, token};
use crate::samples::{Encoding, Generator};
use crate::{Builder, Conditions, Engine, Pii, RuleError, UnusableValue};

fn engine(set: impl FnOnce(&mut Builder)) -> Engine {
    let mut builder = Engine::builder();
    set(&mut builder);
    builder.build()
}

#[test]
fn a_known_value_is_found_in_every_encoding_at_every_alignment() {
    let mut random = Generator::new(1);
    for value in [
        format!("7{}", random.alphanumeric(7)),
        format!("a b\"c%41/{}", random.alphanumeric(30)),
        "grüße-aus-köln-🙂".into(),
    ] {
        let engine = engine(|builder| _ = builder.known_value("DB", value.as_bytes()).unwrap());
        let bytewise = [Encoding::Unicode, Encoding::Utf16Le, Encoding::Utf16Be];
        for encoding in Encoding::ALL
            .iter()
            .filter(|encoding| value.is_ascii() || !bytewise.contains(encoding))
        {
            for lead in ["", "x", "xy"]
                .iter()
                .filter(|_| !(value.contains('%') && *encoding == Encoding::Coloured))
            {
                let input = encoding.apply(format!("{lead}{value}z").as_bytes());
                assert!(Engine::default().scan(&input).is_empty());
                let found = engine.scan(&input);
                assert_eq!(
                    found
                        .iter()
                        .map(|found| found.known_name())
                        .collect::<Vec<_>>(),
                    [Some("DB")],
                    "{value} {encoding:?}"
                );
            }
        }
    }
}

#[test]
fn a_known_value_keeps_its_format() {
    let secret = token("github-pat-classic");
    let found = engine(|builder| _ = builder.known_value("GH", secret.as_bytes()).unwrap())
        .scan(secret.as_bytes());
    assert_eq!(
        (found[0].rule().id(), found[0].format().unwrap().id()),
        ("known-value", "github-pat-classic")
    );
}

#[test]
fn plain_values_are_refused() {
    let refusal = |value: &str| Engine::builder().known_value("X", value.as_bytes()).err();
    assert_eq!(refusal("x7Kp2"), Some(UnusableValue::TooShort));
    for plain in ["postgres", "Production", "12345678", "a1a1a1a1a1a1a1a1a1"] {
        assert_eq!(refusal(plain), Some(UnusableValue::TooPlain));
    }
}

#[test]
fn a_custom_rule_runs_near_its_keywords() {
    let engine = engine(|builder| {
        builder
            .rule("badge", &["badge"], r"\b\d{3} \d{3}\b")
            .unwrap();
        builder
            .rule("pin", &[""; 0], r"^pin (?P<secret>\d+)$")
            .unwrap();
    });
    assert_eq!(
        redact_with(&engine, "123 456 is my BADGE"),
        "[REDACTED:badge] is my BADGE"
    );
    assert_eq!(
        redact_with(&engine, "123 456\nis my badge"),
        "123 456\nis my badge"
    );
    assert_eq!(
        redact_with(&engine, "pin 12\npin 3x\n"),
        "pin [REDACTED:pin]\npin 3x\n"
    );
    assert_eq!(
        engine
            .scan(&Encoding::Base64.apply(b"the badge is 123 456"))
            .len(),
        1
    );
}

#[test]
fn a_bad_rule_says_why() {
    let check_regex = |regex| Engine::builder().rule("own", &["a"], regex).map(drop);
    assert_eq!(
        check_regex("a(").unwrap_err().to_string(),
        "invalid regex: unclosed group"
    );
    assert_eq!(check_regex("a*"), Err(RuleError::MatchesEmpty));
    assert_eq!(
        Engine::builder().rule("jwt", &["a"], "a").err(),
        Some(RuleError::DuplicateId)
    );
    assert_eq!(
        Engine::builder().rule("a\"b", &["a"], "a").err(),
        Some(RuleError::Id)
    );
}

#[test]
fn pii_is_off_until_asked_for_and_validated() {
    for (kind, valid, invalid) in [
        (Pii::Card, "4111 1111 1111 1111", "4111 1111 1111 1112"),
        (Pii::Card, "378282246310005", "1700000000000004"),
        (Pii::Ssn, "219-09-9999", "666-09-9999"),
        (
            Pii::Iban,
            "GB82 WEST 1234 5698 7654 32",
            "GB83 WEST 1234 5698 7654 32",
        ),
        (Pii::Email, "a.b+c@mail.example.org", "icon@2x.png"),
        (Pii::Phone, "+44 20 7946 0958", "+1234.56789012"),
        (Pii::Phone, "(202) 555-0143", "102-555-0143"),
    ] {
        let engine = engine(|builder| _ = builder.pii(kind));
        assert_eq!(redact(valid), valid);
        assert_eq!(
            redact_with(&engine, format!("is {valid}.")),
            format!("is [REDACTED:{}].", kind.rule().id())
        );
        assert_eq!(redact_with(&engine, invalid), invalid);
    }
}

#[test]
fn a_card_that_was_a_json_number_becomes_a_string() {
    let engine = engine(|builder| _ = builder.pii(Pii::Card));
    let out = redact_with(
        &engine,
        r#"{"a":[4111111111111111],"b":"4111111111111111"}"#,
    );
    assert_eq!(out, r#"{"a":["[REDACTED:card]"],"b":"[REDACTED:card]"}"#);
}

#[test]
fn a_guessable_value_shares_its_fingerprint_with_many_others() {
    let engine = engine(|builder| _ = builder.pii(Pii::Ssn));
    let numbers: String = (1..10_000)
        .map(|serial| format!("219-09-{serial:04}\n"))
        .collect();
    let found = engine.scan(numbers.as_bytes());
    let distinct: std::collections::HashSet<_> =
        found.iter().map(|found| found.fingerprint()).collect();
    assert_eq!(found.len(), 9999);
    assert!((3000..=4096).contains(&distinct.len()));
}

#[test]
fn a_fingerprint_is_fixed_for_ever() {
    let found = Engine::default().scan(format!("npm_{}", "aB3".repeat(12)).as_bytes());
    assert_eq!(
        found[0].fingerprint(),
        "e662ea9b86608265bd2d9b1e52f5ea56".parse().unwrap()
    );
}

#[test]
fn an_exemption_covers_one_value_in_any_dress_and_nothing_beside_it() {
    let (secret, other) = (token("github-pat-classic"), token("npm-token"));
    let fingerprint = Engine::default().scan(secret.as_bytes())[0].fingerprint();
    let engine = engine(|builder| _ = builder.exempt(fingerprint).exempt_rule("jwt"));
    for encoding in Encoding::ALL {
        assert_eq!(
            engine
                .scan(&encoding.apply(format!("token={secret} auth={}", token("jwt")).as_bytes())),
            [],
            "{encoding:?}"
        );
    }
    assert!(!redact_with(&engine, format!("token={secret}-{other}")).contains(&other));
    assert!(!redact_with(&engine, format!("{}-{other}", token("jwt"))).contains(&other));
}

#[test]
fn conditions_thin_out_a_custom_rule() {
    let input = "t:aaaaaaab t:1234test u:83kd92mf t:83kd92mf";
    let redacted = |conditions: Conditions| {
        let regex = r"[tu]:(?P<secret>\w{8})";
        redact_with(
            &engine(|builder| _ = builder.rule_with("r", &[":"], regex, conditions).unwrap()),
            input,
        )
    };
    assert_eq!(
        redacted(Conditions::default())
            .matches("[REDACTED:r]")
            .count(),
        4
    );
    let mut conditions = Conditions::default();
    conditions
        .entropy_above(2.0)
        .ignore_secret("test$")
        .unwrap()
        .ignore_match("^u")
        .unwrap();
    assert_eq!(
        redacted(conditions),
        "t:aaaaaaab t:1234test u:83kd92mf t:[REDACTED:r]"
    );
}

#[test]
fn the_escape_before_an_address_is_kept() {
    let engine = engine(|builder| _ = builder.pii(Pii::Email));
    for escape in [r"\n", r"\u003c"] {
        let masked = redact_with(&engine, format!(r#""{escape}bob@corp.io""#));
        assert_eq!(masked, format!(r#""{escape}[REDACTED:email]""#));
    }
}

#[test]
fn pending_values_are_waited_for_by_the_first_scan_and_by_nothing_before() {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    #[derive(Default)]
    struct Slow(AtomicBool);
    impl crate::PendingValues for Slow {
        fn is_ready(&self) -> bool {
            self.0.load(Relaxed)
        }
        fn wait(&self) -> Vec<(String, Vec<u8>)> {
            self.0.store(true, Relaxed);
            let values = ["early-value-1", "late-value-22", "short"];
            values.map(|value| ("LATE".into(), value.into())).into()
        }
    }
    let (slow, mut builder) = (Arc::new(Slow::default()), Engine::builder());
    builder.pending_values(slow.clone());
    let mut builder = builder.build().to_builder();
    builder.known_value("EARLY", b"early-value-1").unwrap();
    let engine = builder.build();
    let names = |engine: &Engine| -> Vec<String> {
        let findings = engine.scan(b"early-value-1 late-value-22 short");
        (findings
            .iter()
            .filter_map(|it| Some(it.known_name()?.into())))
        .collect()
    };
    assert_eq!(names(&engine.without_waiting()), ["EARLY"]);
    assert!(!slow.0.load(Relaxed));
    assert_eq!(names(&engine), ["EARLY", "LATE"]);
    assert_eq!(names(&engine.without_waiting()), ["EARLY", "LATE"]);
}
