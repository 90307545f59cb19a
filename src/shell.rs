//! Standing in for a shell: `egressd -c STRING` is `egressd run -- bash -c STRING`.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result};

/// Through a link of one of these names, or of `egressd-` and one, egressd is that shell.
const SHELLS: [&str; 5] = ["bash", "sh", "zsh", "dash", "ksh"];
/// PATH has no say: it is likely to lead back to egressd, and may lead into the workspace.
const FOLDERS: [&str; 4] = [
    "/bin",
    "/usr/bin",
    "/usr/local/bin",
    "/run/current-system/sw/bin",
];

/// A command line that was meant for a shell.
#[derive(Debug, PartialEq)]
struct Call<'a> {
    /// The shell that egressd was called by the name of.
    name: Option<&'static str>,
    /// egressd's own `--policy` and `--state`.
    own: &'a [OsString],
    arguments: &'a [OsString],
}

/// The command line of the `run` or `exec` that `words` stand for, if they were meant for a shell. Inside a
/// sandbox, this process becomes the real shell instead.
pub(crate) fn as_run(words: &[OsString]) -> Result<Option<Vec<OsString>>> {
    let Some(call) = Call::of(words) else {
        return Ok(None);
    };
    let shell = real_shell(call.name)?;
    if egressd_sandbox_launch::is_in_a_sandbox() {
        let cause = Command::new(&shell).args(call.arguments).exec();
        return Err(cause).with_context(|| format!("cannot run {}", shell.display()));
    }
    let name = setting("EGRESSD_NAME");
    let verb = if name.is_some() { "exec" } else { "run" };
    let mut line = vec!["egressd".into(), verb.into(), "--as-shell".into()];
    line.extend_from_slice(call.own);
    if let Some(workspace) = setting("EGRESSD_WORKSPACE") {
        line.extend(["--repo".into(), workspace]);
    }
    line.extend(name);
    line.extend(["--".into(), shell.into()]);
    line.extend_from_slice(call.arguments);
    Ok(Some(line))
}

impl<'a> Call<'a> {
    fn of(words: &'a [OsString]) -> Option<Self> {
        let (program, rest) = words.split_first()?;
        let program = Path::new(program)
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        let program = program
            .trim_start_matches('-')
            .trim_start_matches("egressd-");
        let name = SHELLS.into_iter().find(|shell| *shell == program);
        let mut arguments = rest;
        while let [flag, after @ ..] = arguments {
            match flag.to_string_lossy().split_inclusive('=').next() {
                Some("--policy" | "--state") => arguments = after.get(1..)?,
                Some("--policy=" | "--state=") => arguments = after,
                _ => break,
            }
        }
        (name.is_some() || asks_for_a_shell(arguments)).then(|| Self {
            name,
            own: &rest[..rest.len() - arguments.len()],
            arguments,
        })
    }
}

/// Whether the leading options have one that only a shell takes: `-c`, `-i`, `-l` or `-s`.
fn asks_for_a_shell(arguments: &[OsString]) -> bool {
    let mut words = arguments.iter().map(|word| word.to_string_lossy());
    while let Some(word) = words.next() {
        let takes_a_value = match word.as_bytes() {
            b"--login" | b"--noprofile" | b"--norc" | b"--posix" => return true,
            b"--rcfile" | b"--init-file" => true,
            [b'-' | b'+', letters @ ..] if letters.iter().all(u8::is_ascii_alphabetic) => {
                if letters.iter().any(|letter| b"cils".contains(letter)) {
                    return true;
                }
                matches!(letters.last(), Some(b'o' | b'O'))
            }
            _ => return false,
        };
        if takes_a_value {
            words.next();
        }
    }
    false
}

fn real_shell(name: Option<&str>) -> Result<PathBuf> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let own = identity(Path::new("/proc/self/exe"));
    let is_another = |path: &PathBuf| path.is_file() && identity(path) != own;
    if let Some(chosen) = setting("EGRESSD_SHELL") {
        return Some(chosen.into())
            .filter(|path: &PathBuf| path.is_absolute() && is_another(path))
            .context("EGRESSD_SHELL must be the absolute path of a shell other than egressd");
    }
    let names = name.map_or(vec!["bash", "sh"], |name| vec![name]);
    // Where egressd has taken the shell's own place, the shell is kept beside it.
    let files = names
        .iter()
        .flat_map(|name| [name.to_string(), format!("{name}.real")]);
    files
        .flat_map(|file| FOLDERS.map(|folder| Path::new(folder).join(&file)))
        .find(is_another)
        .with_context(|| {
            format!(
                "there is no {}; name a shell in EGRESSD_SHELL",
                names.join(" or ")
            )
        })
}

fn setting(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(Into::into).collect()
    }

    #[test]
    fn a_shells_options_are_told_from_egressds() {
        for line in [
            "egressd -c true",
            "egressd -lc true",
            "egressd -c -l true",
            "egressd -euo pipefail -c true",
            "egressd +x -O extglob -c true",
            "egressd --noprofile --norc -eo pipefail step.sh",
            "egressd --policy=p --state s -i",
            "/opt/shims/bash run",
            "-zsh",
            "egressd-sh --version",
        ] {
            assert!(Call::of(&words(line)).is_some(), "{line}");
        }
        for line in [
            "egressd",
            "egressd -h",
            "egressd -V",
            "egressd --json audit log",
            "egressd --policy -c run",
            "egressd --policy",
            "egressd run -- sh -c true",
            "egressd -o -c",
        ] {
            assert_eq!(Call::of(&words(line)), None, "{line}");
        }
    }
}
