//! The one interface of every stream filter.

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

/// Makes a filter's first [`Stop`] final.
pub(crate) struct Fused<F>(Result<F, Stop>);

impl<F: Filter> Fused<F> {
    pub(crate) fn boxed(filter: Result<F, Stop>) -> Box<dyn Filter> {
        Box::new(Self(filter))
    }
}

impl<F: Filter> Filter for Fused<F> {
    fn push(&mut self, input: Bytes) {
        if let Ok(filter) = &mut self.0
            && !input.is_empty()
        {
            filter.push(input);
        }
    }

    fn finish(&mut self) {
        if let Ok(filter) = &mut self.0 {
            filter.finish();
        }
    }

    fn pull(&mut self) -> Result<Step, Stop> {
        let step = self.0.as_mut().map_err(|stop| stop.clone())?.pull();
        if let Err(stop) = &step {
            self.0 = Err(stop.clone());
        }
        step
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
