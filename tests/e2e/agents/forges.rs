//! `--use github` and `gitlab`: git and the forge's CLI log in with a token that they never hold.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::json;

use crate::inspection::secret;
use crate::kit::{self, Origin, Received, Reply, World};

const PUSH: &str = "git commit -q --allow-empty -m pushed && git push -q origin main";

fn password_of(request: &Received) -> Option<String> {
    let login = request.header("authorization")?.strip_prefix("Basic ")?;
    let login = String::from_utf8(BASE64_STANDARD.decode(login).ok()?).ok()?;
    Some(login.split_once(':')?.1.to_owned())
}

fn challenge() -> Reply {
    (Reply::ok("").status(401)).header("www-authenticate", "Basic realm=\"forge\"")
}

/// Serves `https://HOST/project.git` to the holder of `token`.
pub(super) fn private_origin(world: &World, host: &str, token: &str) -> Origin {
    world.git_remote();
    let token = Some(token.to_owned());
    let answer = move |request: &Received| match password_of(request) == token {
        true => kit::http_backend(request),
        false => challenge(),
    };
    world.origin(host).tls().answer(answer)
}

fn clone_with_remote(world: &World, url: &str) {
    let script =
        format!("git clone -q /srv/remotes/project.git . && git remote set-url origin {url}");
    world.sh(&script).ok();
}

/// Pushes, and looks for the token wherever the command could.
#[track_caller]
fn assert_pushes_blind(world: &World, preset: &str, token: &str, variables: &[(&str, &str)]) {
    let script = format!(
        "{PUSH} && {{ env; git config -l; grep -rh . ~/.config ~/.git-credentials; true; }} > seen 2>&1"
    );
    let command = world.sandboxed(["--use", preset], &script);
    let run = (variables
        .iter()
        .fold(command, |it, (name, value)| it.env(name, value)))
    .run();
    assert_eq!((run.code, &*run.complaints()), (0, ""), "{run:?}");
    assert_eq!(
        world.in_git_remote("rev-parse main"),
        world.sh("git rev-parse HEAD").ok()
    );
    assert!(!world.read("seen").contains(token));
}

#[test]
fn git_pushes_with_a_token_from_either_variable_also_to_an_ssh_remote() {
    kit::sealed(|world| {
        let token = secret("github-pat-fine-grained");
        private_origin(world, "github.com", &token);
        clone_with_remote(world, "https://github.com/project.git");
        let anonymous = world.sandboxed(["--use", "github"], PUSH).run();
        anonymous.fails_with("could not read Username");

        assert_pushes_blind(world, "github", &token, &[("GITHUB_TOKEN", &token)]);
        world
            .sh("git remote set-url origin git@github.com:project.git")
            .ok();
        world.write("~/.ssh/id_ed25519", "hidden");
        assert_pushes_blind(world, "github", &token, &[("GH_TOKEN", &token)]);

        let policy = world.policy("{use: github, filesystem: {expose: [~/.ssh]}}");
        let with_keys = world.sandboxed(["--policy", &policy], "git remote get-url origin");
        assert_eq!(
            with_keys.env("GH_TOKEN", &token).ok(),
            "git@github.com:project.git"
        );
    });
}

#[test]
fn git_and_gh_use_the_login_that_gh_has_stored() {
    kit::sealed(|world| {
        let (token, api) = (secret("github-oauth"), world.https("api.github.com"));
        private_origin(world, "github.com", &token);
        clone_with_remote(world, "https://github.com/project.git");
        let hosts = format!("github.com:\n    oauth_token: {token}\n    user: tester\n");
        world.write("~/.config/gh/hosts.yml", hosts);
        world.sh("gh auth setup-git").ok();
        assert_pushes_blind(world, "github", &token, &[]);

        let gh = |preset| world.sandboxed(["--use", preset], "gh api user").run();
        gh("gitlab").fails_with("gh auth login");
        assert_eq!(gh("github").ok(), "hello from api.github.com");
        assert!(api.only_request().contains(&token));

        // A token that is given is the only one held.
        let given = secret("github-pat-classic");
        let run = world.sandboxed(["--use", "github"], "gh api user");
        run.env("GITHUB_TOKEN", &given).ok();
        assert!(api.requests()[1].contains(&given));
    });
}

#[test]
fn gits_own_store_serves_and_no_program_of_the_workspace_is_asked() {
    kit::sealed(|world| {
        let token = secret("gitlab-pat");
        let origin = private_origin(world, "gitlab.com", &token);
        clone_with_remote(world, "https://gitlab.com/project.git");
        world.sh("git config --global credential.helper store").ok();
        world.write(
            "~/.git-credentials",
            format!("https://me:{token}@gitlab.com\n"),
        );
        world.write("~/.config/glab-cli/config.yml", "");
        let glab = "#!/bin/sh\necho \"$@\" > ~/asked";
        let path_with = |folder: &str| {
            world.write_with_mode(format!("{folder}/glab"), glab, 0o755);
            format!("{}:/srv/bin:/usr/bin", world.path(folder).display())
        };
        assert_pushes_blind(world, "gitlab", &token, &[("PATH", &path_with("bin"))]);
        assert!(!world.path("~/asked").exists());
        assert_pushes_blind(world, "gitlab", &token, &[("PATH", &path_with("~/bin"))]);
        assert_eq!(
            world.read("~/asked"),
            "config get token --host gitlab.com\n"
        );

        let api = "curl -sS -H \"Private-Token: $GITLAB_TOKEN\" https://gitlab.com/api/v4/user";
        world.sandboxed(["--use", "gitlab"], api).ok();
        assert_eq!(
            origin.requests().pop().unwrap().header("private-token"),
            Some(&*token)
        );
    });
}

/// Pushes a file through LFS, which `forge` sends to `href` with `header`.
fn push_with_lfs(
    world: &World,
    (preset, variable, token): (&str, &str, &str),
    href: &str,
    header: &str,
) -> Origin {
    let forge = format!("{preset}.com");
    world.git_remote();
    let (expected, upload) = (
        Some(token.to_owned()),
        json!({"href": href, "header": {"Authorization": header}}),
    );
    let origin = world.origin(&forge).tls().answer(move |request| {
        if password_of(request) != expected {
            challenge()
        } else if request.target.ends_with("/objects/batch") {
            let mut batch: serde_json::Value = serde_json::from_slice(&request.body).unwrap();
            batch["objects"][0]["actions"] = json!({"upload": upload});
            Reply::ok(batch.to_string()).header("content-type", "application/vnd.git-lfs+json")
        } else if request.target.contains("lfs/") {
            Reply::ok("{}").header("content-type", "application/vnd.git-lfs+json")
        } else {
            kit::http_backend(request)
        }
    });
    clone_with_remote(world, &format!("https://{forge}/project.git"));
    world.write("large.bin", "a large file");
    world
        .sh("git lfs install && git lfs track '*.bin' && git config lfs.locksverify false")
        .ok();
    let script = format!("git add . && {PUSH}");
    (world
        .sandboxed(["--use", preset], &script)
        .env(variable, token))
    .ok();
    origin
}

#[test]
fn lfs_uploads_to_githubs_storage() {
    kit::sealed(|world| {
        let storage = world.https("github-cloud.s3.amazonaws.com");
        let signed = format!(
            "AWS4-HMAC-SHA256 Credential={}/20260101/us-east-1/s3/aws4_request,Signature={}",
            secret("aws-access-key-id"),
            "0f".repeat(32)
        );
        let login = ("github", "GH_TOKEN", &*secret("github-oauth"));
        push_with_lfs(
            world,
            login,
            "https://github-cloud.s3.amazonaws.com/object",
            &signed,
        );
        assert_eq!(storage.only_request().text(), "a large file");
    });
}

#[test]
fn lfs_uploads_to_gitlab_under_the_held_login_alone() {
    kit::sealed(|world| {
        let token = secret("gitlab-pat");
        let issued = BASE64_STANDARD.encode(format!("me:{}", kit::random_text(40)));
        let href = "https://gitlab.com/project.git/gitlab-lfs/objects/0f/12";
        let login = ("gitlab", "GITLAB_TOKEN", &*token);
        let origin = push_with_lfs(world, login, href, &format!("Basic {issued}"));
        let upload = origin
            .requests()
            .into_iter()
            .find(|it| it.method == "PUT")
            .unwrap();
        assert_eq!(
            (upload.text(), password_of(&upload)),
            ("a large file".into(), Some(token))
        );
    });
}
