//! JSON-RPC messages. One that two parsers might read differently is refused, never repaired.

use std::borrow::Cow;

use egressd_policy::fold_name;

use crate::json::{Fault, Json};
use crate::{Refusal, Skimmer, limits};

const ENVELOPE: &[&str] = &["jsonrpc", "id", "method", "params", "result", "error"];
/// The keys of `params` and `result` by which a message is judged.
const JUDGED: &[&str] = &["name", "arguments", "uri", "tools", "requestId"];

/// What one line, body or event holds.
pub struct Frame<'t> {
    pub messages: Vec<Message<'t>>,
    pub is_batch: bool,
}

pub struct Message<'t> {
    pub(crate) json: Json<'t>,
    /// In the one spelling that stands for all which a lenient server takes for it.
    method: Option<String>,
    id: Option<Id>,
}

/// The id of a request, of any type.
#[derive(Clone, Debug)]
pub struct Id {
    raw: String,
    /// The official clients take `7`, `7.0` and `"7"` for one id.
    pub(crate) key: String,
}

/// A frame that cannot be judged, and what could be made out of it.
#[derive(Clone, Debug)]
pub struct Unreadable {
    pub refusal: Refusal,
    pub id: Option<Id>,
    /// It seems to answer a request, and so must not be answered itself.
    pub is_response: bool,
}

impl<'t> Frame<'t> {
    pub fn parse(bytes: &'t [u8]) -> Result<Self, Unreadable> {
        Self::read(bytes).map_err(|fault| {
            let mut skimmer = Skimmer::default();
            skimmer.push(bytes);
            skimmer.unreadable(fault.into())
        })
    }

    fn read(bytes: &'t [u8]) -> Result<Self, Fault> {
        let text = str::from_utf8(bytes).map_err(|_| Fault::Syntax("is not UTF-8"))?;
        let json = Json::parse(text.strip_prefix('\u{FEFF}').unwrap_or(text))?;
        let (members, is_batch) = match json.into_items() {
            Ok(items) if items.is_empty() => return Err("is an empty batch".into()),
            Ok(items) if items.len() > limits::BATCH => return Err("is too long a batch".into()),
            Ok(items) => (items, true),
            Err(single) => (vec![single], false),
        };
        let messages = members.into_iter().map(Message::new);
        Ok(Self {
            messages: messages.collect::<Result<_, _>>()?,
            is_batch,
        })
    }

    /// Some messages, framed as these were.
    pub fn join(&self, texts: &[impl std::borrow::Borrow<str>]) -> String {
        match self.is_batch {
            true => format!("[{}]", texts.join(",")),
            false => texts.concat(),
        }
    }
}

impl<'t> Message<'t> {
    fn new(json: Json<'t>) -> Result<Self, &'static str> {
        let payloads = ["params", "result"].map(|key| json.get(key));
        if json.has_lookalike(ENVELOPE)
            || payloads.iter().flatten().any(|it| it.has_lookalike(JUDGED))
        {
            return Err("has a key that differs from one of the protocol's only in spelling");
        }
        let is_answer = json.get("result").or(json.get("error")).is_some();
        let method = match json.get("method").map(Json::string) {
            Some(Some(method)) if !is_answer && method.len() <= limits::NAME_BYTES => {
                Some(fold_name(&method))
            }
            None if is_answer => None,
            _ => return Err("is neither a request, a notification nor a response"),
        };
        let id = json
            .get("id")
            .map(|id| Id::of(id).ok_or("has too long an id"));
        Ok(Self {
            id: id.transpose()?,
            method,
            json,
        })
    }

    /// In lower case. A response has none.
    pub fn method(&self) -> Option<&str> {
        self.method.as_deref()
    }

    pub fn id(&self) -> Option<&Id> {
        self.id.as_ref()
    }

    /// The id under which it wants an answer.
    pub fn request_id(&self) -> Option<&Id> {
        self.id().filter(|_| self.method.is_some())
    }

    /// The name of the tool or prompt, or the URI of the resource, that a request is about.
    pub fn subject(&self) -> Option<Cow<'t, str>> {
        let is_resource = self.method()?.starts_with("resources/");
        self.param(if is_resource { "uri" } else { "name" })?
            .string()
    }

    /// As it came, but on one line.
    pub fn text(&self) -> Cow<'t, str> {
        on_one_line(self.json.raw)
    }

    pub(crate) fn param(&self, key: &str) -> Option<&Json<'t>> {
        self.json.get("params")?.get(key)
    }

    pub(crate) fn is_call(&self) -> bool {
        self.method() == Some("tools/call")
    }
}

/// Between the tokens of valid JSON, a line break means nothing. To Python's standard input, a
/// lone CR would start another message.
pub(crate) fn on_one_line(json: &str) -> Cow<'_, str> {
    match memchr::memchr2(b'\r', b'\n', json.as_bytes()) {
        Some(_) => json.replace(['\r', '\n'], " ").into(),
        None => json.into(),
    }
}

impl Id {
    pub(crate) fn of(json: &Json) -> Option<Self> {
        if json.raw.len() > limits::NAME_BYTES {
            return None;
        }
        let text = json.string().unwrap_or_else(|| {
            // An object may come back with its keys in another order.
            let value = serde_json::from_str::<serde_json::Value>(json.raw);
            value.map_or(json.raw.into(), |value| value.to_string().into())
        });
        let number = text.parse::<f64>().ok().filter(|number| number.is_finite());
        Some(Self {
            raw: on_one_line(json.raw).into_owned(),
            key: number.map_or_else(|| text.into_owned(), |number| number.to_string()),
        })
    }

    /// As JSON.
    pub fn as_str(&self) -> &str {
        &self.raw
    }

    pub(crate) fn is_null(&self) -> bool {
        self.raw == "null"
    }
}

impl PartialEq for Id {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}
