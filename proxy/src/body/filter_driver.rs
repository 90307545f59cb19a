//! Drives a payload filter from async code, moving its heavy steps off the threads that carry traffic.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use egressd_payload::{Filter, Step, Stop, metered};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::budget::BodyMeter;
use crate::flow::Flow;
use crate::limits;
use crate::progress::Direction;
use crate::rejection::{Cause, Rejection};

type Stepped = (Box<dyn Filter>, Result<Step, Stop>);

pub(crate) struct FilterDriver {
    state: State,
    meter: Arc<BodyMeter>,
    /// What light steps have put out since the last input or heavy step.
    light_output: usize,
}

enum State {
    Here(Box<dyn Filter>),
    Away(BoxFuture<'static, Result<Stepped, Rejection>>),
    Failed,
}

impl FilterDriver {
    pub(crate) fn new(filter: Box<dyn Filter>, flow: &Flow) -> Self {
        Self {
            state: State::Here(filter),
            meter: BodyMeter::new(flow.route.peer.holder()),
            light_output: 0,
        }
    }

    /// Call this only before the first step.
    pub(crate) fn then(mut self, second: Box<dyn Filter>) -> Self {
        self.state = match self.state {
            State::Here(first) => State::Here(egressd_payload::chain(first, second)),
            _ => State::Failed,
        };
        self
    }

    /// Call this only after [`Step::NeedInput`]. None ends the input.
    pub(crate) fn feed(&mut self, input: Option<Bytes>) {
        self.light_output = 0;
        if let State::Here(filter) = &mut self.state {
            match input {
                Some(bytes) => filter.push(bytes),
                None => filter.finish(),
            }
        }
    }

    /// Never yields [`Step::Heavy`].
    pub(crate) fn poll_step(
        &mut self,
        cx: &mut Context,
        direction: Direction,
    ) -> Poll<Result<Step, Rejection>> {
        let step = loop {
            let (step, is_unpacking) = match &mut self.state {
                // Each step of a decoder is light, but a bomb has thousands in a row.
                State::Here(_) if self.light_output > limits::LIGHT_BYTES => {
                    (Ok(Step::Heavy), false)
                }
                State::Here(filter) => (metered(self.meter.clone(), || filter.pull()), true),
                State::Away(task) => {
                    let stepped = ready!(task.as_mut().poll(cx));
                    self.state = State::Failed;
                    let (filter, step) = stepped?;
                    self.state = State::Here(filter);
                    (step, true)
                }
                State::Failed => {
                    let failure = Rejection::new(Cause::Overloaded, "scanning it failed");
                    return Poll::Ready(Err(failure));
                }
            };
            match step {
                Ok(Step::Heavy) => self.send_away(is_unpacking && direction == Direction::Up),
                step => break step,
            }
        };
        if let Ok(Step::Data(data)) = &step {
            self.light_output += data.len();
        }
        Poll::Ready(step.map_err(|stop| Rejection::unreadable(&stop, direction)))
    }

    fn send_away(&mut self, is_upload: bool) {
        self.light_output = 0;
        if let State::Here(mut filter) = std::mem::replace(&mut self.state, State::Failed) {
            let step = move || {
                let step = filter.pull();
                (filter, step)
            };
            self.state = State::Away(match is_upload {
                true => self.meter.clone().run_upload_step(step).boxed(),
                false => self.meter.clone().run(step).boxed(),
            });
        }
    }
}

/// Runs `work` off the threads that carry traffic, in its client's share of time and memory.
pub(crate) async fn run_heavy<T: Send + 'static>(
    flow: &Flow,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Rejection> {
    BodyMeter::new(flow.route.peer.holder()).run(work).await
}
