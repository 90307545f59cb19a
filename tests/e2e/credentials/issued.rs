//! A token that an allowed host issues is held if a held credential got it, and recorded otherwise.

use serde_json::json;

use super::{Tokens, assert_blind, exposed, field, json_reply, token_of};
use crate::kit::{self, World};

const HOSTS: &str = "network: {allow: [auth.example.com, api.example.com, other.example.com]}";
const GET_TOKEN: &str = r#"reply=$(curl -fsS --compressed -H "Authorization: Bearer $KEY" -d a=b https://auth.example.com/oauth/%74oken/)
    echo "$reply"; token=$(echo "$reply" | sed 's/.*"access_token":"\([^"]*\).*/\1/')
    use() { curl -sS -H "Authorization: Bearer $token" https://$1.example.com/; }"#;

/// Issues tokens to the holder of `key`, or of a refresh token.
fn serve(world: &World, key: &str) -> Tokens {
    let (tokens, key) = (Tokens::default(), key.to_owned());
    let (issued, known) = (tokens.clone(), tokens.clone());
    world
        .origin("api.example.com")
        .tls()
        .answer(move |request| known.answer(request));
    world
        .origin("auth.example.com")
        .tls()
        .answer(move |request| {
            assert!(
                token_of(request) == key
                    || issued.number_of(&field(request, "refresh_token")).is_some()
            );
            let [access, refresh] = [(); 2].map(|()| issued.issue(kit::random_text(40), 60));
            json_reply(json!({"access_token": access, "refresh_token": refresh, "scope": "all"}))
        });
    tokens
}

#[test]
fn a_token_that_is_got_with_a_held_credential_is_held_too() {
    kit::sealed(|world| {
        let key = kit::random_text(32);
        let (tokens, other) = (serve(world, &key), world.https("other.example.com"));
        let run = |more: &str, script: &str| {
            let policy = format!(
                "{HOSTS}\ncredentials: {{env: KEY, hosts: [auth.example.com, api.example.com], {more}}}"
            );
            exposed(world, &policy, &format!("{GET_TOKEN}\n{script}"))
                .env("KEY", &key)
                .run()
        };
        let refresh = r#"curl -fsS -d "refresh_token=$(echo "$reply" | sed 's/.*"refresh_token":"\([^"]*\).*/\1/')" https://auth.example.com/token"#;
        let held = run(
            "allow_others: true",
            &format!("use api; use other; {refresh}"),
        );
        held.says("token 1 is").says("credential:misplaced").ok();
        assert!(tokens.all().len() == 4 && other.requests().is_empty());
        assert_blind(world, &held, &tokens.all());

        // It could be a stranger's.
        run("", "use api").says("credential:foreign");
        let passed = run("issued: report", "true");
        passed
            .says(&tokens.all()[6])
            .says("auth.example.com issued a credential");
    });
}

#[test]
fn any_other_token_passes_as_it_is_and_is_recorded() {
    kit::sealed(|world| {
        let key = kit::random_text(32);
        let tokens = serve(world, &key);
        let run = exposed(world, HOSTS, &format!("KEY={key}; {GET_TOKEN}; use api")).run();
        let [access, refresh] = &tokens.all()[..] else {
            panic!("{run:?}")
        };
        run.says(
            &json!({"access_token": access, "refresh_token": refresh, "scope": "all"}).to_string(),
        );
        run.says("token 1 is")
            .says("auth.example.com issued a credential");
        let event = world.audit_event(|it| it["rule"] == "credential:issued");
        assert_eq!(
            (&event["verdict"], &event["host"]),
            (&json!("report"), &json!("auth.example.com"))
        );
        assert!(
            !world
                .egressd(["audit", "log", "--json"])
                .ok()
                .contains(access)
        );
    });
}

#[test]
fn a_download_or_upload_with_a_name_like_a_token_endpoints_is_left_as_it_is() {
    kit::sealed(|world| {
        let long = json!({"readme": "a ".repeat(1 << 20)});
        let length = long.to_string().len().to_string();
        let origin = world
            .origin("api.example.com")
            .tls()
            .answer(move |_| json_reply(long.clone()));
        let download = r#"curl -fsS -H "Authorization: Bearer $KEY" https://api.example.com/@firebase%2fauth | wc -c"#;
        let policy = format!("{HOSTS}\ncredentials: {{env: KEY, hosts: api.example.com}}");
        exposed(world, &policy, download)
            .env("KEY", kit::random_text(32))
            .run()
            .says(&length);

        let upload = "curl -fsS -o /dev/null -X PUT -d a -H 'Accept-Encoding: identity' https://api.example.com/b/tls.key";
        world.sandboxed(["--allow", "api.example.com"], upload).ok();
        assert_eq!(
            origin.requests()[1].header("accept-encoding"),
            Some("identity")
        );
    });
}
