//! `egressd attach`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;
use egressd_runtime::named::parse_name;
use egressd_sandbox_launch::write_all;
use rustix::stdio::stdout;

use super::keyboard::{self, Raw};
use super::{detach, find};
use crate::context::Context;
use crate::terminal::notice;

/// Takes back what a full-screen program may have set: colours, a hidden cursor, the keypad, mouse and
/// focus reports, bracketed paste, extended keys and the alternate screen.
const RESET: &str = "\x1b[m\x1b[?25h\x1b[?1l\x1b>\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\x1b[?1006l\
    \x1b[?2004l\x1b[<u\x1b[>4m\x1b7\x1b[r\x1b[?1049l\x1b8\r\n";

#[derive(Args)]
#[command(
    after_help = "Exits 0 on detaching, and as the run does if that ends. For a run that has \
    ended, it prints the last screen."
)]
pub(crate) struct Flags {
    /// The run's name
    #[arg(value_parser = parse_name)]
    name: String,
    /// The key that detaches, together with Ctrl
    #[arg(long, value_name = "KEY", default_value = "]", value_parser = parse_key)]
    detach_key: u8,
}

fn parse_key(text: &str) -> Result<u8, &'static str> {
    match text.to_ascii_lowercase().as_bytes() {
        &[key @ (b'a'..=b'z' | b'\\' | b']' | b'^' | b'_')] => Ok(key),
        _ => Err("write a letter, or one of \\ ] ^ _"),
    }
}

/// Where Ctrl and `key` stands in `typed`: plainly, or as kitty's or xterm's extended keys have it.
fn find_key(typed: &[u8], key: u8) -> Option<usize> {
    let spellings = [
        vec![key & 0x1f],
        format!("\x1b[{key};5u").into(),
        format!("\x1b[27;5;{key}~").into(),
    ];
    (spellings
        .iter()
        .filter_map(|it| memchr::memmem::find(typed, it)))
    .min()
}

pub(super) fn main(flags: &Flags, context: &Context) -> Result<ExitCode> {
    let (named, key) = (find(&flags.name, context)?, flags.detach_key);
    if let Some(last) = named.last() {
        return Ok(detach::tell(&last));
    }
    ensure!(
        keyboard::is_terminal() || !named.is_detached(),
        "attach needs a terminal; for a script, see `egressd exec`"
    );
    let (terminal, stream) = named.attach(keyboard::size())?;
    let raw = Raw::enter()?;
    let (mut keys, leaving, mut shown) = (
        File::from(terminal.try_clone()?),
        stream.try_clone()?,
        stream.try_clone()?,
    );
    std::thread::Builder::new().spawn(move || {
        let mut typed = [0; 4096];
        while let Ok(count @ 1..) = io::stdin().read(&mut typed) {
            let end = find_key(&typed[..count], key);
            if keys.write_all(&typed[..end.unwrap_or(count)]).is_err() || end.is_some() {
                break;
            }
        }
        leaving.shutdown(Shutdown::Both)
    })?;
    let show = move || {
        let mut output = [0; 64 << 10];
        while let Ok(count @ 1..) = shown.read(&mut output) {
            write_all(stdout(), &output[..count])?;
        }
        write_all(stdout(), RESET.as_bytes())
    };
    let _ = keyboard::attend(
        Some(terminal),
        |_| _ = stream.shutdown(Shutdown::Both),
        show,
    )?;
    drop(raw);
    let Some(last) = named.last() else {
        notice(format_args!("detached from {}", named.name));
        return Ok(ExitCode::SUCCESS);
    };
    Ok(ExitCode::from(last.exit))
}
