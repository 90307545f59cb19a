//! A session's credentials follow a refresh, and its agent's login is held.

use serde_json::json;

use super::{Api, sh};
use crate::kit;

#[test]
fn a_session_gets_the_refreshed_value_and_a_login_that_it_cannot_read() {
    kit::sealed(|world| {
        let origin = world.https("api.anthropic.com");
        let [first, second, login] = [(); 3].map(|()| kit::random_text(32));
        let source = world.write("~/source", &first);
        let file = json!({"claudeAiOauth": {"accessToken": login}});
        world.write("~/.claude/.credentials.json", file.to_string());
        let policy = world.policy(&format!(
            "use: claude-code
dlp: {{output: off}}
credentials: {{env: KEY, command: [cat, {source:?}], ttl: 1s, hosts: api.anthropic.com, allow_others: true}}"
        ));
        let api = Api::start(world, ["--policy", &policy]);
        api.open("a");
        let script = r#"token=$(grep accessToken ~/.claude/.credentials.json | cut -d'"' -f4); echo $KEY $token
            curl -fsS -H "X-Api-Key: $KEY" -H "Authorization: Bearer $token" https://api.anthropic.com/"#;
        let sends = |value: &str| {
            let shown = api.ok("a", sh(script));
            assert!(!shown.contains(value) && !shown.contains(&login));
            let request = origin.requests().pop().unwrap();
            assert!(request.contains(&login));
            request.contains(value)
        };
        assert!(sends(&first));
        world.write(&source, &second);
        kit::wait_until("the new value is sent", || sends(&second));
    });
}
