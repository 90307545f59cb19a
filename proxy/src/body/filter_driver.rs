//! Drives a payload filter from async code, moving its heavy steps off the threads that carry traffic.

use std::sync::LazyLock;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use egressd_payload::{Filter, Step, Stop};
use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;

use crate::limits;
use crate::progress::Direction;
use crate::rejection::{Cause, Rejection};

type Stepped = (Box<dyn Filter>, Result<Step, Stop>);

pub(crate) enum FilterDriver {
    Here(Box<dyn Filter>),
    Away(BoxFuture<'static, Result<Stepped, Rejection>>),
    Failed,
}

impl FilterDriver {
    /// Call this only before the first step.
    pub(crate) fn then(self, second: Box<dyn Filter>) -> Self {
        match self {
            Self::Here(first) => Self::Here(egressd_payload::chain(first, second)),
            _ => Self::Failed,
        }
    }

    /// Call this only after [`Step::NeedInput`]. None ends the input.
    pub(crate) fn feed(&mut self, input: Option<Bytes>) {
        if let Self::Here(filter) = self {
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
        loop {
            let step = match self {
                Self::Here(filter) => filter.pull(),
                Self::Away(task) => match ready!(task.as_mut().poll(cx)) {
                    Ok((filter, step)) => {
                        *self = Self::Here(filter);
                        step
                    }
                    Err(_) => {
                        *self = Self::Failed;
                        continue;
                    }
                },
                Self::Failed => return Poll::Ready(Err(failed())),
            };
            if step != Ok(Step::Heavy) {
                return Poll::Ready(step.map_err(|stop| Rejection::unreadable(&stop, direction)));
            }
            if let Self::Here(mut filter) = std::mem::replace(self, Self::Failed) {
                *self = Self::Away(Box::pin(run_heavy(move || {
                    let step = filter.pull();
                    (filter, step)
                })));
            }
        }
    }
}

/// Runs `work` off the threads that carry traffic. Only so many run at once, in the order in which
/// they came, since each may hold tens of megabytes.
pub(crate) async fn run_heavy<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Rejection> {
    static TURNS: LazyLock<Semaphore> = LazyLock::new(|| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Semaphore::new(cores * limits::HEAVY_STEPS_A_CORE)
    });
    let turn = TURNS.acquire().await;
    let done = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        work()
    });
    done.await.map_err(|_| failed())
}

fn failed() -> Rejection {
    Rejection::new(Cause::Overloaded, "scanning it failed")
}
