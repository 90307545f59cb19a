//! What an exec would run: the file under each of its names, and what that hands over to.

mod binfmt;
mod file;
mod installed;
mod loader;
mod script;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use egressd_policy::{CommandRules, Program};
use egressd_sandbox_launch::Mounts;
use rustix::io::Errno;

use crate::Call;
use crate::view::Found;
use binfmt::Format;
use file::{Executable, find_here};
use installed::Installed;
pub use script::interpreter_of;

/// The kernel's own limits: on one argument, on all with their pointers, and on interpreters.
const MAX_ARGUMENT_BYTES: usize = 128 << 10;
const MAX_ARGUMENTS_BYTES: usize = 6 << 20;
const MAX_DEPTH: usize = 6;
/// Programs that become the one that their first argument names.
const MULTI_CALL: &[&str] = &["busybox", "toybox", "coreutils", "uutils", "uu-coreutils"];

/// An exec that the kernel would carry out.
#[derive(PartialEq)]
#[non_exhaustive]
pub struct Exec {
    /// As the caller gave them. The first is whatever it chose.
    pub argv: Vec<OsString>,
    /// The file, with every link followed.
    pub file: PathBuf,
    /// That file, and then each interpreter, loaded program or applet.
    pub programs: Vec<Program>,
}

/// Why an exec gets no verdict.
#[derive(Debug, PartialEq, Eq)]
pub enum Unjudged {
    /// The kernel would refuse it too, as it does most tries of a search along PATH.
    Fails(Errno),
    /// What it would run cannot be told.
    Opaque(&'static str),
}

impl From<Errno> for Unjudged {
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::PERM => Self::Opaque("the process that starts it is closed to the supervisor"),
            Errno::MFILE | Errno::NFILE => Self::Opaque("the supervisor is out of descriptors"),
            errno => Self::Fails(errno),
        }
    }
}

type Finder<'f> = &'f dyn Fn(&Path) -> rustix::io::Result<Found>;

/// Judges the commands of one sandbox.
pub struct Examiner {
    rules: CommandRules,
    installed: Installed,
    formats: Vec<Format>,
}

impl Examiner {
    /// `search_path` is the PATH that the sandbox starts with.
    pub fn new(rules: CommandRules, mounts: Mounts, search_path: &OsStr) -> Self {
        Self {
            rules,
            installed: Installed::new(mounts, search_path),
            formats: Format::all(),
        }
    }

    /// For a sandbox whose command may mount.
    #[must_use]
    pub fn nested(mut self, is_nested: bool) -> Self {
        self.installed.is_nested = is_nested;
        self
    }

    pub fn is_nested(&self) -> bool {
        self.installed.is_nested
    }

    pub fn rules(&self) -> &CommandRules {
        &self.rules
    }

    /// `call` is an execve or an execveat.
    pub fn examine(&self, call: &Call) -> Result<Exec, Unjudged> {
        let (from, path, argv, flags) = match call.arguments() {
            [path, argv, ..] if call.number() == libc::SYS_execve => {
                (libc::AT_FDCWD, path, argv, 0)
            }
            [from, path, argv, _, flags, _] => (from as i32, path, argv, flags as i32),
        };
        let path = call.memory().path(path)?;
        let found = match path.as_os_str().is_empty() && flags & libc::AT_EMPTY_PATH != 0 {
            true => Found::new(call.place(from)?),
            false => call.find(from, &path)?,
        };
        if flags & libc::AT_SYMLINK_NOFOLLOW != 0 && !found.links.is_empty() {
            return Err(Errno::LOOP.into());
        }
        let file = Executable::check(found)?;
        // What the kernel calls the file when it hands it to an interpreter.
        let called = match from == libc::AT_FDCWD || path.is_absolute() {
            true => path,
            false => Path::new(&format!("/dev/fd/{from}"))
                .join(path)
                .components()
                .collect(),
        };
        let find = |path: &Path| call.find(libc::AT_FDCWD, path);
        self.unfold(&find, file, called, read_argv(call, argv)?)
    }

    /// The same for a command that has not been started, as this process sees the files. One that
    /// is not there is known by its name or path alone.
    pub fn foresee(&self, argv: Vec<OsString>, folder: &Path) -> Result<Exec, Unjudged> {
        let called = PathBuf::from(argv.first().ok_or(Errno::NOENT)?);
        let is_bare = !called.as_os_str().as_encoded_bytes().contains(&b'/');
        let find = |path: &Path| find_here(&folder.join(path));
        let path = match is_bare {
            true => self.installed.search(&called).next(),
            false => Some(called.clone()).filter(|path| folder.join(path).exists()),
        };
        if let Some(path) = path {
            return self.unfold(&find, Executable::check(find(&path)?)?, path, argv);
        }
        let mut program = Program::named(&name_of(&called), &argv[1..]);
        let mut file = called;
        if !is_bare {
            file = folder.join(file).components().collect();
            program.installed_names.clear();
            self.installed.add_path(&mut program, file.clone());
        }
        Ok(Exec {
            argv,
            file,
            programs: vec![program],
        })
    }

    /// Follows one program to the next, as far as the kernel and the dynamic loader would.
    fn unfold(
        &self,
        find: Finder,
        mut file: Executable,
        mut called: PathBuf,
        argv: Vec<OsString>,
    ) -> Result<Exec, Unjudged> {
        let mut words = argv.clone();
        let mut exec = Exec {
            argv,
            file: file.path.clone(),
            programs: Vec::new(),
        };
        for _ in 0..MAX_DEPTH {
            let (first, arguments) = match words.split_first() {
                Some((first, arguments)) => (name_of(first.as_ref()), arguments),
                None => (String::new(), &[][..]),
            };
            // A login shell has a dash before its name.
            let first = first.strip_prefix('-').unwrap_or(&first);
            let mut program = self.installed.describe(&self.rules, &file, arguments);
            program.other_names.push(first.to_owned());
            let applets = self.applets(&file, &program, first, arguments);
            exec.programs.push(program);
            let head = script::head(&file)?;
            let format = self.formats.iter().find(|it| it.covers(&called, &head));
            let next = if let Some(format) = format {
                let interpreter = PathBuf::from(&format.interpreter);
                let mut line = vec![format.interpreter.clone(), called.into()];
                line.extend_from_slice(if format.keeps_first_word {
                    &words
                } else {
                    arguments
                });
                match find(&interpreter) {
                    Ok(found) => (Executable::check(found)?, interpreter, line),
                    // The kernel may have held it open since before there was a sandbox.
                    Err(_) => {
                        let unseen = Program::named(&name_of(&interpreter), &line[1..]);
                        exec.programs.push(unseen);
                        return Ok(exec);
                    }
                }
            } else if let Some(mut line) = script::interpreter(&head) {
                let interpreter = PathBuf::from(&line[0]);
                line.push(called.into());
                line.extend_from_slice(arguments);
                (Executable::check(find(&interpreter)?)?, interpreter, line)
            } else if let Some((path, line)) = loader::program(&file, arguments)? {
                match find(&path).and_then(Executable::read) {
                    // glibc looks for a bare name among the libraries, and musl in the folder.
                    found if !path.as_os_str().as_encoded_bytes().contains(&b'/') => {
                        let mut unseen = Program::with_arguments(line[1..].to_vec());
                        unseen.other_names = [&path, Path::new(&line[0])].map(name_of).into();
                        exec.programs.push(unseen);
                        let Ok(found) = found else { return Ok(exec) };
                        (found, path, line)
                    }
                    found => (found?, path, line),
                }
            } else {
                exec.programs.extend(applets);
                return Ok(exec);
            };
            (file, called, words) = next;
        }
        Err(Errno::LOOP.into())
    }

    /// What a program with several personalities would become: the one that `first`, its
    /// `argv[0]`, names, or for BusyBox and its like the one in its first argument.
    fn applets(
        &self,
        file: &Executable,
        program: &Program,
        first: &str,
        mut arguments: &[OsString],
    ) -> Option<Program> {
        let is_bundle = |name: &str| MULTI_CALL.iter().any(|bundle| name.starts_with(bundle));
        let (own, mut name) = (name_of(&file.path), first.to_owned());
        while is_bundle(&name) && (is_bundle(&own) || file.stat.st_nlink > 1) {
            let (word, rest) = arguments.split_first()?;
            let word = name_of(word.as_ref());
            // GNU's spelling.
            name = match word.split_once('=') {
                Some((option, applet)) if option.starts_with("--coreutils-prog") => {
                    name_of(applet.as_ref())
                }
                _ if word.starts_with('-') => return None,
                _ => word,
            };
            arguments = rest;
        }
        let is_given = name == first && (name == own || program.installed_names.contains(&name));
        if is_given || name.is_empty() {
            return None;
        }
        let path = match self.installed.place_of(&name, &file.stat) {
            Some(path) => path,
            None if is_bundle(&own) || name != first => file.path.with_file_name(name),
            None => return None,
        };
        let mut applet = Program::with_arguments(arguments.to_vec());
        self.installed.add_path(&mut applet, path);
        Some(applet)
    }
}

fn name_of(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

fn read_argv(call: &Call, table: u64) -> rustix::io::Result<Vec<OsString>> {
    const POINTER_BYTES: usize = size_of::<u64>();
    let (mut pointers, mut strings) = (call.memory(), call.memory());
    let (mut argv, mut room) = (Vec::new(), MAX_ARGUMENTS_BYTES);
    if table == 0 {
        return Ok(argv);
    }
    loop {
        let address = pointers.pointer(table.wrapping_add((argv.len() * POINTER_BYTES) as u64))?;
        if address == 0 {
            return Ok(argv);
        }
        let word = strings
            .string(address, MAX_ARGUMENT_BYTES)?
            .ok_or(Errno::TOOBIG)?;
        room = (room.checked_sub(word.len() + 1 + POINTER_BYTES)).ok_or(Errno::TOOBIG)?;
        argv.push(OsString::from_vec(word));
    }
}
