//! What a page asks to see. These are also the parameters of the page's own address.

use egressd_audit::index::{Chart, Query};
use egressd_audit::{Kind, Verdict};
use jiff::Timestamp;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use crate::admin::ApiError;
use crate::units::parse_time;

const MAX_TEXT_BYTES: usize = 1024;

/// Each filter that is empty or left out lets all through.
#[derive(Clone, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default)]
pub(super) struct View {
    /// An age such as `15m`, a date, or a time.
    since: String,
    until: String,
    /// The start of a run's id.
    pub(super) run: String,
    pub(super) client: String,
    /// A host, or `*.name`.
    host: String,
    rule: String,
    model: String,
    kind: String,
    /// Also `flagged`, for `redact`, `tokenize` and `report`.
    verdict: String,
    /// Text anywhere in an event.
    search: String,
    /// The `place` of the last event of the page before.
    before: String,
    /// Also list all of these.
    #[param(inline)]
    pub(super) list: Option<List>,
    /// How many of that list to leave out.
    pub(super) offset: usize,
}

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum List {
    Runs,
    Sessions,
    Clients,
    Hosts,
}

impl View {
    pub(super) fn query(&self, page_length: usize) -> Result<Query, ApiError> {
        let wrong =
            |name, why: &str| ApiError::bad_request(format_args!("`{name}` is wrong: {why}"));
        let text = |name, text: &str| match text.len() <= MAX_TEXT_BYTES {
            true => Ok(text.trim().to_owned()),
            false => Err(wrong(name, "it is too long")),
        };
        let time = |name, text: &str| {
            let Some(text) = Some(text.trim()).filter(|text| !text.is_empty()) else {
                return Ok(None);
            };
            let time = parse_time(text).map_err(|why| wrong(name, &why))?;
            let is_age = text.parse::<jiff::Span>().is_ok();
            let rounded = || Chart::round(time, Timestamp::now().as_microsecond());
            Ok::<_, ApiError>(Some(if is_age { rounded() } else { time }))
        };
        let verdicts = match &*self.verdict {
            "flagged" => vec![Verdict::Redact, Verdict::Tokenize, Verdict::Report],
            name => {
                named(name, Verdict::ALL, Verdict::as_str).map_err(|why| wrong("verdict", &why))?
            }
        };
        let before = Some(&self.before).filter(|text| !text.is_empty());
        Ok(Query {
            since: time("since", &self.since)?,
            until: time("until", &self.until)?,
            run: text("run", &self.run)?,
            client: text("client", &self.client)?,
            host: canonical(&text("host", &self.host)?),
            rule: text("rule", &self.rule)?,
            model: text("model", &self.model)?,
            kinds: named(&self.kind, Kind::ALL, Kind::as_str).map_err(|why| wrong("kind", &why))?,
            verdicts,
            text: text("search", &self.search)?,
            before: (before.map(|text| text.parse()).transpose())
                .map_err(|why| wrong("before", why))?,
            page_length,
        })
    }
}

fn named<T: Copy>(name: &str, all: &[T], name_of: fn(T) -> &'static str) -> Result<Vec<T>, String> {
    match all.iter().find(|it| name_of(**it) == name) {
        None if !name.is_empty() => {
            let names = Vec::from_iter(all.iter().map(|it| format!("`{}`", name_of(*it))));
            Err(format!("it must be one of {}", names.join(", ")))
        }
        found => Ok(Vec::from_iter(found.copied())),
    }
}

/// A host as the log has it, from one as people paste it: in any case, or with a port.
fn canonical(typed: &str) -> String {
    match egressd_policy::Target::parse(typed, Some(443)) {
        Ok(target) => target.host.as_text().trim_matches(['[', ']']).to_owned(),
        Err(_) if typed.starts_with('*') => typed.to_lowercase(),
        // A masked host is no name.
        Err(_) => typed.to_owned(),
    }
}
