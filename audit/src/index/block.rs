//! What filters and sums need of each event in a block.

use std::collections::HashMap;

use sha2::{Digest, Sha256};

use super::catalog::BLOCK_EVENTS;
use super::columns::{self, Column};
use crate::event::{Event, Kind, Value, Verdict};
use crate::reader::Record;

/// Declares the columns once, for writing and for reading.
macro_rules! columns {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Default)]
        struct Lists { $($name: Vec<u64>,)* }

        pub(super) struct Columns<'b> { $($(#[$doc])* pub(super) $name: Column<'b>,)* text: &'b str }

        impl Lists {
            fn encode(self, text: &str) -> Vec<u8> {
                columns::encode(&[$(self.$name,)*], text)
            }
        }

        impl<'b> Columns<'b> {
            fn decode(bytes: &'b [u8]) -> Option<Self> {
                let ([$($name,)*], text) = columns::decode(bytes, MAX_NAMES)?;
                Some(Self { $($name,)* text })
            }
        }
    };
}

columns! {
    id,
    time,
    /// A place in `runs`.
    run,
    /// The kind, the verdict and the flags of a [`Class`].
    class,
    count,
    /// These three are places among the names.
    client,
    host,
    rule,
    bytes_up,
    bytes_down,
    /// One more than a place in `likeness` and `variant`, or 0.
    remark,
    /// One more than a place in `model` and the tokens, or 0.
    usage,
    runs,
    name_ends,
    /// The same for the refusals or findings that are shown as one.
    likeness,
    /// Tells their targets apart.
    variant,
    model,
    input_tokens,
    cached_tokens,
    output_tokens,
}

/// A client, a host, a rule and a model for each event.
const MAX_NAMES: usize = 4 * BLOCK_EVENTS as usize + 1;

/// What sort of event it is, in one number.
#[derive(Clone, Copy)]
pub(super) struct Class(pub(super) u64);

impl Class {
    /// How many there can be.
    pub(super) const COUNT: usize = 512;

    fn of(event: &Event<'_>) -> Self {
        let closing = u64::from(event.is_closing());
        Self(event.kind as u64 | (event.verdict as u64) << 5 | closing << 8)
    }

    pub(super) fn kind_and_verdict(self) -> Option<(Kind, Verdict)> {
        Kind::from_code(self.0 as u8 & 31).zip(Verdict::from_code(self.0 as u8 >> 5))
    }

    pub(super) fn is_closing(self) -> bool {
        self.0 & 256 != 0
    }
}

pub(super) struct Block(Vec<u8>);

impl Block {
    pub(super) fn parse(bytes: Vec<u8>) -> Option<Self> {
        (columns::is_sound(&bytes) && Columns::decode(&bytes).is_some()).then_some(Self(bytes))
    }

    pub(super) fn columns(&self) -> Option<Columns<'_>> {
        Columns::decode(&self.0)
    }
}

impl<'b> Columns<'b> {
    pub(super) fn names(&self) -> Vec<&'b str> {
        let mut start = 0;
        let name = |place| {
            let end = self.name_ends.index(place);
            (self.text.get(std::mem::replace(&mut start, end)..end)).unwrap_or_default()
        };
        (0..self.name_ends.len).map(name).collect()
    }
}

#[derive(Default)]
pub(super) struct Builder {
    lists: Lists,
    text: String,
    names: HashMap<Box<str>, u64>,
    runs: HashMap<u64, u64>,
    /// The last run and its place, which the next event most likely shares.
    run: Option<(u64, u64)>,
}

impl Builder {
    pub(super) fn add(&mut self, record: &Record<'_>) {
        let event = &record.event;
        let rule = match event.kind {
            Kind::Dlp => event.rule.strip_prefix("dlp:").unwrap_or(event.rule),
            _ => event.rule,
        };
        let host = event.host.trim_start_matches('[').trim_end_matches(']');
        let [client, host, rule] = [event.client, host, rule].map(|name| self.name(name));
        let (run, usage) = (
            self.run(u64::from_be_bytes(record.run.0)),
            self.usage(event),
        );
        let lists = &mut self.lists;
        let is_refusal = event.verdict == Verdict::Deny && event.kind != Kind::Approval;
        let remark = if is_refusal || event.kind == Kind::Dlp {
            lists.likeness.push(likeness(event));
            lists.variant.push(hash(&[event.target]));
            lists.likeness.len() as u64
        } else {
            0
        };
        lists.id.push(record.id as u64);
        lists.time.push(record.time as u64);
        lists.run.push(run);
        lists.class.push(Class::of(event).0);
        lists.count.push(event.count.into());
        lists.client.push(client);
        lists.host.push(host);
        lists.rule.push(rule);
        lists.bytes_up.push(event.bytes_up);
        lists.bytes_down.push(event.bytes_down);
        lists.remark.push(remark);
        lists.usage.push(usage);
    }

    pub(super) fn finish(self) -> Vec<u8> {
        self.lists.encode(&self.text)
    }

    fn name(&mut self, name: &str) -> u64 {
        if let Some(place) = self.names.get(name) {
            return *place;
        }
        let place = self.names.len() as u64;
        self.names.insert(name.into(), place);
        self.text.push_str(name);
        self.lists.name_ends.push(self.text.len() as u64);
        place
    }

    fn run(&mut self, run: u64) -> u64 {
        if let Some((_, place)) = self.run.filter(|(last, _)| *last == run) {
            return place;
        }
        let runs = &mut self.lists.runs;
        let place = *self.runs.entry(run).or_insert_with(|| {
            runs.push(run);
            runs.len() as u64 - 1
        });
        self.run = Some((run, place));
        place
    }

    fn usage(&mut self, event: &Event<'_>) -> u64 {
        let number = |name| match event.detail(name) {
            Value::Number(number) => Some(number),
            _ => None,
        };
        let Some(input) = number("input_tokens") else {
            return 0;
        };
        let model = match event.detail("model") {
            Value::Text(model) => self.name(model),
            _ => self.name(""),
        };
        let lists = &mut self.lists;
        lists.model.push(model);
        lists.input_tokens.push(input);
        (lists.cached_tokens).push(number("cached_tokens").unwrap_or(0));
        (lists.output_tokens).push(number("output_tokens").unwrap_or(0));
        lists.model.len() as u64
    }
}

/// The requests to one host are alike, whatever their paths. Commands and files each stand alone.
fn likeness(event: &Event<'_>) -> u64 {
    let place = match event.host {
        "" => event.target.into(),
        _ => event.port.to_string(),
    };
    hash(&[
        event.kind.as_str(),
        event.verdict.as_str(),
        event.client,
        event.host,
        &place,
        event.rule,
        event.reason,
        event.fingerprint().unwrap_or_default(),
    ])
}

fn hash(texts: &[&str]) -> u64 {
    let mut hasher = Sha256::new();
    for text in texts {
        hasher.update((text.len() as u32).to_le_bytes());
        hasher.update(text);
    }
    let digest = hasher.finalize();
    u64::from_le_bytes(std::array::from_fn(|index| digest[index]))
}
