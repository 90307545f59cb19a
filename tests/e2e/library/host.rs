//! A program that embeds sandboxes, for the tests in `sandboxes.rs`: the test harness's own `main`
//! cannot call the launcher's hook. Usage: library-host CHECK BACKEND STATE_FOLDER POLICY_FILE

#![allow(clippy::unwrap_used, clippy::panic, reason = "it is a test")]

use std::sync::{Arc, Mutex};
use std::time::Duration;

use egressd_runtime::{Backend, Child, Command, Error, Exit, Kind, Runtime, Sandbox, Verdict};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

type Events = Arc<Mutex<Vec<(String, Kind, Verdict, String)>>>;

fn main() {
    egressd_runtime::become_launcher_if_asked();
    // With one thread, any call that blocked it would stall the proxy.
    let mut tokio = tokio::runtime::Builder::new_current_thread();
    let tokio = tokio.enable_all().build().unwrap();
    tokio.block_on(tokio.spawn(run())).unwrap();
}

async fn run() {
    let [_, check, backend, state, policy] = Vec::from_iter(std::env::args()).try_into().unwrap();
    let backend = match &*backend {
        "landlock" => Backend::Landlock,
        _ => Backend::Namespaces,
    };
    let mut runtime = Runtime::builder(state);
    if check == "environment" {
        runtime = runtime.environment([("HOME", variable("HOME")), ("PRIVATE", "leak".into())]);
    }
    let runtime = runtime.start().await.unwrap();
    let events = Events::default();
    let start = || {
        let (events, builder) = (events.clone(), Sandbox::builder(&policy).backend(backend));
        let builder = builder.envs(["PATH", "HOME"].map(|name| (name, variable(name))));
        let builder = builder.envs([("API_TOKEN", variable("GIVEN"))]);
        let builder = builder.on_event(move |event| {
            let id = event.command_id().unwrap_or_default().into();
            (events.lock().unwrap()).push((id, event.kind, event.verdict, event.target.into()));
        });
        builder.start(&runtime)
    };
    let sandbox = start().await.unwrap();
    match &*check {
        "lasts" => lasts(&sandbox, start().await.unwrap()).await,
        "side-by-side" => side_by_side(&sandbox).await,
        "terminal" => terminal(&sandbox).await,
        "policy" => enforces(&sandbox, &events).await,
        "block" => blocks(&sandbox).await,
        "environment" => {
            let (_, shown) = run_in(&sandbox, "wc -c < leak; wc -c < shown").await;
            assert_eq!(shown, "0\n5");
        }
        "time-limit" => {
            let child = sandbox.spawn(sh("trap '' TERM; sleep 600")).await;
            assert_eq!(child.unwrap().wait().await.unwrap(), Exit::TimedOut);
            assert!(matches!(sandbox.spawn(sh("")).await, Err(Error::Ended)));
        }
        _ => panic!("no such check"),
    }
    let left = sandbox.spawn(sh("sleep 600")).await;
    runtime.close().await.unwrap();
    if check != "time-limit" {
        assert_eq!(left.unwrap().wait().await.unwrap(), Exit::Signal(9));
    }
    assert!(matches!(sandbox.spawn(sh("")).await, Err(Error::Ended)));
    sandbox.close().await.unwrap();
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_default()
}

fn sh(script: &str) -> Command {
    Command::new("sh").args(["-c", script])
}

async fn read_until(child: &mut Child, end: &str) -> String {
    let mut seen = String::new();
    while !seen.ends_with(end) {
        let byte = child.stdout.as_mut().unwrap().read_u8().await;
        seen.push(byte.unwrap_or_else(|_| panic!("only {seen:?} came")).into());
    }
    seen
}

async fn type_in(child: &mut Child, text: &str) {
    let stdin = child.stdin.as_mut().unwrap();
    stdin.write_all(text.as_bytes()).await.unwrap();
}

/// Its standard output and then its standard error.
async fn finish(mut child: Child) -> (u8, String) {
    let mut text = String::new();
    child.stdin = None;
    for mut stream in child.stdout.take().into_iter().chain(child.stderr.take()) {
        stream.read_to_string(&mut text).await.unwrap();
    }
    (child.wait().await.unwrap().code(), text.trim_end().into())
}

async fn run_in(sandbox: &Sandbox, script: &str) -> (u8, String) {
    finish(sandbox.spawn(sh(script)).await.unwrap()).await
}

async fn lasts(sandbox: &Sandbox, other: Sandbox) {
    let serve =
        "cd ${TMPDIR:-/tmp}; echo kept > note; python3 -u -m http.server -b 127.0.0.1 8123 &";
    let mut starter = sandbox.spawn(sh(serve)).await.unwrap();
    assert_eq!(starter.wait().await.unwrap(), Exit::Code(0));
    read_until(&mut starter, "Serving").await;
    drop(starter);
    let fetch = "curl -sS http://127.0.0.1:8123/note";
    assert_eq!(run_in(sandbox, fetch).await, (0, "kept".into()));

    let read = "cat ${TMPDIR:-/tmp}/note";
    assert_eq!(run_in(sandbox, read).await, (0, "kept".into()));
    assert_eq!(run_in(&other, read).await.0, 1);
    let child = other.spawn(sh("sleep 600")).await.unwrap();
    drop(other);
    assert_eq!(child.wait().await.unwrap(), Exit::Signal(9));
    assert_eq!(run_in(sandbox, fetch).await, (0, "kept".into()));
}

async fn side_by_side(sandbox: &Sandbox) {
    let spawn = async |command| sandbox.spawn(command).await.unwrap();
    let (mut reader, signalled, mut killed, slow, stubborn) = tokio::join!(
        spawn(sh("read line; echo out $line; echo error >&2; exit 7")),
        spawn(Command::new("sleep").args(["600"])),
        spawn(sh("echo $$; exec sleep 600")),
        spawn(sh("sleep 600 & wait").timeout(Duration::from_millis(200))),
        spawn(sh("trap '' TERM; sleep 600").timeout(Duration::from_millis(500))),
    );
    signalled.signal(libc::SIGINT);
    assert_eq!(signalled.wait().await.unwrap(), Exit::Signal(2));
    let kill = format!("kill {}", read_until(&mut killed, "\n").await);
    assert_eq!(run_in(sandbox, &kill).await, (0, "".into()));
    assert_eq!(killed.wait().await.unwrap(), Exit::Signal(15));
    assert_eq!(finish(slow).await.0, 124);
    assert_eq!(stubborn.wait().await.unwrap(), Exit::TimedOut);
    type_in(&mut reader, "typed\n").await;
    assert_eq!(finish(reader).await, (7, "out typed\nerror".into()));

    let missing = sandbox.spawn(Command::new("no-such-program")).await;
    assert!(matches!(missing, Err(Error::NotFound { .. })));
    assert_eq!(run_in(sandbox, "mkdir -p sub").await.0, 0);
    let folder = finish(spawn(Command::new("pwd").current_dir("sub")).await).await;
    assert!(folder.1.ends_with("/sub"), "{folder:?}");
    // The fourth is the folder that is being listed.
    let inherited = run_in(sandbox, "ls /proc/self/fd").await;
    assert_eq!(inherited.1, "0\n1\n2\n3");
}

async fn terminal(sandbox: &Sandbox) {
    let script = "stty size; read line </dev/tty; stty size; exec sleep 600";
    let mut one = sandbox.spawn(sh(script).terminal(24, 80)).await.unwrap();
    let mut other = sandbox.spawn(sh(script).terminal(10, 40)).await.unwrap();
    read_until(&mut one, "24 80\r\n").await;
    read_until(&mut other, "10 40\r\n").await;
    for (child, rows) in [(&mut one, 30), (&mut other, 31)] {
        child.resize(rows, 100).unwrap();
        type_in(child, "\n").await;
        read_until(child, &format!("{rows} 100\r\n")).await;
        type_in(child, "\x03").await;
        assert_eq!(child.wait().await.unwrap(), Exit::Signal(2));
    }
    assert_eq!(finish(one).await.0, 130);
}

async fn enforces(sandbox: &Sandbox, events: &Events) {
    let fetch = "curl -sS -H \"Authorization: Bearer $API_TOKEN\" https://example.com/";
    assert_eq!(run_in(sandbox, fetch).await.1, "hello from example.com");
    let refused = run_in(sandbox, "curl -sS http://other.example/").await;
    assert!(refused.1.contains("Rule: default"), "{refused:?}");
    assert_ne!(run_in(sandbox, "cat ~/.ssh/id_ed25519").await.0, 0);
    assert_ne!(run_in(sandbox, "echo > ~/outside").await.0, 0);
    assert_eq!(run_in(sandbox, "echo \"[$NOT_GIVEN]\"").await.1, "[]");
    let direct = sandbox.spawn(Command::new("touch").args(["file"])).await;
    assert!(matches!(direct, Err(Error::NotExecutable { .. })));

    let mut denied = sandbox.spawn(sh("read line; touch file")).await.unwrap();
    let leaky = sandbox.spawn(sh("cat leak")).await.unwrap();
    let ids = [denied.id(), leaky.id()].map(String::from);
    let leaked = finish(leaky).await.1;
    assert!(leaked.starts_with("[REDACTED:"), "{leaked}");
    type_in(&mut denied, "\n").await;
    assert_eq!(finish(denied).await.0, 126);
    let events = events.lock().unwrap().clone();
    let has = |id: &str, kind, verdict| {
        (events.iter()).any(|event| (&*event.0, event.1, event.2) == (id, kind, verdict))
    };
    for id in &ids {
        assert!(has(id, Kind::Start, Verdict::Allow) && has(id, Kind::End, Verdict::Allow));
        assert_eq!(has(id, Kind::Command, Verdict::Deny), *id == ids[0]);
        assert_eq!(has(id, Kind::Dlp, Verdict::Redact), *id == ids[1]);
    }
    assert_eq!(run_in(sandbox, "echo 'run me' > .envrc").await.0, 0);
}

async fn blocks(sandbox: &Sandbox) {
    let script = "echo before; cat leak; sleep 600";
    let mut child = sandbox.spawn(sh(script)).await.unwrap();
    let mut seen = Vec::new();
    let read = child.stdout.as_mut().unwrap().read_to_end(&mut seen).await;
    assert_eq!(
        read.unwrap_err().kind(),
        std::io::ErrorKind::PermissionDenied
    );
    assert_eq!(seen, b"before\n");
    assert_eq!(child.wait().await.unwrap(), Exit::Signal(9));
}
