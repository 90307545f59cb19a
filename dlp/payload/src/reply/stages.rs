//! Joins filters end to end, and undoes a Content-Encoding in front of them.

use bytes::Bytes;

use crate::codec::{Coding, Decoder};
use crate::gate::Inbox;
use crate::{Cause, Filter, Step, Stop, limits};

/// The most that is decoded in one step, so that no step is heavy.
const BUFFER: usize = 32 * 1024;

/// Passes a stream through each of its stages in turn. With none, it changes nothing.
pub(super) struct Stages {
    inbox: Inbox,
    stages: Vec<Box<dyn Filter>>,
    /// How much more may go from one stage to the next, if that is limited.
    allowance: Option<usize>,
}

impl Stages {
    pub(super) fn new(stages: Vec<Box<dyn Filter>>) -> Self {
        Self {
            inbox: Inbox::default(),
            stages,
            allowance: None,
        }
    }

    /// Undoes `codings`, the outermost first. A bomb in the outer ones may decode to nothing in
    /// the last, so a caller who counts the output would never get to stop it.
    pub(super) fn decoding(codings: &[Coding]) -> Self {
        let decode = |&coding| Box::new(Decode::new(coding)) as Box<dyn Filter>;
        Self {
            allowance: Some(limits::STACKED_FLOOR),
            ..Self::new(codings.iter().map(decode).collect())
        }
    }
}

fn pull_through(
    inbox: &mut Inbox,
    stages: &mut [Box<dyn Filter>],
    allowance: &mut Option<usize>,
) -> Result<Step, Stop> {
    let Some((last, earlier)) = stages.split_last_mut() else {
        return Ok(inbox.take(limits::STEP).map_or(
            if inbox.finished {
                Step::Done
            } else {
                Step::NeedInput
            },
            Step::Data,
        ));
    };
    loop {
        match last.pull()? {
            Step::NeedInput => match pull_through(inbox, earlier, allowance)? {
                Step::Data(bytes) => {
                    if let Some(left) = allowance.as_mut().filter(|_| !earlier.is_empty()) {
                        *left = left
                            .checked_sub(bytes.len())
                            .ok_or(Cause::Limit("expansion"))?;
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

impl Filter for Stages {
    fn push(&mut self, input: Bytes) {
        if let Some(left) = &mut self.allowance {
            *left = left.saturating_add(input.len().saturating_mul(limits::STACKED_RATIO));
        }
        self.inbox.push(input);
    }

    fn finish(&mut self) {
        self.inbox.finished = true;
    }

    fn pull(&mut self) -> Result<Step, Stop> {
        pull_through(&mut self.inbox, &mut self.stages, &mut self.allowance)
    }
}

struct Decode {
    inbox: Inbox,
    decoder: Decoder,
    buffer: Vec<u8>,
    has_begun: bool,
}

impl Decode {
    fn new(coding: Coding) -> Self {
        Self {
            inbox: Inbox::default(),
            decoder: Decoder::new(coding),
            buffer: vec![0; BUFFER],
            has_begun: false,
        }
    }
}

impl Filter for Decode {
    fn push(&mut self, input: Bytes) {
        self.has_begun = true;
        self.inbox.push(input);
    }

    fn finish(&mut self) {
        self.inbox.finished = true;
    }

    fn pull(&mut self) -> Result<Step, Stop> {
        loop {
            let input = self.inbox.peek(limits::STEP).unwrap_or_default();
            let is_starved = input.is_empty();
            let (read, wrote) = self.decoder.run(input, &mut self.buffer)?;
            self.inbox.take(read);
            match (read, wrote) {
                (_, 1..) => return Ok(Step::Data(Bytes::copy_from_slice(&self.buffer[..wrote]))),
                (1.., 0) => {}
                _ if is_starved && !self.inbox.finished => return Ok(Step::NeedInput),
                _ if is_starved && (self.decoder.has_ended() || !self.has_begun) => {
                    return Ok(Step::Done);
                }
                _ => return Err(self.decoder.coding().malformed().into()),
            }
        }
    }
}
