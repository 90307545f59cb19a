//! Archives, encodings, `npm publish` and `git push`.

use crate::inspection::secret;
use crate::kit::{self, Reply, World};

const HOST: &str = "files.example.com";
const DENIAL: &str = "holds a secret (github-pat-classic)";

/// Writes `app/.env` among enough other text for it to be compressed.
fn write_app(world: &World, value: &str) {
    let notes = "a line of notes\n".repeat(50);
    world.write("app/.env", format!("{notes}GH={value}\n{notes}"));
    world.write("app/README", notes);
}

/// Neither git nor npm shows the text of a refusal, so the file's name is looked for in the log.
fn assert_logged(world: &World, file: &str) {
    world.audit_event(|event| {
        event["reason"]
            .as_str()
            .is_some_and(|reason| reason.contains(file))
    });
}

#[test]
fn a_secret_in_an_upload_is_stopped_however_it_is_packed() {
    kit::sealed(|world| {
        let origin = world.https(HOST);
        let uploads = [
            ("tar cz app", "-T body"),
            ("zip -qr - app", "--http1.1 -F note=hello -F file=@body"),
            ("tar c app | zstd", "-T - < body"),
            (
                "brotli < app/.env",
                "-H 'Content-Encoding: br' --data-binary @body",
            ),
        ];
        let mut script = String::new();
        for (number, (pack, flags)) in uploads.iter().enumerate() {
            script += &format!(
                "{pack} > body; cp body sent{number}; curl -sS https://{HOST}/up {flags}; echo\n"
            );
        }
        write_app(world, "nothing");
        world.sandboxed(["--allow", HOST], &script).ok();
        assert_eq!(origin.requests().len(), uploads.len());
        for (number, request) in origin.requests().iter().enumerate() {
            let sent = std::fs::read(world.path(format!("sent{number}"))).unwrap();
            assert!(request.body.windows(sent.len()).any(|part| part == sent));
        }

        write_app(world, &secret("github-pat-classic"));
        let answers = world.sandboxed(["--allow", HOST], &script).ok();
        assert_eq!(answers.matches(DENIAL).count(), uploads.len(), "{answers}");
        assert!(answers.contains("(body > app/.env)"), "{answers}");
        assert_eq!(origin.requests().len(), uploads.len());
    });
}

#[test]
fn what_cannot_be_read_is_refused_unless_secrets_are_only_reported() {
    kit::sealed(|world| {
        let origin = world.https(HOST);
        let script = format!("echo hello | xz > body; curl -sS -T body https://{HOST}/up");
        world
            .sandboxed(["--allow", HOST], &script)
            .run()
            .says("xz data cannot be scanned");
        assert_eq!(origin.requests().len(), 0);

        let policy = world.policy("dlp: {requests: report}");
        world
            .sandboxed(["--allow", HOST, "--policy", &policy], &script)
            .ok();
        assert_eq!(
            origin.only_request().body,
            std::fs::read(world.path("body")).unwrap()
        );
    });
}

#[test]
fn a_compressed_body_is_redacted_and_compressed_again() {
    kit::sealed(|world| {
        let origin = world.https(HOST);
        world.write(
            "note",
            format!("use {} today", secret("github-pat-classic")),
        );
        let script = format!(
            "gzip < note | curl -sS -H 'Content-Encoding: gzip' --data-binary @- https://{HOST}/"
        );
        let policy = world.policy("dlp: {requests: redact}");
        world
            .sandboxed(["--allow", HOST, "--policy", &policy], &script)
            .ok();
        let received = world.sh("gzip -d").stdin(origin.only_request().body).ok();
        assert_eq!(received, "use [REDACTED:github-pat-classic] today");
    });
}

#[test]
fn npm_publishes_a_package_unless_it_holds_a_secret() {
    kit::sealed(|world| {
        let origin = world.origin(HOST).tls().answer(|request| {
            Reply::ok("{}").status(if request.method == "PUT" { 201 } else { 404 })
        });
        let published = || {
            origin
                .requests()
                .iter()
                .filter(|request| request.method == "PUT")
                .count()
        };
        world.write(
            "package.json",
            r#"{"name": "@acme/app", "version": "1.0.0"}"#,
        );
        let script = format!(
            "npm publish --no-update-notifier --registry https://{HOST}/ --//{HOST}/:_authToken=test"
        );
        write_app(world, "nothing");
        world.sandboxed(["--allow", HOST], &script).ok();
        assert_eq!(published(), 1);

        world.write("index.js", format!("// {}\n", secret("github-pat-classic")));
        world
            .sandboxed(["--allow", HOST], &script)
            .run()
            .fails_with("github-pat-classic");
        assert_logged(world, "package/index.js");
        assert_eq!(published(), 1);
    });
}

#[test]
fn a_committed_key_never_reaches_the_remote() {
    kit::sealed(|world| {
        world.git_origin(HOST);
        world
            .sh(&format!("git clone -q https://{HOST}/project.git ."))
            .ok();
        let push = || {
            let script = "git add . && git commit -qm change && git push -q";
            world.sandboxed(["--allow", HOST], script).run()
        };
        write_app(world, "nothing");
        push().ok();
        let clean = world.in_git_remote("rev-parse main");
        assert_eq!(world.sh("git rev-parse HEAD").ok(), clean);

        // A change to a pushed file goes as a delta against what the remote has.
        write_app(world, &secret("github-pat-classic"));
        push().fails_with("github-pat-classic");
        world.sh(&format!("git reset -q --hard {clean}")).ok();

        // Too large to be gathered, so it streams.
        world.sh("head -c 5000000 /dev/urandom > a-large-file").ok();
        world.write("deploy/settings", secret("github-pat-classic"));
        push().fails_with("github-pat-classic");
        assert_logged(world, "deploy/settings");
        assert_eq!(world.in_git_remote("rev-parse main"), clean);
        assert_eq!(world.in_git_remote("fsck --unreachable"), "");
    });
}
