//! Counts the tokens of a request to a model API, or of a WebSocket's, and charges them to the limits.
//!
//! A request is charged its likely size as it is sent, and the charge is corrected as the reply comes. So
//! requests that run side by side, and replies that are cut short, count too.

mod budget;

use std::sync::Arc;

use bytes::Bytes;
use egressd_payload::{Filter, Step, Usage, UsageReader};
use futures_util::future::BoxFuture;
use http::response;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;

pub(crate) use self::budget::check_countable;
use crate::body::{BodyReader, ProxyBody};
use crate::flow::{Flow, ModelUsage};
use crate::rejection::{Cause, Rejection};
use crate::{fields, limits};

/// Shared by the readers of both directions. It gives the flow its totals when the last is dropped.
pub(crate) struct TokenMeter {
    flow: Arc<Flow>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Whether the request makes a model write, so that it counts even if its reply states nothing.
    is_generating: bool,
    /// The likely tokens of all that was sent, and of the part that the ended replies answered.
    sent: u64,
    answered: u64,
    is_admitted: bool,
    /// Set once the origin has answered.
    is_accepted: Option<bool>,
    reader: UsageReader,
    /// The replies that have ended.
    ended: Usage,
    /// What the open reply has been charged so far.
    charged: u64,
}

impl State {
    fn open_reply(&self) -> Usage {
        let counts = self.is_generating && self.sent > self.answered || self.reader.is_from_model();
        match counts && self.is_accepted != Some(false) {
            true => self.reader.usage(self.sent - self.answered),
            false => Usage::default(),
        }
    }
}

impl TokenMeter {
    pub(crate) fn for_request(flow: &Arc<Flow>, is_generating: bool) -> Arc<Self> {
        Self::new(flow, is_generating, UsageReader::default(), None)
    }

    pub(crate) fn for_websocket(flow: &Arc<Flow>) -> Arc<Self> {
        Self::new(flow, true, UsageReader::for_websocket(), Some(true))
    }

    fn new(
        flow: &Arc<Flow>,
        is_generating: bool,
        reader: UsageReader,
        is_accepted: Option<bool>,
    ) -> Arc<Self> {
        let state = State {
            is_generating,
            is_accepted,
            reader,
            ..State::default()
        };
        Arc::new(Self {
            flow: flow.clone(),
            state: Mutex::new(state),
        })
    }

    /// Call this before each piece is sent, with the likely tokens of all so far. Each piece is checked,
    /// or a client could start many requests within the limit and finish them beyond it.
    pub(crate) async fn sending(&self, tokens: u64) -> Result<(), Rejection> {
        let was_admitted = std::mem::replace(&mut self.state.lock().is_admitted, true);
        if !was_admitted {
            budget::refresh(&self.flow.context).await;
        }
        let state = &mut *self.state.lock();
        budget::check(&self.flow.context, state.charged)?;
        state.sent = state.sent.max(tokens);
        self.charge(state);
        Ok(())
    }

    /// Reads the response as it passes, before any filter changes it.
    pub(crate) fn watch(
        self: Arc<Self>,
        head: &response::Parts,
        body: ProxyBody,
    ) -> Result<ProxyBody, Rejection> {
        let mut state = self.state.lock();
        let is_accepted = state.is_admitted && head.status.is_success();
        state.is_accepted = Some(is_accepted);
        let stated = |name| head.headers.get(name)?.to_str().ok()?.parse().ok();
        if let Some(input) = stated("x-amzn-bedrock-input-token-count") {
            let output = stated("x-amzn-bedrock-output-token-count");
            state.reader.state(input, output.unwrap_or(0));
        }
        self.charge(&mut state);
        drop(state);
        if !is_accepted {
            return Ok(body);
        }
        let mut coding = match fields::decoder(&head.headers) {
            Ok(None) => Coding::Plain,
            Ok(Some(decoder)) => Coding::Decoded(decoder, 0),
            Err(_) => Coding::Unreadable,
        };
        body.watched(move |piece| {
            let state = &mut *self.state.lock();
            coding.show(piece, &mut state.reader);
            self.charge(state);
            Ok(())
        })
    }

    /// Brings the charge in line with what is known now.
    fn charge(&self, state: &mut State) {
        let mut due = 0;
        if let Some(ended) = state.reader.take_ended() {
            (state.answered, state.is_admitted) = (state.sent, false);
            self.end_reply(state, ended);
            due = ended.total();
        }
        let open = state.open_reply().total();
        let change = due.saturating_add(open).wrapping_sub(state.charged);
        budget::charge(&self.flow.context, change.cast_signed());
        state.charged = open;
    }

    fn end_reply(&self, state: &mut State, usage: Usage) {
        state.ended += usage;
        let metrics = &self.flow.context.shared().metrics;
        (metrics.models).count(self.model(state).as_deref(), &usage);
    }

    /// As the reply names it, or else the URL. None if it does not look like a model's name.
    fn model(&self, state: &State) -> Option<String> {
        let in_path = || {
            let (_, path) = self.flow.request_text()?;
            let name = match path.strip_prefix("/model/") {
                Some(bedrock) => bedrock.rsplit_once('/')?.0,
                None => path.rsplit_once("/models/")?.1.split(':').next()?,
            };
            Some(percent_decode_str(name).decode_utf8_lossy().into_owned())
        };
        let name = state.reader.model().map(String::from).or_else(in_path)?;
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:/@".contains(&byte);
        let is_name = (1..=limits::MODEL_NAME_BYTES).contains(&name.len())
            && name.bytes().all(is_plain)
            && self.flow.context.redacted(&name) == name;
        is_name.then_some(name)
    }
}

impl Drop for TokenMeter {
    fn drop(&mut self) {
        let mut state = std::mem::take(self.state.get_mut());
        // A provider bills a request that it got, even if nobody waits for the answer.
        let failure = self.flow.cause_of_end();
        if state.is_accepted.is_none() && failure.is_some_and(|it| it != Cause::ResponseTimeout) {
            state.is_accepted = Some(false);
            self.charge(&mut state);
        }
        let open = state.open_reply();
        if open.total() > 0 {
            self.end_reply(&mut state, open);
        }
        if state.ended.total() > 0 {
            let (model, tokens) = (self.model(&state), state.ended);
            (self.flow)
                .note(|outcome| outcome.usage = Some(Box::new(ModelUsage { model, tokens })));
        }
    }
}

/// Reads the frames of a WebSocket's server.
impl BodyReader for Arc<TokenMeter> {
    fn read<'r>(&'r mut self, bytes: &'r [u8]) -> BoxFuture<'r, Result<(), Rejection>> {
        let state = &mut *self.state.lock();
        state.reader.push(bytes);
        self.charge(state);
        Box::pin(std::future::ready(Ok(())))
    }
}

enum Coding {
    Plain,
    /// With the bytes that it has given.
    Decoded(Box<dyn Filter>, usize),
    Unreadable,
}

impl Coding {
    fn show(&mut self, piece: &Bytes, reader: &mut UsageReader) {
        let (decoder, decoded) = match self {
            Self::Plain => return reader.push(piece),
            Self::Unreadable => return reader.push_unreadable(piece.len()),
            Self::Decoded(decoder, decoded) => (decoder, decoded),
        };
        decoder.push(piece.clone());
        while *decoded <= limits::METERED_BYTES {
            match decoder.pull() {
                Ok(Step::Data(data)) => {
                    *decoded += data.len();
                    reader.push(&data);
                }
                Ok(Step::Heavy) => {}
                Ok(_) => return,
                Err(_) => break,
            }
        }
        *self = Self::Unreadable;
        reader.push_unreadable(piece.len());
    }
}
