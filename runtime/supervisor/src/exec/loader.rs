//! The dynamic loader as a command: `ld.so [OPTION]... PROGRAM [ARGUMENT]...` runs PROGRAM with no
//! exec of its own.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::{Executable, Unjudged, name_of};

/// glibc's and musl's options, by what they do.
const WITH_VALUE: &[&str] = &[
    "--argv0",
    "--audit",
    "--glibc-hwcaps-mask",
    "--glibc-hwcaps-prepend",
    "--inhibit-rpath",
    "--library-path",
    "--preload",
];
const WITHOUT_VALUE: &[&str] = &["--inhibit-cache"];
const RUN_NOTHING: &[&str] = &[
    "--help",
    "--list",
    "--list-diagnostics",
    "--list-tunables",
    "--verify",
    "--version",
];

/// If `file` is a loader that would run a program: that program, and its `argv`.
pub(super) fn program(
    file: &Executable,
    arguments: &[OsString],
) -> Result<Option<(PathBuf, Vec<OsString>)>, Unjudged> {
    let mut paths = file.links.iter().chain([&file.path]);
    // musl's C library is its loader too.
    let is_loader = |name: String| {
        ["ld-", "ld.so", "ld64.so", "libc.musl-"]
            .iter()
            .any(|start| name.starts_with(start))
            && name.contains(".so")
            || name == "libc.so"
    };
    match paths.any(|path| is_loader(name_of(path))) {
        true => parse(arguments),
        false => Ok(None),
    }
}

fn parse(arguments: &[OsString]) -> Result<Option<(PathBuf, Vec<OsString>)>, Unjudged> {
    let (mut words, mut first) = (arguments.iter(), None);
    let program = loop {
        let word = words.next();
        let Some(option) = word
            .map(|word| word.as_bytes())
            .filter(|word| word.starts_with(b"--"))
        else {
            break word;
        };
        let mut parts = option.splitn(2, |&byte| byte == b'=');
        let name = String::from_utf8_lossy(parts.next().unwrap_or(option));
        match &*name {
            "--" => break words.next(),
            name if RUN_NOTHING.contains(&name) => return Ok(None),
            name if WITHOUT_VALUE.contains(&name) => {}
            name if WITH_VALUE.contains(&name) => {
                let joined = parts.next().map(OsStr::from_bytes);
                let value = joined.or_else(|| words.next().map(OsString::as_os_str));
                first = value.filter(|_| name == "--argv0").or(first);
            }
            _ => {
                return Err(Unjudged::Opaque(
                    "the dynamic loader is given an unknown option",
                ));
            }
        }
    };
    Ok(program.map(|program| {
        let argv = [first.unwrap_or(program).to_owned()].into_iter();
        (program.into(), argv.chain(words.cloned()).collect())
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(line: &str) -> Result<String, Unjudged> {
        let arguments: Vec<_> = line.split_whitespace().map(OsString::from).collect();
        let shown = |(path, argv): (PathBuf, Vec<OsString>)| {
            format!("{}: {}", path.display(), argv.join(" ".as_ref()).display())
        };
        Ok(parse(&arguments)?.map(shown).unwrap_or_default())
    }

    #[test]
    fn the_program_is_found_behind_the_options() {
        for (line, expected) in [
            ("/bin/rm -r", "/bin/rm: /bin/rm -r"),
            (
                "--library-path /bin/true --inhibit-cache /bin/rm",
                "/bin/rm: /bin/rm",
            ),
            ("--preload --list /bin/rm --help", "/bin/rm: /bin/rm --help"),
            ("--argv0 rm /bin/busybox -r", "/bin/busybox: rm -r"),
            ("--argv0=rm -- --odd", "--odd: rm"),
            ("--verify /bin/rm", ""),
            ("--argv0", ""),
        ] {
            assert_eq!(runs(line).as_deref(), Ok(expected), "{line}");
        }
        assert!(runs("--new value /bin/rm").is_err());
    }
}
