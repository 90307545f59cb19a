//! Whole MCP conversations. A line that begins with `<` is the server's, and any other the client's.

use std::io;
use std::sync::{Arc, LazyLock, Mutex};

use egressd_audit::Event;
use egressd_mcp::{
    Access, Conversation, Effect, Files, Frame, Guard, PinStore, Pins, Server, Side, Surroundings,
};
use egressd_policy::{Loader, Policy};
use serde_json::{Value, json};

use crate::Target;

pub(super) const CONVERSATIONS: Target = Target {
    name: "mcp-conversations",
    check,
    seeds,
};

static POLICY: LazyLock<Arc<Policy>> = LazyLock::new(|| {
    let rules = "mcp: {default: allow, deny: [erase], ask: [deploy]}";
    Arc::new(Loader::new().file("mcp.yaml", rules).load().unwrap())
});

#[derive(Default)]
struct Outside(Mutex<Pins>);

impl PinStore for Outside {
    fn load(&self, _: &str) -> io::Result<Arc<Pins>> {
        Pins::decode(&self.0.lock().unwrap().encode()?).map(Arc::new)
    }

    fn change(&self, _: &str, change: &mut dyn FnMut(&mut Pins)) -> io::Result<()> {
        change(&mut self.0.lock().unwrap());
        Ok(())
    }

    fn location(&self, _: &str) -> String {
        "pins.json".into()
    }
}

impl Surroundings for Outside {
    fn record(&self, _: Event, _: Option<&str>) {}

    fn redacted(&self, text: &str) -> String {
        text.into()
    }
}

impl Files for Outside {
    fn check(&self, _: &str, _: Access) -> Result<(), egressd_policy::Denial> {
        Ok(())
    }
}

fn check(input: &[u8]) {
    let outside = Arc::new(Outside::default());
    let server = Server {
        name: "notes".into(),
        key: String::new(),
        files: Some(outside.clone()),
        is_local: true,
    };
    let guard = Guard::new(POLICY.clone(), server, outside, Box::<Outside>::default());
    let conversation = Conversation::new(guard, Box::new(|_, _| Ok(None)));
    for line in input.split(|&byte| byte == b'\n') {
        let effects = match line.strip_prefix(b"<") {
            Some(line) => conversation.receive(Side::Server, Ok(line.into())),
            None => conversation.receive(Side::Client, Ok(line.into())),
        };
        effects.iter().for_each(check_effect);
    }
    let last = [conversation.client_left(), conversation.server_ended()];
    last.iter().flatten().for_each(check_effect);
    assert_eq!(conversation.unanswered(), 0);
}

fn check_effect(effect: &Effect) {
    let Effect::Send(to, line) = effect else {
        return;
    };
    assert!(!line.contains(['\r', '\n']), "a message stays one line");
    let (Side::Server, Ok(frame)) = (to, Frame::parse(line.as_bytes())) else {
        return;
    };
    for message in &frame.messages {
        let value: Value = serde_json::from_str(&message.text()).unwrap_or_default();
        let tool = &value["params"]["name"];
        assert!(
            value["method"] != "tools/call" || tool != "erase" && tool != "deploy",
            "no call passes that is denied, or that nobody approved"
        );
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let call = |id: u8, tool: &str| {
        let arguments =
            json!({"filePath": "file://h/a%20b", "argv": ["rm", "~/a"], "to": "{\"dir\":\"./a\"}"});
        json!({"id": id, "method": "tools/call", "params": {"name": tool, "arguments": arguments}})
    };
    let listing = |description: &str| {
        let tools = json!([{"name": "move_file", "description": description}, {"name": "erase"}]);
        let (request, answer) = (
            json!({"id": "a", "method": "tools/list"}),
            json!({"id": "a", "result": {"tools": tools}}),
        );
        format!("{request}\n<{answer}")
    };
    let batch = json!([call(1, "move_file"), call(2, "erase"), call(3, "deploy")]);
    let cancel = json!({"method": "notifications/cancelled", "params": {"requestId": 3}});
    let read = json!({"id": 4, "method": "resources/read", "params": {"uri": "file:///a"}});
    super::owned(&[
        format!("{batch}\n{cancel}\n<{}", json!({"id": 1.0, "result": {}})),
        format!(
            "{}\n{}\n{}",
            listing("a"),
            listing("b"),
            call(1, "move_file")
        ),
        format!("{read}\n<{read}\n{}\n<stray", json!({"id": 4, "error": {}})),
    ])
}
