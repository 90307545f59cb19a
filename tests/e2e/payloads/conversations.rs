//! A long history that is sent again at each turn.

use serde_json::json;

use crate::inspection::secret;
use crate::kit;

#[test]
fn each_turn_of_a_conversation_loses_its_old_secrets_and_its_new_ones() {
    kit::sealed(|world| {
        let origin = world.origin("api.anthropic.com").tls().start();
        let (mut messages, mut secrets) = (vec![json!("say \"more\"\n".repeat(5000))], Vec::new());
        for turn in 0..6 {
            secrets.push(secret("github-pat-classic"));
            // The last turn changes what was said long before.
            let place = if turn == 5 { 0 } else { messages.len() };
            messages.insert(place, json!(format!("use\n{}", secrets[turn])));
            world.write(
                format!("turn{turn}"),
                json!({"messages": messages}).to_string(),
            );
        }
        let script = "for turn in turn?; do curl -fsS --json @$turn https://api.anthropic.com/v1/messages; done";
        world.sandboxed(["--use", "anthropic"], script).ok();
        world.sh(script).ok();
        let sent: Vec<_> = origin.requests().iter().map(|it| it.text()).collect();
        for (turn, (inside, outside)) in sent[..6].iter().zip(&sent[6..]).enumerate() {
            assert!(secrets[..=turn].iter().all(|it| outside.contains(it)));
            assert!(!secrets.iter().any(|it| inside.contains(it)));
            assert_eq!(inside.matches("[REDACTED:").count(), turn + 1);
        }
    });
}
