//! What must hold of each parser, whatever it is given. `fuzz/run` searches for inputs that break
//! it; the test here replays the seeds, and each input under `crashes/` that once did.

#![allow(
    clippy::panic,
    clippy::unwrap_used,
    reason = "a broken promise is reported by panicking"
)]

mod targets;

pub use targets::ALL;

pub struct Target {
    pub name: &'static str,
    pub check: fn(&[u8]),
    /// Valid inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    #[test]
    fn every_seed_and_every_past_crash_passes() {
        let crashes = Path::new(env!("CARGO_MANIFEST_DIR")).join("crashes");
        for target in super::ALL {
            let seeds = (target.seeds)();
            assert!(!seeds.is_empty(), "{}", target.name);
            seeds.iter().for_each(|seed| (target.check)(seed));
            for file in crashes.join(target.name).read_dir().into_iter().flatten() {
                let file = file.unwrap().path();
                println!("{}", file.display());
                (target.check)(&std::fs::read(file).unwrap());
            }
        }
    }
}
