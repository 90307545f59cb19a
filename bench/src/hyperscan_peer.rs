//! Searches each file of a folder with Hyperscan, for rules like egressd's. It decodes nothing and judges no
//! match, so it shows how fast a search can be. Prints how many files match, and the CPU nanoseconds after
//! the rules were compiled.

use std::fs::{self, File};
use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result};
use hyperscan::prelude::{BlockDatabase, Builder, Matching, Pattern, Patterns};
use nix::time::{ClockId, clock_gettime};

/// Beside the vendors' formats: labelled values, passwords in URLs, private keys and JWTs.
const GENERIC: [&str; 4] = [
    r#"(?i)(key|token|secret|pass(word|wd)?|pwd|auth|credentials?)["']? ?[:=] ?["']?[!-~]{8}"#,
    r"://[^\s:/@]{1,64}:[^\s/@]{3,64}@",
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY",
    r"eyJ[\w-]{13,}\.ey[\w-]{8,}\.[\w-]{16}",
];

fn main() -> Result<()> {
    let folder = std::env::args_os().nth(1).context("name a folder")?;
    let regexes = (egressd_dlp::samples::regexes().into_iter()).chain(GENERIC.map(String::from));
    let patterns = regexes.map(Pattern::new).collect::<Result<Patterns, _>>()?;
    let database: BlockDatabase = patterns.build()?;
    let scratch = database.alloc_scratch()?;
    let cpu = || clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).map(Duration::from);
    let (start, mut matching, mut text) = (cpu()?, 0, Vec::new());
    for entry in fs::read_dir(folder)? {
        text.clear();
        File::open(entry?.path())?.read_to_end(&mut text)?;
        let mut has_match = false;
        database.scan(&text, &scratch, |_, _, _, _| {
            has_match = true;
            Matching::Continue
        })?;
        matching += usize::from(has_match);
    }
    println!("{matching} {}", (cpu()? - start).as_nanos());
    Ok(())
}
