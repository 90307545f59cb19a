//! Cuts a stream into clean bytes and secrets, holding back only what is undecided.

use std::fmt;

use crate::detect::url;
use crate::engine::Settings;
use crate::finding::RuleRef;
use crate::layer::{Layer, ORIGIN};
use crate::merge::Merger;
use crate::{Engine, Finding, Fingerprint, rules};

/// Input is taken this much at a time, so that each pass over it runs in the processor's cache.
const SLICE: usize = 32 * 1024;
/// The most that is held back. Only a possible secret padded with escapes comes near it; what is
/// held is then reported under the rule `undecided`, since reaching a limit never means "clean".
const MAX_HELD: u64 = 1024 * 1024;

/// The next part of a stream. Joined in order, the bytes of all pieces are the input.
#[derive(Clone, Copy)]
pub enum Piece<'a> {
    /// Bytes that belong to no secret.
    Clean(&'a [u8]),
    /// A secret, and its bytes as they stand in the input.
    Secret(&'a Finding, &'a [u8]),
}

/// Scans one stream. No byte of a secret is handed over before its [`Finding`], so the caller can
/// pass it, replace it or give up on the stream. A clone goes on from the same place.
#[derive(Clone)]
pub struct Scanner {
    engine: Engine,
    stream: Stream,
}

impl Scanner {
    pub(crate) fn new(engine: Engine) -> Self {
        Self {
            engine,
            stream: Stream::default(),
        }
    }

    /// Takes the next bytes, and gives `sink` every piece that is now decided.
    pub fn push(&mut self, bytes: &[u8], mut sink: impl FnMut(Piece<'_>)) {
        self.stream
            .feed(self.engine.settings(), bytes, false, &mut sink);
    }

    /// Ends the stream and gives `sink` the rest. The scanner is then ready for a new stream.
    pub fn finish(&mut self, mut sink: impl FnMut(Piece<'_>)) {
        self.stream
            .feed(self.engine.settings(), &[], true, &mut sink);
    }

    /// Hands over all that is held back, for when a person is waiting and the source is idle.
    ///
    /// What is a secret already comes as one. The opening of a token that is not yet long enough
    /// comes as clean, and the rest of it later as a secret. Never use this on a network body,
    /// whose sender chooses where to pause.
    pub fn release(&mut self, mut sink: impl FnMut(Piece<'_>)) {
        self.stream.release(self.engine.settings(), &mut sink);
    }

    /// Whether what is held back ends in a word so long that it may be most of a secret. A prompt
    /// does not, so where nobody is typing it is better not to release it.
    pub fn holds_long_word(&self) -> bool {
        const LONG: usize = 12;
        if !self.is_holding() {
            return false;
        }
        let held = self
            .stream
            .layer
            .slice(self.stream.emitted..self.stream.layer.end());
        let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-+/".contains(byte);
        held.last_chunk::<LONG>()
            .is_some_and(|end| end.iter().all(is_word))
    }

    /// Whether what is held back ends in a URL's password, should an `@` come next. It is false
    /// for keys that are echoed one at a time, so a person still sees what they type.
    pub fn holds_possible_password(&self) -> bool {
        let (layer, held) = (&self.stream.layer, self.stream.held() as usize);
        if held < url::MIN_PASSWORD {
            return false;
        }
        let start = (layer.end().saturating_sub(url::MAX_UNDECIDED)).max(layer.start());
        url::may_end_in_password(layer.slice(start..layer.end()))
    }

    /// Whether any bytes are held back.
    pub fn is_holding(&self) -> bool {
        self.stream.held() > 0
    }
}

/// A scanner's state. Positions are those of its top layer.
#[derive(Clone)]
pub(crate) struct Stream {
    layer: Layer,
    merger: Merger,
    emitted: u64,
    /// Where the last secret that was handed over ended.
    secret_end: u64,
}

impl Default for Stream {
    fn default() -> Self {
        Self {
            layer: Layer::default(),
            merger: Merger::default(),
            emitted: ORIGIN,
            secret_end: 0,
        }
    }
}

type Sink<'s> = &'s mut dyn FnMut(Piece<'_>);

impl Stream {
    pub(crate) fn feed(
        &mut self,
        settings: &Settings,
        mut bytes: &[u8],
        last: bool,
        sink: Sink<'_>,
    ) {
        while last || !bytes.is_empty() {
            // Slices end at fixed places in the stream, so that MAX_HELD does not depend on the cuts.
            let room = SLICE - ((self.layer.end() - ORIGIN) % SLICE as u64) as usize;
            let (slice, rest) = bytes.split_at(room.min(bytes.len()));
            bytes = rest;
            self.layer.extend(slice);
            if last && slice.len() < room {
                self.advance(settings, true, sink);
                self.layer.reset();
                self.merger.reset();
                (self.emitted, self.secret_end) = (ORIGIN, 0);
                return;
            }
            self.advance(settings, false, sink);
            if slice.len() == room && self.held() > MAX_HELD {
                self.give_up(sink);
            }
            self.layer.forget_before(self.emitted);
        }
    }

    fn held(&self) -> u64 {
        self.layer.end() - self.emitted
    }

    fn advance(&mut self, settings: &Settings, last: bool, sink: Sink<'_>) {
        let undecided = self.layer.advance(settings, 0, last, self.merger.inbox());
        let (findings, decided) = self.merger.settle(settings, &self.layer, undecided, last);
        for finding in findings {
            self.emit_secret(finding, sink);
        }
        self.emit_clean(decided, sink);
    }

    fn release(&mut self, settings: &Settings, sink: Sink<'_>) {
        if self.held() > 0 {
            // A copy is told that the stream ends here; the original goes on matching.
            let mut ended = self.clone();
            ended.advance(settings, true, sink);
            (self.emitted, self.secret_end) = (ended.emitted, ended.secret_end);
        }
    }

    fn give_up(&mut self, sink: Sink<'_>) {
        let range = self.emitted..self.layer.end();
        let fingerprint = Fingerprint::of(self.layer.slice(range.clone()));
        self.emit_secret(
            Finding::new(RuleRef::Builtin(&rules::UNDECIDED), range, fingerprint),
            sink,
        );
    }

    fn emit_clean(&mut self, until: u64, sink: Sink<'_>) {
        if until > self.emitted {
            sink(Piece::Clean(self.layer.slice(self.emitted..until)));
            self.emitted = until;
        }
    }

    fn emit_secret(&mut self, mut finding: Finding, sink: Sink<'_>) {
        let (start, end) = (finding.range.start, finding.range.end);
        if end <= self.emitted {
            return;
        }
        self.emit_clean(start, sink);
        finding.continuation = start < self.secret_end;
        finding.range = self.emitted - ORIGIN..end - ORIGIN;
        sink(Piece::Secret(&finding, self.layer.slice(self.emitted..end)));
        (self.emitted, self.secret_end) = (end, end);
    }
}

impl fmt::Debug for Piece<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Clean(bytes) => write!(f, "Clean({} bytes)", bytes.len()),
            Self::Secret(finding, _) => write!(f, "Secret({finding:?})"),
        }
    }
}

impl fmt::Debug for Scanner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scanner")
            .field("held", &self.stream.held())
            .finish_non_exhaustive()
    }
}
