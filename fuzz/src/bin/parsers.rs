//! The one program that libFuzzer drives. FUZZ_TARGET chooses the parser, and its seeds are
//! written to the folder FUZZ_CORPUS. With neither, it lists the targets.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use egressd_fuzz::{ALL, Target};

static CHOSEN: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    let Some(target) = ALL.iter().find(|target| target.name == name) else {
        ALL.iter().for_each(|target| println!("{}", target.name));
        std::process::exit((!name.is_empty()).into());
    };
    if let Some(corpus) = std::env::var_os("FUZZ_CORPUS") {
        for (number, seed) in (target.seeds)().iter().enumerate() {
            let file = Path::new(&corpus).join(format!("seed-{number}"));
            std::fs::write(file, seed).expect("the corpus can be written");
        }
    }
    target
});

libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&CHOSEN); }, |input: &[u8]| (CHOSEN.check)(input));
