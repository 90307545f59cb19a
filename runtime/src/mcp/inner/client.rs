//! The side that runs inside the sandbox. It only copies.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use egressd_policy::Policy;
use egressd_proxy::SERVICE_TARGET;
use egressd_sandbox_launch::PROXY_ADDRESS;
use rustix::process::{Pid, Signal};
use tokio::signal::unix::{SignalKind, signal};

use super::{Greeting, Welcome, receive, send};

const MAX_HEAD_BYTES: usize = 4096;
/// Once the server has ended, for its last messages.
const LAST_WORDS: Duration = Duration::from_secs(5);

/// Runs the server to its end, and gives its status. Of `policy`, only the `mcp` section counts.
pub fn run(name: Option<&str>, argv: &[OsString], policy: &Policy) -> Result<u8> {
    let (program, arguments) = argv.split_first().context("no server was given")?;
    let client = open(&Greeting::Client {
        name: name.map(Into::into),
        argv: argv
            .iter()
            .map(|word| word.to_string_lossy().into())
            .collect(),
        rules: serde_json::to_value(policy.mcp())?,
    })?;
    let welcome: Welcome = receive(&client).context("the egressd outside did not answer")?;
    let server = open(&Greeting::Server(welcome.map_err(|why| anyhow!(why))?))?;
    let mut child = (Command::new(program).args(arguments))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .with_context(|| format!("cannot run {}", program.display()))?;
    let pipes = child.stdin.take().zip(child.stdout.take());
    let (input, output) = pipes.context("the server has no pipes")?;
    pass_on_signals(Pid::from_child(&child))?;

    let (to_client, to_server) = (client.try_clone()?, server.try_clone()?);
    let (done, finished) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let _ = copy(io::stdin(), &to_client);
        to_client.shutdown(Shutdown::Write)
    })?;
    thread::Builder::new().spawn(move || {
        let _ = copy_messages(output, &to_server);
        to_server.shutdown(Shutdown::Write)
    })?;
    thread::Builder::new().spawn(move || copy(server, input))?;
    thread::Builder::new().spawn(move || done.send(copy(client, io::stdout())))?;
    let status = child.wait()?;
    let _ = finished.recv_timeout(LAST_WORDS);
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(code.unwrap_or(1) as u8)
}

#[allow(clippy::disallowed_methods, reason = "this is the sandbox's own proxy")]
fn open(greeting: &Greeting) -> Result<TcpStream> {
    let mut stream = TcpStream::connect(PROXY_ADDRESS).context(
        "this is inside a sandbox, whose egressd cannot be reached; start the server without `egressd mcp`",
    )?;
    stream.set_nodelay(true)?;
    stream.write_all(
        format!("CONNECT {SERVICE_TARGET} HTTP/1.1\r\nHost: {SERVICE_TARGET}\r\n\r\n").as_bytes(),
    )?;
    let (mut head, mut byte) = (Vec::new(), [0]);
    while !head.ends_with(b"\r\n\r\n") && head.len() < MAX_HEAD_BYTES {
        stream.read_exact(&mut byte)?;
        head.extend(byte);
    }
    ensure!(
        head.starts_with(b"HTTP/1.1 200"),
        "this is inside a sandbox that guards no MCP servers; start the server without `egressd mcp`"
    );
    send(&stream, greeting)?;
    Ok(stream)
}

/// `io::copy` would splice, which holds a pipe's lock while it waits.
fn copy(source: impl Read, mut sink: impl Write) -> io::Result<()> {
    let mut source = BufReader::new(source);
    while let bytes @ [_, ..] = source.fill_buf()? {
        let length = bytes.len();
        sink.write_all(bytes).and_then(|()| sink.flush())?;
        source.consume(length);
    }
    Ok(())
}

/// A line that is plainly no message goes to standard error, which the client keeps as a log.
fn copy_messages(output: impl Read, mut guard: &TcpStream) -> io::Result<()> {
    let (mut output, mut is_message) = (BufReader::new(output), None);
    while let bytes @ [_, ..] = output.fill_buf()? {
        let end = bytes.iter().position(|&byte| byte == b'\n');
        let piece = &bytes[..end.map_or(bytes.len(), |end| end + 1)];
        let opens_json = || {
            matches!(
                piece.trim_ascii_start(),
                [b'{', ..] | [b'[', b'{', ..] | [b'[']
            )
        };
        match is_message.get_or_insert_with(opens_json) {
            true => guard.write_all(piece)?,
            false => drop(io::stderr().write_all(piece)),
        }
        is_message = is_message.filter(|_| end.is_none());
        let length = piece.len();
        output.consume(length);
    }
    Ok(())
}

/// A client ends its server with SIGTERM.
fn pass_on_signals(server: Pid) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    let mut signals = runtime.block_on(async { signal(SignalKind::terminate()) })?;
    thread::Builder::new().spawn(move || {
        while runtime.block_on(signals.recv()).is_some() {
            let _ = rustix::process::kill_process(server, Signal::TERM);
        }
    })?;
    Ok(())
}
