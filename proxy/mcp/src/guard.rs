//! The rules for one server, whatever the transport: what a client may ask of it.

use std::sync::Arc;

use egressd_approval::{Answer, Question, Topic};
use egressd_audit::Event;
use egressd_policy::{Action, Decision, Policy};
use serde_json::Value;

use crate::arguments::{self, Leaf};
use crate::json::Json;
use crate::pins::differences;
use crate::{Access, Files, Message, PinStore, Refusal, limits, paths};

/// What a guard needs of the process around it.
pub trait Surroundings: Send + Sync {
    /// `remedy` says what would lift a denial.
    fn record(&self, event: Event, remedy: Option<&str>);

    /// `text` with its secrets masked.
    fn redacted(&self, text: &str) -> String;
}

pub struct Server {
    /// What rules call it. Never what it calls itself.
    pub name: String,
    /// Its pins are kept under this.
    pub key: String,
    pub files: Option<Arc<dyn Files>>,
    /// Whether the paths that it is given are those of this machine.
    pub is_local: bool,
}

/// Its methods may block, on the pins and the file rules.
pub struct Guard {
    pub(crate) policy: Arc<Policy>,
    pub(crate) server: Server,
    pub(crate) pins: Arc<dyn PinStore>,
    pub(crate) surroundings: Box<dyn Surroundings>,
}

#[must_use]
pub enum Ruling<'p> {
    /// Record it with [`Guard::passed`] when it is sent on.
    Pass(Decision<'p>),
    /// It has been recorded.
    Refuse(Refusal),
    /// Ask, bring the answer to [`Guard::settle`], and judge the message again.
    Hold(Box<Hold>),
}

pub struct Hold {
    pub question: Question,
    /// The tool and its new definition, if those are what is asked about.
    change: Option<(String, Value)>,
}

impl Hold {
    pub(crate) fn is_for_change(&self) -> bool {
        self.change.is_some()
    }
}

/// What a person has allowed of one call so far.
#[derive(Default)]
pub struct Approvals {
    /// Why the call may go on although a rule asks about it.
    call: Option<String>,
}

impl Guard {
    pub fn new(
        policy: Arc<Policy>,
        server: Server,
        pins: Arc<dyn PinStore>,
        surroundings: Box<dyn Surroundings>,
    ) -> Self {
        Self {
            policy,
            server,
            pins,
            surroundings,
        }
    }

    /// Judges a message from the client.
    pub fn judge(&self, message: &Message, approvals: &Approvals) -> Ruling<'_> {
        let ruling = match message.method() {
            Some("tools/call") => self.judge_call(message, approvals),
            Some("resources/read" | "resources/subscribe") => self.judge_resource(message),
            _ => Ok(unruled()),
        };
        ruling.unwrap_or_else(|refusal| Ruling::Refuse(self.refuse(Some(message), refusal)))
    }

    fn judge_call(&self, call: &Message, approvals: &Approvals) -> Result<Ruling<'_>, Refusal> {
        if call.id().is_none() {
            return Err(Refusal::unreadable("calls a tool, but has no id"));
        }
        let tool = call.subject().filter(|name| is_name(name));
        let tool = tool.ok_or_else(|| Refusal::unreadable("names no tool"))?;
        let given = call.param("arguments").filter(|json| json.raw != "null");
        if given.is_some_and(|json| !json.is_object()) {
            return Err(Refusal::unreadable("has arguments that are not an object"));
        }
        let leaves = given.map(arguments::leaves).unwrap_or_default();
        let values: Vec<_> = leaves.iter().map(|leaf| leaf.argument.clone()).collect();
        let decision = self.policy.mcp().decide(&self.server.name, &tool, &values);
        if decision.action == Action::Deny {
            return Err(decision.into());
        }
        self.check_paths(&tool, &leaves)?;
        if let Some(hold) = self.hold_if_changed(&tool)? {
            return Ok(Ruling::Hold(hold.into()));
        }
        Ok(match (decision.action, &approvals.call) {
            (Action::Ask, None) => Ruling::Hold(self.hold(&tool, given, &decision.rule).into()),
            (Action::Ask, Some(reason)) => {
                Ruling::Pass(decision.answered(Action::Allow, reason.clone()))
            }
            _ => Ruling::Pass(decision),
        })
    }

    fn judge_resource(&self, request: &Message) -> Result<Ruling<'_>, Refusal> {
        let uri = request.subject();
        let uri = uri.ok_or_else(|| Refusal::unreadable("names no resource"))?;
        match paths::of_file_uri(&uri) {
            Some(path) => self.check_path(&path, Access::Read)?,
            None if uri.starts_with(['/', '~']) => self.check_path(&uri, Access::Mention)?,
            None => {}
        }
        Ok(unruled())
    }

    fn check_paths(&self, tool: &str, leaves: &[Leaf]) -> Result<(), Refusal> {
        if self.server.files.is_none() {
            return Ok(());
        }
        let paths = paths::in_call(tool, leaves);
        if paths.len() > limits::PATHS {
            return Err(Refusal::unreadable("names too many files"));
        }
        (paths.iter()).try_for_each(|(path, access)| self.check_path(path, *access))
    }

    fn check_path(&self, path: &str, access: Access) -> Result<(), Refusal> {
        let Server {
            files, is_local, ..
        } = &self.server;
        let access = if *is_local { access } else { Access::Mention };
        let checked = files.iter().try_for_each(|files| files.check(path, access));
        checked.map_err(|mut denial| {
            denial.reason = self.shown(&denial.reason).into();
            denial.into()
        })
    }

    fn hold(&self, tool: &str, arguments: Option<&Json>, rule: &str) -> Hold {
        let server = &self.server.name;
        let call = format!(
            "{server}/{tool} {}",
            arguments.map_or("{}", |json| json.raw)
        );
        let question = Question::new(Topic::Tool, &self.shown(&call), rule);
        let covered = self.policy.mcp().extent_of_answer(server, tool, rule);
        let question = question.exactly(call.as_bytes());
        Hold {
            question: match self.shown(&covered) == covered {
                true => question.covering(&covered),
                false => question,
            },
            change: None,
        }
    }

    fn hold_if_changed(&self, tool: &str) -> Result<Option<Hold>, Refusal> {
        let key = &self.server.key;
        let pins = self.pins.load(key).map_err(|why| self.no_pins(&why))?;
        let pin = pins.get(tool);
        let Some((old, new)) = pin.and_then(|pin| Some((&pin.approved, pin.offered.as_ref()?)))
        else {
            return Ok(None);
        };
        let location = self.pins.location(key);
        match self.policy.mcp().on_change() {
            Action::Allow => return Ok(None),
            Action::Ask => {}
            Action::Deny => {
                let reason = "the server has changed this tool's definition";
                let remedy = format!("read the change in {location}, and delete that file");
                return Err(Refusal::new("mcp:changed", reason).remedy(Some(remedy)));
            }
        }
        let news: Vec<_> = differences(old, new)
            .map(|field| format!("{field} is now {}", new[field]))
            .collect();
        let (name, news) = (&self.server.name, news.join("; "));
        let target = format!("{name}/{tool} has changed (old and new are in {location}): {news}");
        let question = Question::new(Topic::Tool, &self.shown(&target), "mcp:changed");
        Ok(Some(Hold {
            question: question.exactly(target.as_bytes()),
            change: Some((tool.to_owned(), new.clone())),
        }))
    }

    /// Takes in a person's answer about `message`. A refusal has been recorded.
    pub fn settle(
        &self,
        message: &Message,
        hold: &Hold,
        answer: &Answer,
        approvals: &mut Approvals,
    ) -> Result<(), Refusal> {
        let refuse = |reason: String| Err(Refusal::new(&hold.question.rule, reason));
        let settled = match (&hold.change, answer.is_allowed) {
            (None, true) => {
                approvals.call = Some(answer.reason.clone());
                Ok(())
            }
            (Some((tool, new)), true) => (self.pins)
                .change(&self.server.key, &mut |pins| pins.approve(tool, new))
                .map_err(|why| self.no_pins(&why)),
            (None, false) => refuse(answer.reason.clone()),
            (Some(_), false) => refuse(format!(
                "the server has changed this tool's definition; {}",
                answer.reason
            )),
        };
        settled.map_err(|refusal| self.refuse(Some(message), refusal))
    }

    pub(crate) fn no_pins(&self, why: &std::io::Error) -> Refusal {
        let reason = format!("the pinned definitions of the server's tools cannot be used: {why}");
        let location = self.pins.location(&self.server.key);
        Refusal::new("mcp:pins", reason).remedy(Some(format!("mend or delete {location}")))
    }
}

fn unruled() -> Ruling<'static> {
    Ruling::Pass(Decision::new(Action::Allow, "", "no rule restricts it"))
}

pub(crate) fn is_name(name: &str) -> bool {
    (1..=limits::NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control)
}
