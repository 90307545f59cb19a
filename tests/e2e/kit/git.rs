//! A git server: `git http-backend` behind a recording HTTPS origin.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::{Origin, PATIENCE, Process, Received, Reply, World, machine};

/// Holds the remote repository, away from the user's home.
const REMOTES: &str = "/srv/remotes";

impl World {
    /// Gives the user a git identity, and makes a bare repository whose `main` has one commit,
    /// with a README. Gives its path.
    pub(crate) fn git_remote(&self) -> String {
        self.write(
            "~/.gitconfig",
            "[user]\nname = Tester\nemail = tester@example.com\n[init]\ndefaultBranch = main\n",
        );
        let script = "git init -q seed && cd seed && echo welcome > README && git add README \
                      && git commit -qm first && git clone -q --bare . ../project.git \
                      && git -C ../project.git config http.receivepack true";
        self.sh(script).cwd(self.mkdir(REMOTES)).ok();
        format!("{REMOTES}/project.git")
    }

    /// Serves [`Self::git_remote`] as `https://HOST/project.git`, for anyone to fetch and push.
    pub(crate) fn git_origin(&self, host: &str) -> Origin {
        self.git_remote();
        self.origin(host).tls().answer(http_backend)
    }

    /// The same over one ALPN `protocol`, with every reply compressed.
    pub(crate) fn gzipping_git_origin(&self, host: &str, protocol: &str) -> Origin {
        self.git_remote();
        let protocols = [protocol];
        let origin = self.origin(host).tls().protocols(&protocols);
        origin.answer(|request| run_backend(request, true))
    }

    /// Runs git in the remote repository, to see what a push left there.
    #[track_caller]
    pub(crate) fn in_git_remote(&self, arguments: &str) -> String {
        let git = self.sh(&format!("git {arguments}"));
        git.cwd(Path::new(REMOTES).join("project.git")).ok()
    }
}

/// Answers as a git server, for an origin that checks a request first.
pub(crate) fn http_backend(request: &Received) -> Reply {
    run_backend(request, false)
}

fn run_backend(request: &Received, compresses: bool) -> Reply {
    let (path, query) = (request.target.split_once('?')).unwrap_or((&request.target, ""));
    let header = |name| request.header(name).unwrap_or_default();
    let mut command = Command::new("git");
    command.arg("http-backend").current_dir(REMOTES);
    // git serves only its own user's repositories.
    let owner = std::fs::metadata(REMOTES).unwrap();
    command.uid(owner.uid()).gid(owner.gid());
    command.env_clear().envs([
        ("PATH", machine::PATH),
        ("GIT_PROJECT_ROOT", REMOTES),
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REQUEST_METHOD", &request.method),
        ("PATH_INFO", path),
        ("QUERY_STRING", query),
        ("CONTENT_TYPE", header("content-type")),
        ("HTTP_CONTENT_ENCODING", header("content-encoding")),
        ("HTTP_GIT_PROTOCOL", header("git-protocol")),
    ]);
    let backend = Process::start(command, "git http-backend".into(), PATIENCE);
    backend.send(request.body.clone());
    let output = backend.wait();
    let (head, _) = (output.stdout.split_once("\r\n\r\n")).unwrap_or_else(|| panic!("{output:?}"));
    let body = &output.stdout_bytes[head.len() + 4..];
    let reply = if compresses {
        let gzip = Process::start(Command::new("gzip"), "gzip".into(), PATIENCE);
        gzip.send(body.to_vec());
        Reply::ok(gzip.wait().stdout_bytes).header("content-encoding", "gzip")
    } else {
        Reply::ok(body)
    };
    let headers = head.lines().filter_map(|line| line.split_once(": "));
    headers.fold(reply, |reply, header| match header {
        ("Status", status) => reply.status(status[..3].parse().unwrap()),
        (name, value) => reply.header(name, value),
    })
}
