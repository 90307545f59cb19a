//! Joins filters end to end, and undoes a Content-Encoding in front of them.

use bytes::Bytes;

use crate::codec::{Coding, Decoder};
use crate::filter::{Inbox, Stage};
use crate::{Cause, Filter, Step, Stop, limits};

/// The most that is decoded in one step, so that no step is heavy.
const BUFFER: usize = 32 * 1024;

/// Passes a stream through each of its stages in turn. With none, it changes nothing.
pub(super) struct Stages {
    stages: Vec<Box<dyn Filter>>,
    /// How much has gone from one stage to the next, if that is limited.
    passed: Option<usize>,
}

impl Stages {
    pub(super) fn chain(stages: Vec<Box<dyn Filter>>) -> Box<dyn Filter> {
        Self {
            stages,
            passed: None,
        }
        .boxed()
    }

    /// Undoes `codings`, the outermost first. A bomb in the outer ones may decode to nothing in
    /// the last, so a caller who counts the output would never get to stop it.
    pub(super) fn decoding(codings: &[Coding]) -> Box<dyn Filter> {
        let decode = |&coding| {
            Decode {
                decoder: Decoder::new(coding),
                buffer: vec![0; BUFFER],
            }
            .boxed()
        };
        let stages = codings.iter().map(decode).collect();
        Self {
            stages,
            passed: Some(0),
        }
        .boxed()
    }
}

fn pull_through(
    inbox: &mut Inbox,
    stages: &mut [Box<dyn Filter>],
    passed: &mut Option<usize>,
) -> Result<Step, Stop> {
    let Some((last, earlier)) = stages.split_last_mut() else {
        return Ok(inbox.take(limits::STEP).map_or(inbox.starved(), Step::Data));
    };
    loop {
        match last.pull()? {
            Step::NeedInput => match pull_through(inbox, earlier, passed)? {
                Step::Data(bytes) => {
                    if let Some(passed) = passed.as_mut().filter(|_| !earlier.is_empty()) {
                        *passed += bytes.len();
                        let earned = inbox.received.saturating_mul(limits::STACKED_RATIO);
                        if passed.saturating_sub(earned) > limits::STACKED_FLOOR {
                            return Err(Cause::EXPANSION.into());
                        }
                    }
                    last.push(bytes);
                }
                Step::Done => last.finish(),
                wait => return Ok(wait),
            },
            step => return Ok(step),
        }
    }
}

impl Stage for Stages {
    fn pull(&mut self, inbox: &mut Inbox) -> Result<Step, Stop> {
        pull_through(inbox, &mut self.stages, &mut self.passed)
    }
}

struct Decode {
    decoder: Decoder,
    buffer: Vec<u8>,
}

impl Stage for Decode {
    fn pull(&mut self, inbox: &mut Inbox) -> Result<Step, Stop> {
        loop {
            let input = inbox.peek(limits::STEP).unwrap_or_default();
            let is_starved = input.is_empty();
            let (read, wrote) = self.decoder.run(input, &mut self.buffer)?;
            inbox.take(read);
            match (read, wrote) {
                (_, 1..) => return Ok(Step::Data(Bytes::copy_from_slice(&self.buffer[..wrote]))),
                (1.., 0) => {}
                _ if is_starved && !inbox.finished => return Ok(Step::NeedInput),
                _ if is_starved && (self.decoder.has_ended() || inbox.received == 0) => {
                    return Ok(Step::Done);
                }
                _ => return Err(self.decoder.coding().malformed().into()),
            }
        }
    }
}
