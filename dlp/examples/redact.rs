//! Copies standard input to standard output with secrets masked, and lists them on standard error.

use std::io::{self, BufRead, Write};

use egressd_dlp::{Engine, Mask};

fn main() -> io::Result<()> {
    let mut redactor = Engine::default().redactor(Mask::Label);
    let (mut input, mut output) = (io::stdin().lock(), io::stdout().lock());
    let mut masked = Vec::new();
    loop {
        let chunk = input.fill_buf()?;
        let read = chunk.len();
        let findings = if read == 0 {
            redactor.finish(&mut masked)
        } else {
            redactor.push(chunk, &mut masked)
        };
        input.consume(read);
        output.write_all(&masked)?;
        masked.clear();
        for finding in findings {
            eprintln!(
                "{} at {:?}, fingerprint {}",
                finding.rule().id(),
                finding.range(),
                finding.fingerprint()
            );
        }
        if read == 0 {
            return output.flush();
        }
    }
}
