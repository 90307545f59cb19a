//! The engine's behaviour, through its public interface.

mod coverage;
mod detection;
mod precision;
mod settings;
mod streaming;

use crate::samples::Generator;
use crate::{Engine, Finding, Mask};

fn token(rule: &str) -> String {
    Generator::new(1).sample(rule).unwrap().secret
}

/// The output and findings for an input that arrives in these chunks.
fn redact_chunks<'a>(
    engine: &Engine,
    mask: Mask,
    chunks: impl IntoIterator<Item = &'a [u8]>,
) -> (Vec<u8>, Vec<Finding>) {
    let mut redactor = engine.redactor(mask);
    let (mut out, mut findings) = (Vec::new(), Vec::new());
    for chunk in chunks {
        findings.extend(redactor.push(chunk, &mut out));
    }
    findings.extend(redactor.finish(&mut out));
    (out, findings)
}

fn redact_with(engine: &Engine, input: impl AsRef<[u8]>) -> String {
    String::from_utf8_lossy(&redact_chunks(engine, Mask::Label, [input.as_ref()]).0).into_owned()
}

fn redact(input: impl AsRef<[u8]>) -> String {
    redact_with(&Engine::default(), input)
}
