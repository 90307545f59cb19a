//! The one interface of every stream filter.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::Stop;

/// What a [`Filter`] has for its caller.
#[derive(Clone, PartialEq, Eq)]
pub enum Step {
    /// The next output: never empty, and about [`limits::STEP`](crate::limits::STEP) bytes at most.
    Data(Bytes),
    /// Nothing more until the next `push` or `finish`.
    NeedInput,
    /// The next `pull` may decompress or use the disk, so make that one call on a blocking thread.
    Heavy,
    /// The stream is finished, and all its output was pulled.
    Done,
}

/// Takes a stream in and gives it out again, less its secrets.
///
/// Memory is bounded as long as input is pushed only at the start and after [`Step::NeedInput`].
pub trait Filter: Send + 'static {
    /// Queues the next input. All work is done by `pull`.
    fn push(&mut self, input: Bytes);

    /// Says that the input has ended.
    fn finish(&mut self);

    /// Works until there is something to say. After a [`Stop`] nothing more is ever output.
    fn pull(&mut self) -> Result<Step, Stop>;
}

/// The work of a filter, apart from queueing its input.
pub(crate) trait Stage: Send + Sized + 'static {
    fn pull(&mut self, inbox: &mut Inbox) -> Result<Step, Stop>;

    fn boxed(self) -> Box<dyn Filter> {
        Fused::boxed(Ok(self))
    }
}

/// Makes a filter of a stage, whose first [`Stop`] is final.
pub(crate) struct Fused<S>(Result<(S, Inbox), Stop>);

impl<S: Stage> Fused<S> {
    pub(crate) fn boxed(stage: Result<S, Stop>) -> Box<dyn Filter> {
        Box::new(Self(stage.map(|stage| (stage, Inbox::default()))))
    }
}

impl<S: Stage> Filter for Fused<S> {
    fn push(&mut self, input: Bytes) {
        if let Ok((_, inbox)) = &mut self.0 {
            inbox.push(input);
        }
    }

    fn finish(&mut self) {
        if let Ok((_, inbox)) = &mut self.0 {
            inbox.finished = true;
        }
    }

    fn pull(&mut self) -> Result<Step, Stop> {
        let (stage, inbox) = self.0.as_mut().map_err(|stop| stop.clone())?;
        stage
            .pull(inbox)
            .inspect_err(|stop| self.0 = Err(stop.clone()))
    }
}

/// Input that is waiting to be read.
#[derive(Default)]
pub(crate) struct Inbox {
    pieces: VecDeque<Bytes>,
    /// How many bytes have come in all.
    pub(crate) received: usize,
    pub(crate) taken: usize,
    pub(crate) finished: bool,
}

impl Inbox {
    pub(crate) fn push(&mut self, input: Bytes) {
        if !input.is_empty() && !self.finished {
            self.received = self.received.saturating_add(input.len());
            self.pieces.push_back(input);
        }
    }

    /// What `take` would return.
    pub(crate) fn peek(&self, most: usize) -> Option<&[u8]> {
        self.pieces
            .front()
            .map(|piece| &piece[..piece.len().min(most)])
    }

    pub(crate) fn take(&mut self, most: usize) -> Option<Bytes> {
        take_front(&mut self.pieces, most).inspect(|piece| self.taken += piece.len())
    }

    /// What to say when the input has run out and nothing more can be made of it.
    pub(crate) fn starved(&self) -> Step {
        if self.finished {
            Step::Done
        } else {
            Step::NeedInput
        }
    }
}

pub(crate) fn take_front(pieces: &mut VecDeque<Bytes>, most: usize) -> Option<Bytes> {
    match pieces.front_mut()? {
        piece if piece.len() > most => Some(piece.split_to(most)),
        _ => pieces.pop_front(),
    }
}

impl std::fmt::Debug for Step {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Data(bytes) => write!(f, "Data({} bytes)", bytes.len()),
            Self::NeedInput => f.write_str("NeedInput"),
            Self::Heavy => f.write_str("Heavy"),
            Self::Done => f.write_str("Done"),
        }
    }
}
