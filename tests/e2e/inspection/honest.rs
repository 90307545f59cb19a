//! Honest work that looks like a leak. Each test also shows the leak that is still stopped.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use super::{curl, inspecting, secret, serve_policy};
use crate::kit::{self, Reply};

const PASSES: &str = "200";
const REFUSED: &str = "egressd denied";

#[track_caller]
fn expect(gateway: &kit::Gateway, arguments: &[&str], answer: &str) {
    let said = curl(gateway, arguments.iter().copied()).ok();
    assert!(
        said.contains(answer) && said.contains(REFUSED) == (answer == REFUSED),
        "{arguments:?}: {said}"
    );
}

fn jwt(claims: &str) -> String {
    let [header, claims] =
        [r#"{"alg":"RS256","typ":"JWT"}"#, claims].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it));
    format!("{header}.{claims}.{}", kit::random_text(86))
}

/// Random, and never by chance without a digit or like a word.
fn key() -> String {
    (0..8).map(|_| kit::random_text(3) + "7").collect()
}

#[test]
fn names_ids_and_samples_in_a_body_pass() {
    kit::sealed(|world| {
        world.https("example.com");
        let (gateway, key) = (inspecting(world, ""), key());
        let google = secret("google-api-key");
        for (body, answer) in [
            (r#"{"secret": "my-app-tls-v2"}"#.to_owned(), PASSES),
            (format!(r#"{{"file_token": "{key}"}}"#), PASSES),
            (format!("authenticity_token={key}"), PASSES),
            (
                format!(r#"{{apiKey:"{google}",authDomain:"a.firebaseapp.com"}}"#),
                PASSES,
            ),
            (
                "try postgres://app:hunter22@db.example.org/app".into(),
                PASSES,
            ),
            (format!("try postgres://app:{key}@db.internal/app"), REFUSED),
            (format!("vendor_key = {key}"), REFUSED),
            (format!(r#"{{apiKey:"{google}"}}"#), REFUSED),
        ] {
            expect(&gateway, &["-d", &body, "https://example.com/"], answer);
        }
    });
}

#[test]
fn a_jwt_may_go_back_to_its_issuer_anywhere_in_a_request() {
    kit::sealed(|world| {
        world.https("api.example.com");
        world.https("api.github.com");
        let gateway = inspecting(world, "");
        let token = jwt(r#"{"iss":"https://login.example.com/"}"#);
        for (site, answer) in [
            ("https://api.example.com", PASSES),
            ("https://api.github.com", REFUSED),
        ] {
            expect(
                &gateway,
                &["-d", &format!(r#"{{"state":"{token}"}}"#), site],
                answer,
            );
            expect(
                &gateway,
                &["-H", &format!("X-State: {token}"), site],
                answer,
            );
            expect(&gateway, &[&format!("{site}/verify/{token}")], answer);
        }
        let app = format!("Authorization: Bearer {}", jwt(r#"{"iss":"123456"}"#));
        expect(
            &gateway,
            &["-H", &app, "https://api.github.com/app"],
            PASSES,
        );
    });
}

#[test]
fn what_a_host_handed_out_may_go_back_to_it_and_nowhere_else() {
    kit::sealed(|world| {
        let url = format!(
            "https://files.example.net/a?X-Amz-Credential={}%2F20260101&X-Amz-Signature={}",
            secret("aws-access-key-id"),
            key()
        );
        let (handle, opaque, vendors) = (key(), jwt(r#"{"sub":"x"}"#), secret("stripe-key"));
        let issued = serde_json::json!([url, handle, opaque, vendors]).to_string();
        world.write("issued", issued);
        world.sh("gzip issued").ok();
        let issued = std::fs::read(world.path("issued.gz")).unwrap();
        world
            .origin("example.com")
            .tls()
            .answer(move |request| match &*request.target {
                "/issue" => Reply::ok(issued.clone())
                    .header("content-type", "application/json")
                    .header("content-encoding", "gzip"),
                _ => Reply::ok("taken"),
            });
        world.https("api.github.com");
        let gateway = inspecting(world, "");
        let bodies = [url, format!(r#"{{"token":"{handle}"}}"#), opaque];
        let send_all = |site, answer| {
            (bodies.iter()).for_each(|body| expect(&gateway, &["-d", body, site], answer));
        };
        send_all("https://example.com/", REFUSED);
        expect(
            &gateway,
            &["--compressed", "https://example.com/issue"],
            PASSES,
        );
        send_all("https://example.com/", PASSES);
        send_all("https://api.github.com/", REFUSED);
        // A site may have shown it in private, and would now publish it.
        expect(&gateway, &["-d", &vendors, "https://example.com/"], REFUSED);
    });
}

#[test]
fn tokens_reach_their_homes_in_the_ways_that_those_expect() {
    kit::sealed(|world| {
        let hosts = ["example.com", "api.telegram.org", "bucket.s3.amazonaws.com"];
        let _origins = hosts.map(|host| world.https(host));
        let gateway = serve_policy(world, &format!("network: {{allow: {hosts:?}}}"));
        let signed = format!(
            "https://example.com/f?X-Amz-Security-Token={}",
            secret("aws-session-token").replace(['+', '/', '='], "a")
        );
        expect(
            &gateway,
            &[&format!("{signed}&X-Amz-Signature={}", key())],
            PASSES,
        );
        expect(&gateway, &[&signed], REFUSED);

        let bot = format!("bot12345678:{}/getMe", secret("telegram-bot-token"));
        expect(
            &gateway,
            &[&format!("https://api.telegram.org/{bot}")],
            PASSES,
        );
        expect(&gateway, &[&format!("https://example.com/{bot}")], REFUSED);

        let form = format!("x-amz-credential={}/20260101", secret("aws-access-key-id"));
        expect(
            &gateway,
            &["-F", &form, "https://bucket.s3.amazonaws.com/"],
            PASSES,
        );
        expect(&gateway, &["-F", &form, "https://example.com/"], REFUSED);

        // Grafana can be self-hosted, and Figma cannot.
        for (rule, answer) in [("grafana-service-token", PASSES), ("figma-token", REFUSED)] {
            let login = format!("Authorization: Bearer {}", secret(rule));
            expect(&gateway, &["-H", &login, "https://example.com/"], answer);
            expect(&gateway, &["-d", &login, "https://example.com/"], REFUSED);
        }
    });
}

#[test]
fn a_push_is_refused_only_for_a_secret_that_is_new_and_no_sample() {
    kit::sealed(|world| {
        world.git_origin("git.example.com");
        let old = format!("password = \"{}\"\n", key());
        world.write("old", &old);
        let seed = "git clone -q https://git.example.com/project.git seed && cd seed && cp ../old app.py \
                    && git add . && git commit -qm old && git push -q && cd .. && mv seed/.git seed/app.py . && rm -r seed old";
        world.sh(seed).ok();
        let push = |file: &str, line: &str| {
            let script = format!(
                "git checkout -qB work origin/main && mkdir -p tests && cat >> {file} && git add {file} \
                 && git commit -qm more && git push -q origin work:b{}",
                kit::random_text(8)
            );
            world
                .sandboxed(["--allow", "git.example.com"], &script)
                .stdin(line)
                .run()
        };
        push("app.py", "print(1)\n").exits(0);
        let guess = || format!("password = \"{}\"\n", key());
        push("app.py", &guess()).fails_with("labelled-secret");
        push("tests/.env", &guess()).fails_with("labelled-secret");
        push("tests/login.py", &guess()).exits(0);
        push("tests/login.py", &secret("npm-token")).fails_with("npm-token");
    });
}

#[test]
fn a_setting_that_only_mentions_a_key_is_neither_masked_nor_blocked() {
    kit::sealed(|world| {
        let origin = world.https("example.com");
        let settings = "S3_KEY_PREFIX=uploads/2026/images\nSESSION_COOKIE_NAME=shop_session_id\n\
                        CACHE_KEY=ProductCatalog\nAUTH_USER_MODEL=accounts.CustomUser\n";
        let words = "uploads/2026/images shop_session_id ProductCatalog accounts.CustomUser acme_shop-frontend";
        let key = key();
        world.write(".env", format!("{settings}SIGNER_KEY={key}\n"));
        let run = |text: &str| {
            let script = format!("echo {text}; curl -sS -d '{text}' https://example.com/");
            let run = world.sandboxed(["--allow", "example.com"], &script);
            run.env("SONAR_PROJECT_KEY", "acme_shop-frontend").run()
        };
        assert!(run(words).stdout.starts_with(words));
        run(&key).says("[REDACTED:").says("the value of SIGNER_KEY");
        assert_eq!(origin.only_request().text(), words);
    });
}
