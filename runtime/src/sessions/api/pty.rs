//! A command on a terminal, over agentsh's WebSocket. Binary frames carry keys and output, and text
//! frames carry JSON.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::extract::{Path, State};
use axum::response::Response;
use rustix::process::Signal;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::All;
use super::exec::ExecRequest;
use crate::admin::{ApiError, Line};
use crate::sandbox::starter::{Size, resize};
use crate::sessions::Sessions;
use crate::sessions::command::{Command, Following, Trouble};
use crate::sessions::job::Job;

const MAX_MESSAGE_BYTES: usize = 10 << 20;
/// Beyond so many chunks that the client has not taken, the command waits.
const QUEUED_CHUNKS: usize = 16;
/// For the first message, and for the client to take one.
const PATIENCE: Duration = Duration::from_secs(60);
const PING_INTERVAL: Duration = Duration::from_secs(30);
const DEFAULT_SIZE: Size = (24, 80);

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Control {
    Resize { rows: u16, cols: u16 },
    Signal { name: String },
}

pub(super) async fn upgrade(
    State(all): All,
    Path(id): Path<String>,
    Extension(line): Extension<Arc<Line>>,
    upgrade: WebSocketUpgrade,
) -> Result<Response, ApiError> {
    all.find(&id)?;
    let upgrade = upgrade.max_message_size(MAX_MESSAGE_BYTES);
    Ok(upgrade.on_upgrade(move |mut socket| async move {
        // It counts as a call for as long as it lasts.
        let _line = line;
        let last = serve(&mut socket, &all, &id).await.unwrap_or_else(|error| {
            json!({"type": "error", "code": error.status().as_u16(), "message": error.message()})
        });
        let close = CloseFrame {
            code: close_code::NORMAL,
            reason: "".into(),
        };
        if send(&mut socket, Message::text(last.to_string())).await {
            send(&mut socket, Message::Close(Some(close))).await;
        }
    }))
}

async fn send(socket: &mut WebSocket, message: Message) -> bool {
    matches!(timeout(PATIENCE, socket.send(message)).await, Ok(Ok(())))
}

/// The `start` message is a request to exec, with a size.
fn parse_start(text: &str) -> serde_json::Result<(ExecRequest, Size)> {
    let mut start: Map<String, Value> = serde_json::from_str(text)?;
    start.retain(|key, value| key != "type" || value != "start");
    let mut length = |key, default| {
        let given: Option<u16> = serde_json::from_value(start.remove(key).unwrap_or_default())?;
        serde_json::Result::Ok(given.filter(|&it| it > 0).unwrap_or(default))
    };
    let size = (
        length("rows", DEFAULT_SIZE.0)?,
        length("cols", DEFAULT_SIZE.1)?,
    );
    Ok((serde_json::from_value(start.into())?, size))
}

/// Gives the last message.
async fn serve(socket: &mut WebSocket, all: &Arc<Sessions>, id: &str) -> Result<Value, ApiError> {
    let Ok(Some(Ok(Message::Text(text)))) = timeout(PATIENCE, socket.recv()).await else {
        return Err(ApiError::bad_request(
            "the first message must be a `start`, as text",
        ));
    };
    let (request, size) = parse_start(&text)
        .map_err(|error| ApiError::bad_request(format_args!("the `start` is wrong: {error}")))?;
    let ((screen, shown), mut order) = (mpsc::channel(QUEUED_CHUNKS), request.into_order(true)?);
    let typed = std::mem::take(&mut order.input);
    order.terminal = Some((size, screen));
    let Following(command) = &Job::start(all, id, order)?;
    command.wait(true).await;
    if relay(socket, command, typed, shown).await.is_none() {
        command.stop_with(Signal::HUP, "its terminal has hung up");
    }
    command.wait(false).await;
    let progress = command.progress.borrow();
    let ending = progress.ending.clone().unwrap_or_default();
    Ok(match ending.trouble {
        Some((trouble, message)) if !progress.has_started => {
            let code = if trouble == Trouble::Denied { 403 } else { 400 };
            json!({"type": "error", "code": code, "message": message, "exit_code": ending.exit})
        }
        _ => {
            json!({"type": "exit", "exit_code": ending.exit, "duration_ms": ending.took.as_millis() as u64})
        }
    })
}

/// Until the command has ended. `None` if the client has gone first.
async fn relay(
    socket: &mut WebSocket,
    command: &Command,
    mut typed: Vec<u8>,
    mut shown: mpsc::Receiver<Vec<u8>>,
) -> Option<()> {
    let mut keyboard = command.take_terminal().and_then(|terminal| {
        rustix::io::ioctl_fionbio(&terminal, true).ok()?;
        pipe::Sender::from_owned_fd_unchecked(terminal).ok()
    });
    let mut pings =
        tokio::time::interval_at(tokio::time::Instant::now() + PING_INTERVAL, PING_INTERVAL);
    loop {
        let pass_keys = async { keyboard.as_mut()?.write(&typed).await.ok() };
        let reply = tokio::select! {
            output = shown.recv() => match output {
                Some(output) => Message::binary(output),
                None => return Some(()),
            },
            _ = pings.tick() => Message::Ping(Default::default()),
            written = pass_keys, if !typed.is_empty() => {
                typed.drain(..written.unwrap_or(typed.len()));
                continue;
            }
            message = socket.recv(), if typed.len() < MAX_MESSAGE_BYTES => {
                match message?.ok()? {
                    Message::Binary(keys) => typed.extend(keys),
                    Message::Text(text) => control(&text, command, keyboard.as_ref()),
                    Message::Close(_) => return None,
                    _ => {}
                }
                continue;
            }
        };
        send(socket, reply).await.then_some(())?;
    }
}

/// As in agentsh, a message that is not understood changes nothing.
fn control(text: &str, command: &Command, terminal: Option<&pipe::Sender>) {
    match serde_json::from_str(text) {
        Ok(Control::Resize { rows, cols }) => _ = terminal.map(|it| resize(it, (rows, cols))),
        Ok(Control::Signal { name }) => {
            let signal = match &*name.trim().to_ascii_uppercase() {
                "SIGINT" => Signal::INT,
                "SIGTERM" => Signal::TERM,
                "SIGHUP" => Signal::HUP,
                "SIGQUIT" => Signal::QUIT,
                "SIGKILL" => Signal::KILL,
                _ => return,
            };
            // As the keys for these do, they go to the job that a shell has in the foreground.
            let job = terminal.filter(|_| [Signal::INT, Signal::QUIT].contains(&signal));
            match job.and_then(|it| rustix::termios::tcgetpgrp(it).ok()) {
                Some(job) => _ = rustix::process::kill_process_group(job, signal),
                None => command.signal(signal),
            }
        }
        Err(_) => {}
    }
}
