//! Cuts, holding back, and limits.

use super::{redact, redact_chunks, token};
use crate::samples::{Encoding, Generator};
use crate::{Engine, Mask, Pii};

const KNOWN: &str = "correct horse 9 battery";

fn full_engine() -> Engine {
    let mut builder = Engine::builder();
    builder
        .rule("acme", &["acme"], r"\b[0-9]{3} ?acme_[a-z]{4,}")
        .unwrap();
    builder.known_value("PHRASE", KNOWN.as_bytes()).unwrap();
    Pii::ALL.iter().for_each(|&kind| _ = builder.pii(kind));
    builder.build()
}

/// Secrets, parts of secrets and the bytes that the engine cares about, encoded and run together.
fn jumble(random: &mut Generator, depth: usize) -> Vec<u8> {
    const BITS: [&str; 36] = [
        "<secret>",
        "</",
        "name: A_TOKEN\n  value: ",
        "key(\"",
        "api_key: str = ",
        "apiKey: \"AIza",
        "authDomain",
        "TOKEN_X",
        " ",
        " ",
        "\n",
        "\n",
        "\r\n",
        "\"",
        "\\",
        "\\n",
        "%",
        "%4",
        "\x1b[0m",
        "\x1b[",
        "\0",
        "=",
        ".",
        "-",
        "/",
        "password=",
        "token: \"",
        "://",
        "@",
        "é",
        "123 acme_abcdef",
        KNOWN,
        "4111 1111 1111 1111",
        "a@b.org",
        "+44 20 7946 0958",
        "Bearer ",
    ];
    // The rules at the end of the list have detectors of their own, so they get half of the draws.
    let rules: Vec<_> = crate::Rule::builtin().collect();
    let mut text = Vec::new();
    for _ in 0..=random.below(8) {
        let among = [rules.len(), 32][random.below(2)];
        let rule = rules[rules.len() - 1 - random.below(among)];
        let sample = random.sample(rule.id()).map_or("-".into(), |it| it.text);
        let sample = sample.as_bytes();
        match random.below(10) {
            0 | 1 => text.extend(sample),
            2 => text.extend(&sample[..random.below(sample.len())]),
            3 => text.extend((0..random.below(60)).map(|_| random.below(256) as u8)),
            4 | 5 if depth > 0 => text.extend(
                Encoding::ALL[random.below(Encoding::ALL.len())].apply(&jumble(random, depth - 1)),
            ),
            _ => text.extend(BITS[random.below(BITS.len())].bytes()),
        }
    }
    text
}

#[test]
fn findings_and_output_do_not_depend_on_the_cuts() {
    let engines = [Engine::default(), full_engine()];
    let cases = std::env::var("DLP_CUT_CASES").map_or(400, |cases| cases.parse().unwrap());
    let mut found = 0;
    for seed in 0..cases {
        let mut random = Generator::new(seed);
        let (engine, input) = (&engines[random.below(2)], jumble(&mut random, 2));
        let whole = redact_chunks(engine, Mask::Label, [&input[..]]);
        assert_eq!(engine.scan(&input), whole.1);
        found += whole.1.len();
        for longest in [if input.len() < 1500 { 1 } else { 40 }, 200] {
            let mut rest = &input[..];
            let chunks = std::iter::from_fn(|| {
                rest.split_off(..rest.len().min(1 + random.below(longest)))
                    .filter(|chunk| !chunk.is_empty())
            });
            let cut = redact_chunks(engine, Mask::Label, chunks);
            assert!(
                cut == whole,
                "seed {seed}: {}\n{:?}\n{:?}",
                input.escape_ascii(),
                whole.1,
                cut.1
            );
        }
    }
    assert!(found as u64 > cases / 2);
}

#[test]
fn a_long_stream_is_scanned_alike_in_large_and_small_reads() {
    let mut random = Generator::new(1);
    let input: Vec<u8> = (0..250)
        .flat_map(|_| [jumble(&mut random, 2), b" \n\n".to_vec()].concat())
        .collect();
    let whole = redact_chunks(&full_engine(), Mask::EqualLength, [&input[..]]);
    assert!(input.len() > 100_000 && whole.1.len() > 100);
    assert_eq!(whole.0.len(), input.len());
    assert!(redact_chunks(&full_engine(), Mask::EqualLength, input.chunks(997)) == whole);
}

#[test]
fn clean_binary_passes_byte_for_byte() {
    let mut random = Generator::new(2);
    let input: Vec<u8> = (0..300_000).map(|_| random.below(256) as u8).collect();
    assert!(
        redact_chunks(&Engine::default(), Mask::Label, input.chunks(4001))
            == (input.clone(), vec![])
    );
}

#[test]
fn redacted_json_is_valid() {
    for seed in 0..400 {
        let mut random = Generator::new(seed);
        let mut text = || String::from_utf8_lossy(&jumble(&mut random, 1)).into_owned();
        let inner = serde_json::json!({"password": text(), "n": 4111111111111111u64}).to_string();
        let input = serde_json::json!({"token": text(), "list": [text(), inner], "z": format!("\n{}", &token("npm-token")[1..])});
        for mask in [Mask::Label, Mask::EqualLength] {
            let out = redact_chunks(&full_engine(), mask, [input.to_string().as_bytes()]).0;
            let parsed = serde_json::from_slice::<serde_json::Value>(&out);
            assert!(
                parsed.is_ok_and(|value| value["list"][1].is_string()),
                "seed {seed}: {}",
                out.escape_ascii()
            );
        }
    }
}

#[test]
fn what_cannot_become_a_secret_is_not_held_back() {
    for text in [
        "Password: ",
        "Continue? [y/N] ",
        "data: {\"text\":\"a\\nb\"}\n\n",
        "\r[==> ] 42% ",
        "123 acme_abcd\n",
    ] {
        let mut redactor = full_engine().redactor(Mask::Label);
        redactor.push(text.as_bytes(), &mut Vec::new());
        assert!(!redactor.is_holding(), "{text:?}");
    }
}

#[test]
fn after_a_release_the_rest_of_a_token_is_still_masked() {
    let secret = token("github-pat-classic") + "0aZ";
    for (cut, shown) in [(10, &secret[..10]), (41, "")] {
        let (mut redactor, mut out) = (Engine::default().redactor(Mask::Label), Vec::new());
        let mut found = redactor.push(&secret.as_bytes()[..cut], &mut out);
        assert!(out.is_empty() && redactor.is_holding());
        found.extend(redactor.release(&mut out));
        assert!(!out.is_empty() && !redactor.is_holding());
        found.extend(redactor.push(format!("{} end\n", &secret[cut..]).as_bytes(), &mut out));
        assert_eq!(
            String::from_utf8(out).unwrap(),
            format!("{shown}[REDACTED:github-pat-classic] end\n")
        );
        assert_eq!(found.len(), 1);
    }
}

#[test]
fn releasing_anywhere_loses_no_bytes() {
    for seed in 0..100 {
        let mut random = Generator::new(seed);
        let input = jumble(&mut random, 2);
        let (mut redactor, mut out) = (full_engine().redactor(Mask::EqualLength), Vec::new());
        for chunk in input.chunks(1 + random.below(90)) {
            redactor.push(chunk, &mut out);
            redactor.release(&mut out);
        }
        redactor.finish(&mut out);
        assert_eq!(out.len(), input.len());
    }
}

#[test]
fn input_made_of_keywords_is_never_held_for_long() {
    for unit in [
        "ghp_",
        "sk-proj-",
        "eyJhbGciOiJI-",
        "password=",
        "a://b:",
        "QUJD",
        "%25",
        "\\",
        "a\0",
        "acme",
    ] {
        let (mut redactor, mut out) = (full_engine().redactor(Mask::EqualLength), Vec::new());
        let input = unit.repeat(100_000 / unit.len());
        redactor.push(input.as_bytes(), &mut out);
        assert!(input.len() - out.len() <= 66 * 1024, "{unit}");
    }
}

#[test]
fn what_stays_undecided_for_too_long_is_masked() {
    let out = redact(format!(
        "ghp_{}",
        format!("\x1b[{}m", "0;".repeat(20)).repeat(26_000)
    ));
    assert!(out.starts_with("[REDACTED:undecided]"));
}

#[test]
fn what_is_held_back_does_not_tell_whether_a_guess_at_a_known_value_is_right() {
    let value = format!(
        "p$a!{}#",
        crate::samples::Generator::new(5).alphanumeric(20)
    );
    let mut rules = crate::Engine::builder();
    let engine = rules
        .known_value("PASSWORD", value.as_bytes())
        .unwrap()
        .build();
    let let_through = |guess: &str| {
        let mut out = Vec::new();
        engine
            .redactor(crate::Mask::Label)
            .push(guess.as_bytes(), &mut out);
        out.len()
    };
    // The first byte shows, and so do the first eight together.
    for length in (2..value.len()).filter(|&length| length != 8) {
        let wrong = format!("{}^", &value[..length - 1]);
        assert_eq!(
            let_through(&value[..length]),
            let_through(&wrong),
            "{length}"
        );
    }
}

#[test]
fn a_finished_scanner_holds_no_word() {
    let mut scanner = crate::Engine::default().scanner();
    scanner.push(b"aVeryLongWordIndeed", |_| {});
    assert!(scanner.holds_long_word());
    scanner.finish(|_| {});
    assert!(!scanner.holds_long_word());
}
