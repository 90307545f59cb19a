//! Drives a payload filter from async code, moving its heavy steps off the threads that carry traffic.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use egressd_payload::{Filter, Step, Stop};
use tokio::task::JoinHandle;

use crate::rejection::{Cause, Rejection};

pub(super) enum Sieve {
    Here(Box<dyn Filter>),
    Away(JoinHandle<(Box<dyn Filter>, Result<Step, Stop>)>),
    Failed,
}

impl Sieve {
    /// Only before the first step.
    pub(super) fn then(self, second: Box<dyn Filter>) -> Self {
        match self {
            Self::Here(first) => Self::Here(egressd_payload::chain(first, second)),
            _ => Self::Failed,
        }
    }

    /// Only after [`Step::NeedInput`]. None ends the input.
    pub(super) fn feed(&mut self, input: Option<Bytes>) {
        if let Self::Here(filter) = self {
            match input {
                Some(bytes) => filter.push(bytes),
                None => filter.finish(),
            }
        }
    }

    /// Never yields [`Step::Heavy`].
    pub(super) fn poll_step(&mut self, cx: &mut Context) -> Poll<Result<Step, Rejection>> {
        loop {
            let step = match self {
                Self::Here(filter) => filter.pull(),
                Self::Away(task) => match ready!(Pin::new(task).poll(cx)) {
                    Ok((filter, step)) => {
                        *self = Self::Here(filter);
                        step
                    }
                    Err(_) => {
                        *self = Self::Failed;
                        continue;
                    }
                },
                Self::Failed => {
                    return Poll::Ready(Err(Rejection::new(
                        Cause::Overloaded,
                        "scanning it failed",
                    )));
                }
            };
            if step != Ok(Step::Heavy) {
                return Poll::Ready(step.map_err(Rejection::from));
            }
            if let Self::Here(mut filter) = std::mem::replace(self, Self::Failed) {
                *self = Self::Away(tokio::task::spawn_blocking(move || {
                    let step = filter.pull();
                    (filter, step)
                }));
            }
        }
    }
}
