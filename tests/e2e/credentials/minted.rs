//! Tokens that egressd mints, used by real clients for longer than one token lasts.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{Tokens, assert_blind, exposed, field, json_reply, rsa_key, token_of, verified_claims};
use crate::inspection::secret;
use crate::kit::{self, Reply, World};

const LIFETIME: u64 = 5;

/// Repeats `command`, which must never fail, until it has used a third token.
fn until_third_token(command: &str) -> String {
    format!(
        "while said=$({command}) || exit; echo \"$said\"; ! echo \"$said\" | grep -q 'token [3-9]'; do sleep 0.1; done"
    )
}

const CALL: &str = r#"curl -fisS -H "Authorization: Bearer $TOKEN" https://api.example.com/"#;

fn serve_api(world: &World, host: &str) -> Tokens {
    let tokens = Tokens::default();
    let known = tokens.clone();
    world
        .origin(host)
        .tls()
        .answer(move |request| known.answer(request));
    tokens
}

fn refusal() -> Reply {
    json_reply(json!({"error": "invalid_grant"})).status(400)
}

#[test]
fn client_credentials_are_exchanged_and_the_clients_secret_stays_outside() {
    kit::sealed(|world| {
        let (tokens, client_secret) = (serve_api(world, "api.example.com"), kit::random_text(30));
        let (issued, expected) = (tokens.clone(), client_secret.clone());
        world
            .origin("auth.example.com")
            .tls()
            .answer(move |request| {
                let asked = ["grant_type", "scope"].map(|name| field(request, name));
                if token_of(request) != expected || asked != ["client_credentials", "read write"] {
                    return refusal();
                }
                let token = issued.issue(kit::random_text(40), LIFETIME);
                json_reply(json!({"access_token": token, "expires_in": LIFETIME}))
            });
        let policy = "network: {allow: api.example.com}
credentials:
  - env: TOKEN
    hosts: api.example.com
    oauth2: {token_url: 'https://auth.example.com/token', client_id: app, client_secret: {env: APP_WORD}, scopes: [read, write]}";
        let run = |word: &str| {
            exposed(world, policy, &until_third_token(CALL))
                .env("APP_WORD", word)
                .run()
        };
        let good = run(&client_secret);
        good.says("token 3 is").ok();
        assert_blind(world, &good, &[tokens.all(), vec![client_secret]].concat());
        run("another")
            .exits(125)
            .says("auth.example.com:443 answered 400 Bad Request (invalid_grant)");
    });
}

#[test]
fn a_refresh_token_that_is_good_once_is_saved_for_the_next_run() {
    kit::sealed(|world| {
        let tokens = serve_api(world, "api.example.com");
        let chain = Arc::new(Mutex::new(vec![kit::random_text(60)]));
        world.write("~/refresh", &chain.lock().unwrap()[0]);
        let (issued, known) = (tokens.clone(), chain.clone());
        world.origin("auth.example.com").tls().answer(move |request| {
            let (mut chain, next) = (known.lock().unwrap(), kit::random_text(40));
            if chain.last() != Some(&field(request, "refresh_token")) || field(request, "client_id") != "app" {
                return refusal();
            }
            chain.push(next.clone());
            // A run that ended during a refresh would lose the next token, as any client would.
            let seconds = if chain.len() < 4 { LIFETIME } else { 3600 };
            let token = issued.issue(kit::random_text(40), seconds);
            json_reply(json!({"access_token": token, "expires_in": seconds.to_string(), "refresh_token": next}))
        });
        let policy = "network: {allow: api.example.com}
credentials:
  - env: TOKEN
    hosts: api.example.com
    oauth2: {token_url: 'https://auth.example.com/token', client_id: app, refresh_token: {file: ~/refresh}}";
        for script in [&until_third_token(CALL), CALL] {
            let run = exposed(world, policy, script).run();
            run.ok();
            assert_blind(
                world,
                &run,
                &[tokens.all(), chain.lock().unwrap().clone()].concat(),
            );
        }
        assert_eq!(tokens.all().len(), 4);
    });
}

#[test]
fn google_auth_finds_default_credentials_and_never_the_key() {
    kit::sealed(|world| {
        let (tokens, key) = (
            serve_api(world, "storage.googleapis.com"),
            rsa_key(world, ""),
        );
        let (issued, account) = (tokens.clone(), "bot@shop.iam.gserviceaccount.com");
        world
            .origin("oauth2.googleapis.com")
            .tls()
            .answer(move |request| {
                let claims = verified_claims(&field(request, "assertion")).unwrap_or_default();
                let stated =
                    ["iss", "aud", "scope"].map(|name| claims[name].as_str().unwrap_or_default());
                if stated != [account, "https://oauth2.googleapis.com/token", "storage"] {
                    return refusal();
                }
                let token = issued.issue(secret("gcp-oauth-access"), LIFETIME);
                json_reply(json!({"access_token": token, "expires_in": LIFETIME}))
            });
        let file = json!({"type": "service_account", "client_email": account, "private_key": key, "project_id": "shop"});
        world.write("~/key.json", file.to_string());
        let policy = "network: {allow: ['*.googleapis.com']}
credentials: {env: TOKEN, hosts: ['*.googleapis.com'], gcp: {file: key.json, scopes: storage}}";
        world.write(
            "job.py",
            "import time, google.auth, google.auth.transport.requests as transport
credentials, project = google.auth.default()
session, numbers = transport.AuthorizedSession(credentials, max_refresh_attempts=0), set()
while len(numbers) < 2:
    reply = session.get('https://storage.googleapis.com/b')
    reply.raise_for_status()
    print('in', project, credentials.token, reply.headers, reply.text)
    numbers.add(reply.text.split()[1])
    time.sleep(0.1)",
        );
        let run = exposed(world, policy, &format!("{} job.py", world.python())).run();
        run.says("in shop ya29.").ok();
        let key_line = key.lines().nth(2).unwrap().to_owned();
        assert_blind(world, &run, &[tokens.all(), vec![key_line]].concat());
    });
}

#[test]
fn gh_and_git_use_an_apps_narrowed_token_and_not_the_users() {
    kit::sealed(|world| {
        let (tokens, key) = (Tokens::default(), rsa_key(world, "-traditional"));
        let (issued, for_git) = (tokens.clone(), tokens.clone());
        world.origin("api.github.com").tls().answer(move |request| {
            let is_app = || verified_claims(&token_of(request)).is_some_and(|it| it["iss"] == "42");
            let narrowing = json!({"repositories": ["shop"], "permissions": {"contents": "write"}});
            match &*request.target {
                "/repos/acme/shop/installation" if is_app() => json_reply(json!({"id": 7})),
                "/app/installations/7/access_tokens"
                    if is_app()
                        && serde_json::from_slice::<Value>(&request.body).unwrap() == narrowing =>
                {
                    let end =
                        jiff::Timestamp::now() + jiff::SignedDuration::from_secs(LIFETIME as i64);
                    let token = issued.issue(secret("github-app-installation"), LIFETIME);
                    json_reply(json!({"token": token, "expires_at": end.to_string()})).status(201)
                }
                _ => issued.answer(request),
            }
        });
        world.git_remote();
        world.origin("github.com").tls().answer(move |request| {
            match for_git.number_of(&token_of(request)) {
                Some(_) => kit::http_backend(request),
                None => Reply::ok("")
                    .status(401)
                    .header("www-authenticate", "Basic realm=\"a\""),
            }
        });
        world.write("~/app.pem", &key);
        let policy = "use: github
credentials:
  - env: GITHUB_TOKEN
    hosts: [github.com, api.github.com]
    github_app: {app_id: 42, key_file: app.pem, repositories: acme/shop, permissions: {contents: write}}";
        let script = format!(
            "git clone -q https://github.com/project.git .\n{}
            git commit -q --allow-empty -m pushed; git push -q origin main",
            until_third_token("gh api -i user")
        );
        let own = secret("github-oauth");
        let run = exposed(world, policy, &script).env("GH_TOKEN", &own).run();
        run.says("GITHUB_TOKEN=ghs_").ok();
        assert_eq!(world.in_git_remote("log -1 --format=%s"), "pushed");
        let key_line = key.lines().nth(2).unwrap().to_owned();
        assert_blind(world, &run, &[tokens.all(), vec![key_line, own]].concat());
    });
}
