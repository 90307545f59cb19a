//! Which events a summary is of, and which page of them it lists.

use std::fmt::{self, Write};
use std::str::FromStr;

use crate::chain::RunId;
use crate::event::{Event, Kind, Verdict};

/// Empty text, an empty list and `None` let all through. Times are in microseconds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Query {
    pub since: Option<i64>,
    pub until: Option<i64>,
    /// The start of a run's id.
    pub run: String,
    pub client: String,
    /// A canonical host (IPv6 without brackets), or `*.name` for every name below one.
    pub host: String,
    /// A finding's rule has no `dlp:` here.
    pub rule: String,
    pub model: String,
    pub kinds: Vec<Kind>,
    pub verdicts: Vec<Verdict>,
    /// Anywhere in an event, with ASCII letters in either case. It is not indexed.
    pub text: String,
    /// The page starts below this. The sums are of all pages.
    pub before: Option<Place>,
    pub page_length: usize,
}

/// Where an event stands among those of all logs. Written `TIME-LOG-ID`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub time: i64,
    pub log: i32,
    pub id: i64,
}

impl Place {
    /// What [`Index::fetch`](super::Index::fetch) takes.
    pub fn key(self) -> (i32, i64) {
        (self.log, self.id)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.time, self.log, self.id)
    }
}

impl FromStr for Place {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (rest, id) = text.rsplit_once('-')?;
            let (time, log) = rest.rsplit_once('-')?;
            Some(Self {
                time: time.parse().ok()?,
                log: log.parse().ok()?,
                id: id.parse().ok()?,
            })
        };
        parse().ok_or("it is not the place of an event")
    }
}

impl Query {
    pub(super) fn admits_host(&self, name: &str) -> bool {
        match self.host.strip_prefix('*') {
            Some(suffix) => !name.is_empty() && name.ends_with(suffix),
            None => self.host.is_empty() || self.host == name,
        }
    }
}

/// The run ids from the first number to the second.
#[derive(Clone, Copy)]
pub(super) struct RunPrefix(u64, u64);

impl RunPrefix {
    pub(super) fn of(text: &str) -> Self {
        if text.len() > 16 || !text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Self(1, 0);
        }
        let number = |digits: String| u64::from_str_radix(&digits, 16).unwrap_or_default();
        Self(
            number(format!("{text:0<16}")),
            number(format!("{text:f<16}")),
        )
    }

    pub(super) fn admits(self, run: RunId) -> bool {
        (self.0..=self.1).contains(&u64::from_be_bytes(run.0))
    }
}

pub(super) struct Search {
    wanted: String,
    buffer: String,
}

impl Search {
    pub(super) fn new(text: &str) -> Self {
        Self {
            wanted: text.to_ascii_lowercase(),
            buffer: String::new(),
        }
    }

    pub(super) fn admits(&mut self, event: &Event<'_>) -> bool {
        if self.wanted.is_empty() {
            return true;
        }
        let all = &mut self.buffer;
        all.clear();
        let _ = write!(all, "{}:{}", event.host, event.port);
        for text in [event.client, event.target, event.rule, event.reason] {
            all.extend(["\0", text]);
        }
        for (_, value) in event.details {
            let _ = write!(all, "\0{value}");
        }
        all.make_ascii_lowercase();
        all.contains(&self.wanted)
    }
}
