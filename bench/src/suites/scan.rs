//! Scanning on one core with all default rules and decoding, beside Kingfisher and Hyperscan.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use egressd_dlp::samples::{Encoding, Generator};

use crate::harness::{Bench, Workload};
use crate::process;

pub(super) const WORKLOADS: &[Workload] = &[
    Workload {
        name: "scan-source",
        run: |bench| beside_peers(bench, "source text", source_text(bench)?),
    },
    Workload {
        name: "scan-json",
        run: |bench| beside_peers(bench, "JSON", messages(&source_text(bench)?)),
    },
    Workload {
        name: "scan-base64",
        run: |bench| {
            beside_peers(
                bench,
                "base64 of random bytes",
                Encoding::Base64.apply(&random_bytes()),
            )?;
            beside_peers(
                bench,
                "base64 of source text",
                Encoding::Base64.apply(&source_text(bench)?),
            )
        },
    },
    Workload {
        name: "scan-random",
        run: |bench| beside_peers(bench, "random bytes", random_bytes()),
    },
    Workload {
        name: "scan-hostile",
        run: hostile,
    },
];

const CORPUS_BYTES: usize = 100_000_000;
const HOSTILE_BYTES: usize = 10_000_000;
/// A corpus is cut into files of this size, with one token planted at the end of each.
const FILE_BYTES: usize = 1_000_000;
/// Taking no more from one file keeps generated tables, which scan fastest, from filling the corpus.
const MOST_FROM_ONE_SOURCE: usize = 100_000;
const PLANTED_RULE: &str = "anthropic-api-key";
/// Each of these, repeated, keeps one detector or decoder as busy as it can be without a finding.
const HOSTILE_UNITS: [&str; 10] = [
    "ghp_",
    "sk-proj-",
    "eyJhbGciOiJI-",
    "password=",
    "token=abcdefgh ",
    "a://b:",
    "%25",
    "\\\\",
    "QUJD",
    "a\0",
];

enum Scanner {
    Egressd,
    Kingfisher,
    Hyperscan,
}

impl fmt::Display for Scanner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Egressd => "egressd",
            Self::Kingfisher => "Kingfisher",
            Self::Hyperscan => "Hyperscan",
        })
    }
}

impl Scanner {
    /// The CPU time of one scan, which must find the token in each of `files` files.
    fn cpu(&self, bench: &Bench, folder: &Path, files: usize) -> Result<Duration> {
        let kingfisher = bench.scratch.join("tools/bin/kingfisher");
        let (program, flags, status, finding) = match self {
            Self::Egressd => (Path::new("egressd"), "--threads 1", 1, PLANTED_RULE),
            Self::Kingfisher => (
                &*kingfisher,
                "-j 1 --no-validate --no-update-check --git-history none --format jsonl",
                200,
                "sk-ant-api03-",
            ),
            Self::Hyperscan => return hyperscan_cpu(bench, folder, files),
        };
        // Both report findings through their exit status.
        let script = format!("\"$0\" scan \"$1\" {flags}; test $? = {status}");
        let finished = process::run(
            bench
                .on_own_core("sh")
                .args(["-c", &script])
                .args([program, folder]),
        )?;
        let found = finished.stdout.matches(finding).count();
        ensure!(found >= files, "it found {found} of {files} planted tokens");
        Ok(finished.cpu)
    }

    /// CPU seconds for each GB, less the time that it takes to scan next to nothing.
    fn measure(&self, bench: &Bench, corpus: &Corpus, start_up: &Corpus) -> Result<f64> {
        let start_up = match self {
            Self::Hyperscan => Duration::ZERO,
            _ => self.cpu(bench, &start_up.folder, 1)?,
        };
        let whole = self.cpu(bench, &corpus.folder, corpus.bytes.div_ceil(FILE_BYTES))?;
        Ok(whole.saturating_sub(start_up).as_secs_f64() * 1e9 / corpus.bytes as f64)
    }
}

fn hyperscan_cpu(bench: &Bench, folder: &Path, files: usize) -> Result<Duration> {
    let said = process::run(bench.on_own_core("hyperscan-peer").arg(folder))?.stdout;
    let (matching, nanoseconds) = said.trim().split_once(' ').unwrap_or_default();
    ensure!(
        matching.parse() == Ok(files),
        "{matching} of {files} files matched"
    );
    Ok(Duration::from_nanos(nanoseconds.parse()?))
}

struct Corpus {
    folder: PathBuf,
    bytes: usize,
}

impl Corpus {
    fn write(bench: &Bench, name: &str, text: &[u8]) -> Result<Self> {
        let folder = bench.folder(name)?;
        let mut tokens = Generator::new(1);
        for (number, part) in text.chunks(FILE_BYTES).enumerate() {
            let token = tokens
                .sample(PLANTED_RULE)
                .map(|sample| sample.text)
                .unwrap_or_default();
            fs::write(
                folder.join(format!("{number}.txt")),
                [part, b"\n\n", token.as_bytes(), b"\n"].concat(),
            )?;
        }
        Ok(Self {
            folder,
            bytes: text.len(),
        })
    }
}

fn beside_peers(bench: &Bench, what: &str, mut text: Vec<u8>) -> Result<()> {
    text.truncate(CORPUS_BYTES);
    let (corpus, start_up) = (
        Corpus::write(bench, "corpus", &text)?,
        Corpus::write(bench, "start-up", b" ")?,
    );
    let mut is_warm = false;
    let work = format!("Scanning {} MB of {what}", text.len() / 1_000_000);
    bench.compare(
        &work,
        "CPU s/GB",
        &[Scanner::Egressd, Scanner::Kingfisher, Scanner::Hyperscan],
        |scanner| {
            // Kingfisher's first run builds its rule cache.
            if matches!(scanner, Scanner::Kingfisher) && !std::mem::replace(&mut is_warm, true) {
                scanner.cpu(bench, &start_up.folder, 1)?;
            }
            scanner.measure(bench, &corpus, &start_up)
        },
    )
}

fn hostile(bench: &Bench) -> Result<()> {
    let start_up = Corpus::write(bench, "start-up", b" ")?;
    let mut corpora = Vec::new();
    for (number, unit) in HOSTILE_UNITS.iter().enumerate() {
        let text = unit.repeat(HOSTILE_BYTES / unit.len());
        corpora.push(Corpus::write(
            bench,
            &format!("hostile-{number}"),
            text.as_bytes(),
        )?);
    }
    bench.compare(
        "Scanning the slowest of ten hostile inputs",
        "CPU s/GB",
        &[Scanner::Egressd],
        |scanner| {
            corpora.iter().try_fold(0.0, |slowest, corpus| {
                Ok(scanner.measure(bench, corpus, &start_up)?.max(slowest))
            })
        },
    )
}

/// The Rust and C sources of the crates that cargo fetched, in the order of their paths.
fn source_text(bench: &Bench) -> Result<Vec<u8>> {
    let (mut text, mut pending) = (Vec::new(), vec![bench.scratch.join("crates")]);
    while let Some(path) = pending.pop().filter(|_| text.len() < CORPUS_BYTES) {
        if path.is_dir() {
            let mut entries = fs::read_dir(&path)?
                .map(|entry| Ok(entry?.path()))
                .collect::<Result<Vec<_>>>()?;
            entries.sort_unstable_by(|a, b| b.cmp(a));
            pending.extend(entries);
        } else if path
            .extension()
            .is_some_and(|kind| kind == "rs" || kind == "c" || kind == "h")
            && let Ok(source) = fs::read(&path)
        {
            text.extend(&source[..source.len().min(MOST_FROM_ONE_SOURCE)]);
        }
    }
    ensure!(
        text.len() >= CORPUS_BYTES / 5,
        "too little source text; run `cargo fetch`"
    );
    Ok(text)
}

/// Source text as an agent sends it to a model: in JSON strings, with an escape on every line.
fn messages(source: &[u8]) -> Vec<u8> {
    let message = |text| {
        serde_json::json!({"role": "user", "content": [{"type": "text", "text": text}]}).to_string()
            + "\n"
    };
    source
        .chunks(4096)
        .map(String::from_utf8_lossy)
        .map(message)
        .collect::<String>()
        .into_bytes()
}

fn random_bytes() -> Vec<u8> {
    let mut bytes = vec![0; CORPUS_BYTES];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}
