//! The guard, through its public interface.
#![cfg(test)]

mod calls;
mod framing;
mod listing;
mod routing;

use std::io;
use std::sync::Arc;

use egressd_approval::{Answer, ApprovalQueue, Question, Reply, Scope, Settings};
use egressd_audit::{Event, Log};
use egressd_mcp::{
    Access, Conversation, Effect, Files, Guard, PinStore, Pins, Server, Side, Surroundings, Ticket,
};
use egressd_policy::Loader;
use parking_lot::Mutex;
use serde_json::{Value, json};

#[derive(Clone, Default)]
struct Outside {
    pins: Arc<Mutex<Pins>>,
    /// `verdict target rule`
    events: Arc<Mutex<Vec<String>>>,
    paths: Arc<Mutex<Vec<(String, Access)>>>,
}

impl PinStore for Outside {
    fn load(&self, _: &str) -> io::Result<Arc<Pins>> {
        Ok(Arc::new(self.pins.lock().clone()))
    }

    fn change(&self, _: &str, change: &mut dyn FnMut(&mut Pins)) -> io::Result<()> {
        change(&mut self.pins.lock());
        Ok(())
    }

    fn location(&self, _: &str) -> String {
        "pins.json".into()
    }
}

impl Surroundings for Outside {
    fn record(&self, event: Event, _: Option<&str>) {
        let line = format!("{} {} {}", event.verdict, event.target, event.rule);
        self.events.lock().push(line);
    }

    fn redacted(&self, text: &str) -> String {
        text.into()
    }
}

impl Files for Outside {
    fn check(&self, path: &str, access: Access) -> Result<(), egressd_policy::Denial> {
        self.paths.lock().push((path.into(), access));
        Ok(())
    }
}

struct Talk {
    conversation: Conversation,
    outside: Outside,
}

/// What one step came to.
#[derive(Debug, Default)]
struct Seen {
    server: Vec<String>,
    client: Vec<String>,
    questions: Vec<(Ticket, Box<Question>)>,
}

impl Seen {
    fn of(effects: Vec<Effect>) -> Self {
        let mut seen = Self::default();
        for effect in effects {
            match effect {
                Effect::Send(Side::Server, line) => seen.server.push(line),
                Effect::Send(Side::Client, line) => seen.client.push(line),
                Effect::Ask(ticket, question) => seen.questions.push((ticket, question)),
                Effect::Stray(_) => {}
            }
        }
        seen
    }

    /// The one thing that happened, which is a line to the client.
    #[track_caller]
    fn reply(&self) -> Value {
        let counts = (self.client.len(), self.server.len(), self.questions.len());
        assert_eq!(counts, (1, 0, 0), "{self:?}");
        serde_json::from_str(&self.client[0]).unwrap()
    }
}

impl Talk {
    fn new(section: &str) -> Self {
        let policy = Loader::new().file("policy.yaml", format!("mcp: {section}"));
        let outside = Outside::default();
        let server = Server {
            name: "notes".into(),
            key: String::new(),
            files: Some(Arc::new(outside.clone())),
            is_local: true,
        };
        let (policy, pins) = (Arc::new(policy.load().unwrap()), Arc::new(outside.clone()));
        let guard = Guard::new(policy, server, pins, Box::new(outside.clone()));
        Self {
            conversation: Conversation::new(guard, Box::new(|_, _| Ok(None))),
            outside,
        }
    }

    fn client(&self, line: impl ToString) -> Seen {
        Seen::of((self.conversation).receive(Side::Client, Ok(line.to_string().into())))
    }

    fn server(&self, line: impl ToString) -> Seen {
        Seen::of((self.conversation).receive(Side::Server, Ok(line.to_string().into())))
    }

    fn answer(&self, mut held: Seen, is_allowed: bool) -> Seen {
        let (ticket, question) = held.questions.remove(0);
        Seen::of((self.conversation).answered(ticket, &answer_to(*question, is_allowed)))
    }
}

fn answer_to(question: Question, is_allowed: bool) -> Answer {
    let state = tempfile::tempdir().unwrap();
    let log = Log::open(state.path(), Default::default()).unwrap();
    let queue = ApprovalQueue::new(log.recorder().clone(), Settings::default());
    let (sender, answers) = std::sync::mpsc::channel();
    queue.ask_then(question, move |answer| drop(sender.send(answer)));
    let reply = Reply::new(is_allowed, Scope::Once, "a test");
    queue.answer(&queue.waiting()[0].id, &reply).unwrap();
    answers.recv().unwrap()
}

fn call(id: impl Into<Value>, tool: &str, arguments: Value) -> Value {
    let params = json!({"name": tool, "arguments": arguments});
    json!({"jsonrpc": "2.0", "id": id.into(), "method": "tools/call", "params": params})
}

fn result(id: impl Into<Value>, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "result": result})
}
