//! Judges, secrets and ways to drive a filter.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use egressd_dlp::samples::Generator;
use egressd_dlp::{Engine, Finding};
use egressd_payload::{
    BodyScanner, Cause, DiskBudget, Filter, Head, Judge, Length, Placement, Ruling, Step, Stop,
    Unreadable,
};
use tempfile::TempDir;

pub(crate) fn sample(rule: &str) -> String {
    Generator::new(7).sample(rule).unwrap().secret
}

pub(crate) fn token() -> String {
    sample("github-pat-classic")
}

pub(crate) fn inspector() -> BodyScanner {
    BodyScanner::new(
        Engine::default(),
        DiskBudget::new(std::env::temp_dir(), 1 << 30),
    )
}

/// Gives one ruling on everything, and notes what it was shown.
#[derive(Clone)]
pub(crate) struct Always {
    ruling: Ruling,
    tolerant: bool,
    seen: Arc<Mutex<Vec<Placement>>>,
}

impl Always {
    fn new(ruling: Ruling) -> Self {
        Self {
            ruling,
            tolerant: false,
            seen: Arc::default(),
        }
    }

    pub(crate) fn pass() -> Self {
        Self::new(Ruling::Pass)
    }

    pub(crate) fn block() -> Self {
        Self::new(Ruling::Block)
    }

    pub(crate) fn replace() -> Self {
        Self::new(Ruling::Replace(b"[gone]".to_vec()))
    }

    pub(crate) fn tolerant(self) -> Self {
        Self {
            tolerant: true,
            ..self
        }
    }

    pub(crate) fn boxed(&self) -> Box<dyn Judge> {
        Box::new(self.clone())
    }

    pub(crate) fn placements(&self) -> Vec<Placement> {
        self.seen.lock().unwrap().clone()
    }
}

impl Judge for Always {
    fn judge(&mut self, _: &Finding, _: &[u8], placement: &Placement) -> Ruling {
        self.seen.lock().unwrap().push(placement.clone());
        self.ruling.clone()
    }

    fn tolerates(&mut self, _: &Unreadable) -> bool {
        self.tolerant
    }
}

/// Pulls until the filter needs input or is done.
pub(crate) fn drain(filter: &mut dyn Filter, out: &mut Vec<u8>) -> Result<Step, Stop> {
    loop {
        match filter.pull()? {
            Step::Data(bytes) => {
                assert!(!bytes.is_empty());
                out.extend_from_slice(&bytes);
            }
            Step::Heavy => {}
            step => return Ok(step),
        }
    }
}

/// What comes out at once when `input` is pushed.
pub(crate) fn feed(filter: &mut dyn Filter, input: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    filter.push(Bytes::copy_from_slice(input));
    assert_eq!(drain(filter, &mut out), Ok(Step::NeedInput));
    out
}

/// The largest piece, for each way in which an input is cut.
pub(crate) const CUTS: [usize; 5] = [usize::MAX, 1, 7, 300, 20_000];

/// Runs a whole stream, in pieces of random sizes up to `largest`.
pub(crate) fn run(
    mut filter: Box<dyn Filter>,
    input: &[u8],
    largest: usize,
) -> (Vec<u8>, Result<(), Stop>) {
    let (mut random, mut out, mut rest) = (
        fastrand::Rng::with_seed(largest as u64),
        Vec::new(),
        Bytes::copy_from_slice(input),
    );
    while !rest.is_empty() {
        filter.push(rest.split_to(random.usize(1..=largest).min(rest.len())));
        match drain(&mut *filter, &mut out) {
            Ok(step) => assert_eq!(step, Step::NeedInput),
            Err(stop) => {
                assert_eq!(filter.pull(), Err(stop.clone()), "a stop is final");
                return (out, Err(stop));
            }
        }
    }
    filter.finish();
    let end = drain(&mut *filter, &mut out).map(|step| assert_eq!(step, Step::Done));
    (out, end)
}

pub(crate) fn request(
    head: &Head<'_>,
    judge: &Always,
    body: &[u8],
    largest: usize,
) -> (Vec<u8>, Result<(), Stop>) {
    run(
        inspector().request(head, Length::Free, judge.boxed()),
        body,
        largest,
    )
}

pub(crate) fn whole(head: &Head<'_>, judge: &Always, body: &[u8]) -> Result<Option<Vec<u8>>, Stop> {
    inspector().whole_request(head, body, &mut judge.clone())
}

/// The ways to cut `body` that take little time.
pub(crate) fn cuts_for(body: &[u8]) -> impl Iterator<Item = usize> {
    CUTS.into_iter()
        .filter(|&largest| body.len() / largest < 5000)
}

/// `body` holds one secret that cannot be rewritten: it passes unchanged if the judge allows,
/// and is stopped otherwise, however it is cut. Returns the secret's placement.
#[track_caller]
pub(crate) fn assert_caught(head: &Head<'_>, body: &[u8]) -> Placement {
    for largest in cuts_for(body) {
        let (out, end) = request(head, &Always::pass(), body, largest);
        assert_eq!(end, Ok(()), "cut at {largest}");
        assert!(out == body, "changed when cut at {largest}");
        let (out, end) = request(head, &Always::replace(), body, largest);
        assert_eq!(end, Err(Stop::Blocked), "cut at {largest}");
        assert!(out.len() < body.len() && body.starts_with(&out));
    }
    let judge = Always::block();
    assert_eq!(whole(head, &judge, body), Err(Stop::Blocked));
    judge.placements().remove(0)
}

#[track_caller]
pub(crate) fn assert_clean(head: &Head<'_>, body: &[u8]) {
    for largest in cuts_for(body) {
        let (out, end) = request(head, &Always::block(), body, largest);
        assert_eq!(end, Ok(()), "cut at {largest}");
        assert!(out == body, "changed when cut at {largest}");
    }
    assert_eq!(whole(head, &Always::block(), body), Ok(None));
}

#[track_caller]
pub(crate) fn refusal(head: &Head<'_>, body: &[u8]) -> Cause {
    match (
        request(head, &Always::pass(), body, 20_000).1,
        whole(head, &Always::pass(), body),
    ) {
        (Err(Stop::Unreadable(streamed)), Err(Stop::Unreadable(whole))) if streamed == whole => {
            whole.cause()
        }
        (streamed, whole) => panic!("not refused alike: {streamed:?}, {:?}", whole.map(drop)),
    }
}

pub(crate) fn contains(text: &[u8], part: &[u8]) -> bool {
    memchr::memmem::find(text, part).is_some()
}

/// Lines that compress, but not to nothing.
pub(crate) fn prose(lines: usize) -> String {
    let mut random = fastrand::Rng::with_seed(lines as u64);
    (0..lines)
        .map(|line| format!("line {line} counts {} sheep\n", random.u32(..)))
        .collect()
}

/// A folder in which `app/` has `.env`, with the token or without, between other files.
pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn new(has_secret: bool) -> Self {
        let folder = Self(TempDir::new().unwrap());
        let value = if has_secret { token() } else { String::new() };
        folder.write(
            "app/.env",
            format!("{}GH={value}\n{}", prose(20), prose(21)),
        );
        folder.write("app/-first", prose(30));
        folder.write("app/empty", "");
        folder.write("app/last", prose(40));
        folder
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
    }

    /// Runs a script here, and returns its output.
    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> Vec<u8> {
        let mut command = Command::new("sh");
        command
            .args(["-ec", script])
            .current_dir(self.0.path())
            .stdin(Stdio::null());
        command
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("GIT_CONFIG_NOSYSTEM", "1");
        for role in ["AUTHOR", "COMMITTER"] {
            command
                .env(format!("GIT_{role}_NAME"), "Test")
                .env(format!("GIT_{role}_EMAIL"), "test@example.com");
        }
        let output = command.output().unwrap();
        assert!(
            output.status.success(),
            "{script}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        output.stdout
    }
}

/// Pipes `input` through a command, and returns what it wrote, even if it then failed.
pub(crate) fn through(command: &str, input: impl AsRef<[u8]>) -> Vec<u8> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(input.as_ref()).unwrap();
    let output = Command::new("sh")
        .args(["-c", command])
        .stdin(file.reopen().unwrap())
        .output()
        .unwrap();
    assert_ne!(output.status.code(), Some(127), "not installed: {command}");
    output.stdout
}
