//! The scanner, with its decoders.

use std::sync::LazyLock;

use egressd_dlp::samples::{Encoding, Generator};
use egressd_dlp::{Engine, Piece, Pii};

use crate::Target;

pub(super) const DECODERS: Target = Target {
    name: "decoders",
    check,
    seeds,
};

pub(super) static TOKEN: LazyLock<String> = LazyLock::new(|| {
    Generator::new(1)
        .sample("github-pat-classic")
        .unwrap()
        .secret
});

static ENGINE: LazyLock<Engine> = LazyLock::new(|| {
    let mut rules = Engine::builder();
    rules
        .known_value("PASSWORD", password().as_bytes())
        .unwrap();
    rules.rule("acme", &["acme_"], "acme_[a-z0-9]{8}").unwrap();
    for kind in [Pii::Card, Pii::Ssn, Pii::Iban, Pii::Email, Pii::Phone] {
        rules.pii(kind);
    }
    rules.build()
});

fn password() -> String {
    format!("p$ {}", Generator::new(2).alphanumeric(12))
}

fn seeds() -> Vec<Vec<u8>> {
    let samples = Generator::new(3).all();
    let plain = samples
        .iter()
        .map(|sample| sample.text.clone().into_bytes());
    let texts = [
        TOKEN.clone(),
        password(),
        "acme_k3x9q7zw, a@corp.example.".into(),
    ];
    let encoded = Encoding::ALL.iter().flat_map(|outer| {
        let twice = outer.apply(&Encoding::Base64.apply(TOKEN.as_bytes()));
        texts
            .iter()
            .map(|text| outer.apply(text.as_bytes()))
            .chain([twice])
    });
    plain.chain(encoded).collect()
}

/// Each secret's rule and place.
fn scan(input: &[u8], piece_size: usize) -> Vec<(String, std::ops::Range<u64>)> {
    let (mut scanner, mut whole, mut found) = (ENGINE.scanner(), Vec::new(), Vec::new());
    let mut take = |piece: Piece<'_>| match piece {
        Piece::Clean(bytes) => whole.extend_from_slice(bytes),
        Piece::Secret(finding, bytes) => {
            found.push((finding.rule().id().to_owned(), finding.range()));
            whole.extend_from_slice(bytes);
        }
    };
    input
        .chunks(piece_size)
        .for_each(|piece| scanner.push(piece, &mut take));
    scanner.finish(&mut take);
    assert!(whole == input, "no byte is lost or changed");
    found
}

fn check(input: &[u8]) {
    assert_eq!(
        scan(input, usize::MAX),
        scan(input, super::piece_size(input)),
        "the cuts change nothing"
    );
    let planted = [input, b" \n", TOKEN.as_bytes(), b"\n"].concat();
    let place = input.len() as u64 + 2..planted.len() as u64 - 1;
    let found = scan(&planted, usize::MAX);
    let is_masked = |position| found.iter().any(|(_, range)| range.contains(&position));
    assert!(
        place.into_iter().all(is_masked),
        "nothing before a token hides it"
    );
}
