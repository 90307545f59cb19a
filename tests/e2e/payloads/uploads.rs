//! Archives, encodings, `npm publish` and `git push`.

use http::Version;

use crate::inspection::secret;
use crate::kit::{self, Reply, World};

const HOST: &str = "files.example.com";
const DENIAL: &str = "holds a secret (github-pat-classic)";

/// Writes `app/settings` among enough other text for it to be compressed.
fn write_app(world: &World, value: &str) {
    let notes = "a line of notes\n".repeat(50);
    world.write("app/settings", format!("{notes}GH={value}\n{notes}"));
    world.write("app/README", notes);
}

/// npm does not show the text of a refusal, so the file's name is looked for in the log.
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
            ("tar cJ app", "-T body"),
            ("(cat /bin/true; zip -qr - app)", "-T body"),
            (
                "brotli < app/settings",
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
        assert!(answers.contains("(body > app/settings)"), "{answers}");
        assert_eq!(origin.requests().len(), uploads.len());
    });
}

#[test]
fn what_cannot_be_read_is_refused_unless_secrets_are_only_reported() {
    kit::sealed(|world| {
        let origin = world.https(HOST);
        let script =
            format!("echo hello | zip -q -P word > body; curl -sS -T body https://{HOST}/up");
        world
            .sandboxed(["--allow", HOST], &script)
            .run()
            .says("an encrypted zip entry cannot be scanned");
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

/// Pushes a file with a sample token, and then commits a real one in its place.
fn commit_a_token_over_a_sample(world: &World, clone: &str) -> String {
    let notes: String = (0..700)
        .map(|line| format!("note number {line}\n"))
        .collect();
    let write = |value: &str| world.write("app/settings", format!("{notes}GH={value}\n{notes}"));
    world
        .sh(&format!(
            "git clone -q {clone} https://{HOST}/project.git ."
        ))
        .ok();
    write(&format!("ghp_{}", "x".repeat(36)));
    let script = "git add . && git commit -qm sample && git push -q";
    world.sandboxed(["--allow", HOST], script).ok();
    let token = secret("github-pat-classic");
    write(&token);
    world.sh("git commit -qam token").ok();
    token
}

fn assert_push_is_refused_in_gits_words(world: &World, script: &str) {
    let before = world.in_git_remote("rev-parse main");
    // On standard output, apart from what egressd itself prints.
    let push = world
        .sandboxed(["--allow", HOST], &format!("{script} 2>&1"))
        .run();
    assert_eq!(world.in_git_remote("rev-parse main"), before, "{push:?}");
    for words in [
        "! [remote rejected] main -> main (egressd: its body (app/settings",
        "remote: Rule: dlp:github-pat-classic",
        "failed to push some refs",
    ] {
        assert!(push.stdout.contains(words), "{push:?}");
    }
    assert!(!push.stdout.contains("fatal"), "{push:?}");
    assert_logged(world, "app/settings");
}

#[test]
fn a_secret_whose_prefix_the_remote_already_has_is_refused_in_gits_words() {
    kit::sealed(|world| {
        world.git_origin(HOST);
        let token = commit_a_token_over_a_sample(world, "");
        assert_push_is_refused_in_gits_words(world, "git push");
        world.sh("git push -q").ok();
        assert!((world.in_git_remote("show main:app/settings")).contains(&token));
    });
}

fn small_and_large_pushes_from_a_shallow_clone(world: &World, protocol: &str, version: Version) {
    let origin = world.gzipping_git_origin(HOST, protocol);
    let history = format!(
        "git clone -q https://{HOST}/project.git ~/other && cd ~/other \
         && git commit -q --allow-empty -m second && git push -q"
    );
    world.sh(&history).ok();
    commit_a_token_over_a_sample(world, "--depth 1");
    assert_push_is_refused_in_gits_words(world, "git push");

    // Past a megabyte git sends a probe, and then chunks. Most of them come after the secret.
    let large = "head -c 12000000 /dev/urandom > large && git add large && git commit -qm large";
    world.sh(large).ok();
    assert_push_is_refused_in_gits_words(world, "git push");

    let clean = "git reset -q --soft origin/main && git checkout -q HEAD app \
                 && echo more >> app/settings && git commit -qam clean";
    world.sh(clean).ok();
    let before = world.in_git_remote("rev-parse main");
    let push = "git push --porcelain";
    let inside = world.sandboxed(["--allow", HOST], push).ok();
    assert_eq!(origin.requests().pop().unwrap().version, version);
    let head = world.sh("git rev-parse HEAD").ok();
    assert_eq!(world.in_git_remote("rev-parse main"), head);
    assert_eq!(world.in_git_remote("fsck --unreachable"), "");
    world.in_git_remote(&format!("update-ref refs/heads/main {before}"));
    assert_eq!(world.sh(push).ok(), inside);
}

#[test]
fn git_is_told_of_a_refusal_over_http1() {
    kit::sealed(|world| {
        small_and_large_pushes_from_a_shallow_clone(world, "http/1.1", Version::HTTP_11);
    });
}

#[test]
fn git_is_told_of_a_refusal_over_http2() {
    kit::sealed(|world| small_and_large_pushes_from_a_shallow_clone(world, "h2", Version::HTTP_2));
}
