//! Agents refresh a login that they cannot read, and the same login then works without egressd.

use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use serde_json::{Value, json};

use super::{Agent, CLAUDE, CODEX, GEMINI, MODEL_HOSTS, path_with_agents, start_models_at};
use crate::credentials::{SHOW_ALL, assert_blind, field, json_reply};
use crate::inspection::secret;
use crate::kit::{self, Cmd, Host, Reply, World};

const CLAUDE_FILE: &str = "~/.claude/.credentials.json";

/// Each access token with its refresh token. Only the last pair is good.
#[derive(Clone)]
struct Issuer(Arc<Mutex<Vec<[String; 2]>>>);

impl Issuer {
    fn start(world: &World, host: &str, new_pair: fn() -> [String; 2]) -> Self {
        let issuer = Self(Arc::new(Mutex::new(vec![new_pair()])));
        let pairs = issuer.0.clone();
        world.origin(host).tls().answer(move |request| {
            let mut pairs = pairs.lock().unwrap();
            let [access, refresh] = pairs.last().unwrap();
            if request.target == "/tokeninfo" && request.contains(access) {
                return json_reply(json!({"expires_in": 3600, "scope": "all"}));
            } else if field(request, "refresh_token") != *refresh
                && field(request, "code") != "granted"
            {
                return json_reply(json!({"error": "invalid_grant"})).status(400);
            }
            // Google keeps its refresh tokens.
            let [access, next] = new_pair();
            let refresh = if request.host.contains("google") {
                refresh.clone()
            } else {
                next
            };
            pairs.push([access.clone(), refresh.clone()]);
            json_reply(json!({
                "access_token": access, "refresh_token": refresh, "id_token": jwt(3600),
                "expires_in": 3600, "token_type": "Bearer", "scope": "user:inference user:profile",
            }))
        });
        issuer
    }

    fn pairs(&self) -> Vec<[String; 2]> {
        self.0.lock().unwrap().clone()
    }

    /// What cannot be guessed of each token: of a JWT, its signature.
    fn secrets(&self) -> Vec<String> {
        let tokens = self.pairs().into_iter().flatten();
        tokens.map(|it| it[it.len() - 30..].into()).collect()
    }
}

fn jwt(seconds: i64) -> String {
    let claims = json!({
        "exp": jiff::Timestamp::now().as_second() + seconds,
        "email": "tester@example.com",
        "https://api.openai.com/auth": {"chatgpt_plan_type": "plus", "chatgpt_account_id": "account"},
    });
    let [header, claims] =
        [json!({"alg": "RS256"}), claims].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it.to_string()));
    format!("{header}.{claims}.{}", kit::random_text(60))
}

fn claude_pair() -> [String; 2] {
    ["anthropic-oauth-access", "anthropic-oauth-refresh"].map(secret)
}

/// Runs the agent with an expired login, and then outside. `bearers` gives the logins of the model's requests.
#[track_caller]
fn assert_refreshes_blind(
    world: &World,
    (agent, file): (&Agent, &str),
    issuer: &Issuer,
    bearers: impl Fn() -> Vec<String>,
) {
    let path = path_with_agents(world);
    let prepared = |command: Cmd| {
        command
            .env("PATH", &path)
            .env("NO_GCE_CHECK", "true")
            .timeout(kit::PATIENCE * 2)
    };
    let job = format!("{} job:chat:well", agent.unattended);
    // An agent may leave its output non-blocking, so it gets a pipe of its own.
    let script = format!("{SHOW_ALL}; {job} 2>&1 | cat; {SHOW_ALL}");
    let flags = ["--use", agent.preset, "--output", "off"];
    let run = prepared(world.sandboxed(flags, &script)).run();
    run.says("finished well").ok();
    assert_blind(world, &run, &issuer.secrets());
    let [_, [access, refresh]] = &issuer.pairs()[..] else {
        panic!("it refreshed {} times", issuer.pairs().len() - 1);
    };
    let saved = world.read(file);
    assert!(saved.contains(access) && saved.contains(refresh) && !saved.contains("egressd"));

    let inside = bearers().len();
    prepared(
        world
            .sh(&job)
            .env("NODE_EXTRA_CA_CERTS", kit::SYSTEM_BUNDLE),
    )
    .run()
    .says("finished well")
    .ok();
    let all = bearers();
    assert!(0 < inside && inside < all.len() && all.iter().all(|it| it.contains(access)));
}

/// The headers of each request to a scripted model.
fn model_requests(models: &kit::Process, path: &str) -> Vec<String> {
    let log = models.stdout();
    let requests = log
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let asked =
        requests.filter(|it| it["method"] == "POST" && it["path"].as_str().unwrap().contains(path));
    asked.map(|it| it["headers"].to_string()).collect()
}

#[test]
fn claude_code_refreshes_a_login_that_it_cannot_read() {
    kit::sealed(|world| {
        let models = start_models_at(world, &MODEL_HOSTS[..1]);
        let issuer = Issuer::start(world, "platform.claude.com", claude_pair);
        let [access, refresh] = &issuer.pairs()[0];
        let login = json!({"claudeAiOauth": {
            "accessToken": access, "refreshToken": refresh, "expiresAt": 1000,
            "scopes": ["user:inference", "user:profile"], "subscriptionType": "pro",
        }});
        world.write_with_mode(CLAUDE_FILE, login.to_string(), 0o600);
        let bearers = || model_requests(&models, "/v1/messages");
        assert_refreshes_blind(world, (&CLAUDE, CLAUDE_FILE), &issuer, bearers);
    });
}

#[test]
fn codex_refreshes_a_login_that_it_cannot_read() {
    kit::sealed(|world| {
        let models = start_models_at(world, &["chatgpt.com"]);
        let issuer = Issuer::start(world, "auth.openai.com", || {
            [jwt(864_000), kit::random_text(60)]
        });
        issuer.0.lock().unwrap()[0][0] = jwt(-60);
        let [access, refresh] = &issuer.pairs()[0];
        let tokens = json!({"id_token": jwt(-60), "access_token": access, "refresh_token": refresh, "account_id": "account"});
        let login = json!({"OPENAI_API_KEY": null, "tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"});
        world.write_with_mode("~/.codex/auth.json", login.to_string(), 0o600);
        world.sh("git init -q").ok();
        // The scripted model cannot read zstd.
        world.write(
            "~/.codex/config.toml",
            "features.enable_request_compression = false\n",
        );
        let bearers = || model_requests(&models, "/responses");
        assert_refreshes_blind(world, (&CODEX, "~/.codex/auth.json"), &issuer, bearers);
    });
}

#[test]
fn gemini_cli_refreshes_a_login_that_it_cannot_read() {
    kit::sealed(|world| {
        let api = world.origin("cloudcode-pa.googleapis.com").tls().answer(|request| {
            let said = json!({"content": {"role": "model", "parts": [{"text": "finished well"}]}, "finishReason": "STOP"});
            let reply = json!({"response": {"candidates": [said]}});
            match request.target.rsplit(':').next().unwrap() {
                "streamGenerateContent?alt=sse" => {
                    Reply::ok(format!("data: {reply}\n\n")).header("content-type", "text/event-stream")
                }
                "loadCodeAssist" => json_reply(json!({"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "p"})),
                _ => json_reply(json!({})),
            }
        });
        let issuer = Issuer::start(world, "oauth2.googleapis.com", || {
            [
                format!("ya29.{}", kit::random_text(80)),
                format!("1//0{}", kit::random_text(80)),
            ]
        });
        let [access, refresh] = &issuer.pairs()[0];
        let login = json!({"access_token": access, "refresh_token": refresh, "token_type": "Bearer", "expiry_date": 1000});
        let file = "~/.gemini/oauth_creds.json";
        world.write_with_mode(file, login.to_string(), 0o600);
        let settings = json!({"security": {"auth": {"selectedType": "oauth-personal"}}, "model": {"name": "gemini-2.5-pro"}});
        world.write("~/.gemini/settings.json", settings.to_string());
        let bearers =
            || Vec::from_iter(api.requests().iter().map(|it| format!("{:?}", it.headers)));
        assert_refreshes_blind(world, (&GEMINI, file), &issuer, bearers);
    });
}

/// `log_in FORM` asks for tokens, and `save` puts them in Claude Code's file by a rename.
const BY_HAND: &str = r#"set -e; cd ~/.claude; file=.credentials.json
    log_in() { curl -fsS -d "$1" https://platform.claude.com/v1/oauth/token > reply; }
    token() { sed "s/.*\"$1\":\"\([^\"]*\).*/\1/" reply; }
    save() { printf '{"claudeAiOauth":{"accessToken":"%s","refreshToken":"%s"},"note":"%s"}' \
        $(token access_token) $(token refresh_token) $(token access_token) > new; mv new $file; }"#;

#[test]
fn a_login_that_is_made_inside_is_stored_outside_and_a_logout_removes_it() {
    kit::sealed(|world| {
        let issuer = Issuer::start(world, "platform.claude.com", claude_pair);
        let flags = ["--use", "claude-code", "--output", "off"];
        let script = format!(
            "{BY_HAND}\nlog_in 'grant_type=authorization_code&code=granted'; save
            log_in refresh_token=$(token refresh_token); rm $file; save; {SHOW_ALL}"
        );
        let runs = [
            world.sandboxed(flags, &script),
            world.sandboxed_on(Host::Docker, flags, &script),
        ];
        for command in runs {
            let run = command.run();
            run.ok();
            assert_blind(world, &run, &issuer.secrets());
            let saved: Value = serde_json::from_str(&world.read(CLAUDE_FILE)).unwrap();
            let [access, refresh] = issuer.pairs().pop().unwrap();
            assert_eq!(
                saved["claudeAiOauth"],
                json!({"accessToken": access, "refreshToken": refresh})
            );
            assert_ne!(saved["note"], access);
            assert_eq!(world.sh(&format!("stat -c %a {CLAUDE_FILE}")).ok(), "600");

            let before = world.read(CLAUDE_FILE);
            let moving = world.sandboxed(flags, &format!("mv {CLAUDE_FILE} ~/.claude/backup"));
            moving.run().fails_with("not permitted");
            assert_eq!(world.read(CLAUDE_FILE), before);

            world.sandboxed(flags, &format!("rm {CLAUDE_FILE}")).ok();
            assert!(!world.path(CLAUDE_FILE).exists());
        }
    });
}

#[test]
fn a_login_that_is_a_symbolic_link_is_saved_where_it_leads() {
    kit::sealed(|world| {
        let issuer = Issuer::start(world, "platform.claude.com", claude_pair);
        let [access, refresh] = claude_pair();
        let login = json!({"claudeAiOauth": {"accessToken": access, "refreshToken": refresh}});
        let real = world.write("~/.claude/accounts/work.json", login.to_string());
        world
            .sh(&format!("ln -s {} {CLAUDE_FILE}", real.display()))
            .ok();
        let script =
            format!("{BY_HAND}\nlog_in 'grant_type=authorization_code&code=granted'; save");
        world.sandboxed(["--use", "claude-code"], &script).ok();
        assert!(world.read(real).contains(&issuer.pairs().pop().unwrap()[1]));
        assert!(world.path(CLAUDE_FILE).is_symlink());
    });
}

#[test]
fn no_other_name_leads_to_the_login_and_a_refresh_outside_is_followed() {
    kit::sealed(|world| {
        let (api, pairs) = (
            world.https("api.anthropic.com"),
            [claude_pair(), claude_pair()],
        );
        let login = |[access, refresh]: &[String; 2]| {
            json!({"claudeAiOauth": {"accessToken": access, "refreshToken": refresh}}).to_string()
        };
        world.write(CLAUDE_FILE, login(&pairs[0]));
        let script = format!(
            r#"cd ~/.claude; file=.credentials.json
            ln $file linked; ln -s $file soft; cat soft; cat 0<> $file; cp $file before
            mv $file moved; ln -sf /etc/passwd $file; mv moved $file
            echo ready; until [ -e ~/project/changed ]; do sleep 0.05; done; touch lock
            token=$(grep -o 'sk-ant-oat[^"]*' $file)
            curl -sS -H "Authorization: Bearer $token" https://api.anthropic.com/; {SHOW_ALL}"#
        );
        assert!(world.sh(SHOW_ALL).ok().contains(&pairs[0][0]));
        let run = world
            .sandboxed(["--use", "claude-code", "--output", "off"], &script)
            .spawn();
        run.wait_for_stdout("ready");
        assert!(world.read(CLAUDE_FILE).contains(&pairs[0][1]));
        std::fs::rename(
            world.write("~/.claude/next", login(&pairs[1])),
            world.path(CLAUDE_FILE),
        )
        .unwrap();
        world.write("changed", "");
        assert_blind(world, &run.wait(), pairs.as_flattened());
        assert!(api.only_request().contains(&pairs[1][0]));
        assert_eq!(world.read(CLAUDE_FILE), login(&pairs[1]));
    });
}
