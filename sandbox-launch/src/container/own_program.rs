//! This program and the libraries that it needs, as mounts. With the host's loader they run in any
//! image: one with musl, an older glibc, or no C library at all.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;

use super::binds::Bind;
use crate::error::During;
use crate::{Error, Layer};

const PROGRAM: &str = "/.egressd/egressd";
const LOADER: &str = "/.egressd/loader";
const LIBRARIES: &str = "/.egressd/lib";

pub(super) struct OwnProgram {
    pub(super) binds: Vec<Bind>,
    /// Never empty.
    pub(super) argv: Vec<OsString>,
}

impl OwnProgram {
    pub(super) fn find() -> Result<Self, Error> {
        let step = "finding this program's libraries";
        let program = std::env::current_exe().during(Layer::Container, step)?;
        let maps = fs::read_to_string("/proc/self/maps").during(Layer::Container, step)?;
        let mut binds = vec![Bind::read_only(&program, PROGRAM)];
        let Some(loader) = loader_in(&maps) else {
            let argv = vec![PROGRAM.into()];
            return Ok(Self { binds, argv });
        };
        let listed = Command::new(loader).arg("--list").arg(&program).output();
        let listed = listed.during(Layer::Container, step)?.stdout;
        binds.push(Bind::read_only(loader, LOADER));
        for (name, path) in libraries_in(&String::from_utf8_lossy(&listed)) {
            let real = fs::canonicalize(path).during(Layer::Container, path)?;
            binds.push(Bind::read_only(real, Path::new(LIBRARIES).join(name)));
        }
        let argv = [LOADER, "--library-path", LIBRARIES, PROGRAM].map(OsString::from);
        let argv = argv.into();
        Ok(Self { binds, argv })
    }
}

/// None for a static program.
fn loader_in(maps: &str) -> Option<&str> {
    let mut files = maps
        .lines()
        .filter_map(|line| Some(&line[line.find('/')?..]));
    files.find(|file| {
        let name = file.rsplit('/').next().unwrap_or_default();
        name.starts_with("ld-") && name.contains(".so")
    })
}

/// From lines such as `libc.so.6 => /lib/libc.so.6 (0x7f00)`.
fn libraries_in(listing: &str) -> impl Iterator<Item = (&str, &str)> {
    listing.lines().filter_map(|line| {
        let (name, rest) = line.trim().split_once(" => ")?;
        Some((name, rest.rsplit_once(" (")?.0)).filter(|_| !name.contains('/'))
    })
}
