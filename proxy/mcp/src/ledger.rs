//! The requests of one side that wait for their answers, and the gathering of a batch's answers.

use std::collections::{BTreeMap, HashMap};

use crate::{Id, limits};

/// Names one request. Ids cannot, since a client may use one twice.
pub(crate) type Number = u64;

#[derive(Default)]
pub(crate) struct Ledger {
    requests: BTreeMap<Number, Request>,
    /// Each under the number of its first request.
    batches: HashMap<Number, Batch>,
    gathered_bytes: usize,
    last: Number,
}

pub(crate) struct Request {
    pub(crate) id: Id,
    /// Whether a refusal takes the form of a tool's result.
    pub(crate) wants_content: bool,
    /// The other side has it. Until then no answer of theirs counts.
    pub(crate) is_sent: bool,
    batch: Option<Number>,
}

#[derive(Default)]
struct Batch {
    unanswered: usize,
    answers: Vec<String>,
}

impl Ledger {
    pub(crate) fn len(&self) -> usize {
        self.requests.len()
    }

    /// Enters all the requests of a frame at once, so that its batch cannot end early.
    pub(crate) fn enter(&mut self, requests: Vec<(Id, bool)>, is_batch: bool) -> Vec<Number> {
        let batch = is_batch.then_some(self.last + 1);
        let enter = |(id, wants_content)| {
            self.last += 1;
            let request = Request {
                id,
                wants_content,
                is_sent: false,
                batch,
            };
            self.requests.insert(self.last, request);
            if let Some(batch) = batch {
                self.batches.entry(batch).or_default().unanswered += 1;
            }
            self.last
        };
        requests.into_iter().map(enter).collect()
    }

    pub(crate) fn get(&mut self, number: Number) -> Option<&mut Request> {
        self.requests.get_mut(&number)
    }

    /// The oldest request that is wanted.
    pub(crate) fn find(&self, is_wanted: impl Fn(&Request) -> bool) -> Option<Number> {
        let found = self.requests.iter().find(|(_, request)| is_wanted(request));
        found.map(|(&number, _)| number)
    }

    /// Ends a request, with no answer if it was cancelled. Returns the frame to send now, if any.
    pub(crate) fn close(&mut self, number: Number, answer: Option<String>) -> Option<String> {
        let Some(key) = self.requests.remove(&number)?.batch else {
            return answer;
        };
        let batch = self.batches.get_mut(&key)?;
        batch.unanswered -= 1;
        self.gathered_bytes += answer.as_ref().map_or(0, String::len);
        batch.answers.extend(answer);
        if batch.unanswered > 0 && self.gathered_bytes <= limits::MESSAGE_BYTES {
            return None;
        }
        let answers = std::mem::take(&mut batch.answers);
        if batch.unanswered == 0 {
            self.batches.remove(&key);
        }
        self.gathered_bytes -= answers.iter().map(String::len).sum::<usize>();
        (!answers.is_empty()).then(|| format!("[{}]", answers.join(",")))
    }
}
