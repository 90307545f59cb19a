//! From the file rules to a container's mounts: the workspace, and the rules inside it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use super::stage::Stage;
use super::{Container, HOME, PRIVATE, STAGE};
use crate::error::During;
use crate::inside::system_files;
use crate::{Error, Gap, Layer, Mount, Mounts};

/// Each is an argument of the engine's, and takes it some milliseconds.
const MAX_BINDS: usize = 1000;

#[derive(Clone)]
pub(super) struct Bind {
    source: PathBuf,
    target: PathBuf,
    is_writable: bool,
}

impl Bind {
    pub(super) fn read_only(source: impl Into<PathBuf>, target: impl Into<PathBuf>) -> Self {
        Self {
            source: source.into(),
            target: target.into(),
            is_writable: false,
        }
    }

    fn writable(path: &Path) -> Self {
        Self {
            is_writable: true,
            ..Self::read_only(path, path)
        }
    }

    /// The value is a line of CSV. A file's name must not be able to add a field to it.
    pub(super) fn argument(&self) -> Result<String, Error> {
        let field = |key, path: &Path| {
            let plain = |text: &&str| !text.contains(char::is_control) && text.trim() == *text;
            let why = "a container engine cannot be given this name";
            let text = path.to_str().filter(plain);
            let text = text.ok_or_else(|| Error::rule(path.display(), why))?;
            Ok(match text.contains([',', '"']) {
                true => format!("\"{key}={}\"", text.replace('"', "\"\"")),
                false => format!("{key}={text}"),
            })
        };
        let (source, target) = (
            field("source", &self.source)?,
            field("target", &self.target)?,
        );
        let mode = if self.is_writable { "" } else { ",readonly" };
        Ok(format!("--mount=type=bind,{source},{target}{mode}"))
    }
}

pub(super) struct View {
    pub(super) binds: Vec<Bind>,
    /// The rules that mean something in the container.
    pub(super) inside: Mounts,
    pub(super) guards: Vec<PathBuf>,
}

impl View {
    pub(super) fn of(
        container: &Container,
        mounts: &mut Mounts,
        stage: &Stage,
        gaps: &mut Vec<Gap>,
    ) -> Result<Self, Error> {
        let table = system_files::read_socket_table(File::open("/proc/self/net/unix"))?;
        system_files::hide_host_sockets(mounts, &table);
        let workspace = &container.workspace;
        let mut inside = Mounts::default();
        for folder in PRIVATE.into_iter().chain(["/dev/shm"]) {
            inside.set(folder, Mount::Private);
        }
        let mut binds = BTreeMap::new();
        let within = mounts
            .iter()
            .filter(|(path, _)| path.starts_with(workspace));
        for (number, (path, mount)) in within.enumerate() {
            let name = number.to_string();
            let bind = bind_for(path, mount, name.as_ref(), stage, &binds);
            if let Some(bind) = bind.during(Layer::Container, format_args!("{path:?}"))? {
                binds.insert(path, bind);
                inside.set(path, mount.clone());
            }
        }
        mounts.guarded().for_each(|path| inside.guard(path));
        let guards = binds.values().filter(|bind| !bind.is_writable);
        let guards = guards.map(|bind| bind.target.clone()).collect();
        let (links, folders): (Vec<_>, Vec<_>) = to_pin(mounts, workspace)
            .into_iter()
            .partition(|path| path.is_symlink());
        binds.extend(folders.into_iter().map(|path| (path, Bind::writable(path))));
        if binds.len() > MAX_BINDS {
            let detail = format!("the file rules come to more than {MAX_BINDS} mounts");
            return Err(Error::layer(Layer::Container, detail));
        }
        gaps.extend(report(mounts, workspace, &links));

        let mut binds: Vec<_> = binds.into_values().collect();
        binds.push(Bind::read_only(stage.path(), STAGE));
        for (path, content) in system_files().iter().chain(&container.files) {
            let name = format!("file-{}", binds.len());
            let source = stage.add(name.as_ref(), Some(content));
            let source = source.during(Layer::Container, "making its files")?;
            binds.push(Bind::read_only(source, path));
        }
        Ok(Self {
            binds,
            inside,
            guards,
        })
    }
}

fn bind_for(
    path: &Path,
    mount: &Mount,
    name: &Path,
    stage: &Stage,
    earlier: &BTreeMap<&Path, Bind>,
) -> io::Result<Option<Bind>> {
    // The engine would make what is missing, and follow a link.
    let Some(found) = path.symlink_metadata().ok().filter(|one| !one.is_symlink()) else {
        return Ok(None);
    };
    let empty = (!found.is_dir()).then_some(&b""[..]);
    let above = path.ancestors().skip(1).find_map(|path| earlier.get(path));
    if let Some(mask) = above.filter(|above| above.source != above.target) {
        if *mount == Mount::Hide {
            return Ok(None);
        }
        let rest = path.strip_prefix(&mask.target).map_err(io::Error::other)?;
        stage.add(&mask.source.join(rest), empty)?;
    }
    let source = match mount {
        Mount::Write => return Ok(Some(Bind::writable(path))),
        Mount::ReadOnly | Mount::Socket => path.into(),
        Mount::File(content) => stage.add(name, Some(content))?,
        _ => stage.add(name, empty)?,
    };
    Ok(Some(Bind::read_only(source, path)))
}

/// A mount moves with a renamed parent, unless that is a mount point too.
fn to_pin<'a>(mounts: &'a Mounts, workspace: &Path) -> BTreeSet<&'a Path> {
    let restricted = mounts.iter().filter(|(_, mount)| **mount != Mount::Write);
    let is_movable = |path: &&Path| {
        matches!(mounts.covering(path), Some((root, Mount::Write)) if root != *path)
            && path.starts_with(workspace)
            && (path.is_dir() || path.is_symlink())
    };
    let parents = restricted.filter_map(|(path, _)| path.parent());
    (parents.chain(mounts.pinned()).flat_map(Path::ancestors))
        .filter(is_movable)
        .collect()
}

fn report(mounts: &Mounts, workspace: &Path, links: &[&Path]) -> Vec<Gap> {
    let granted = mounts.iter().filter(|(path, mount)| {
        matches!(mount, Mount::Write | Mount::Socket | Mount::Device)
            && !path.starts_with(workspace)
    });
    let granted: Vec<_> = granted.map(|(path, _)| path).collect();
    let remedy = "run without --container for that";
    let mut gaps = Vec::new();
    if !granted.is_empty() {
        let effect = format!("the command cannot reach {:.400}", format!("{granted:?}"));
        gaps.push(Gap::new("mounts outside the workspace", effect, remedy));
    }
    if !links.is_empty() {
        let effect = format!("the command can replace {:.400}", format!("{links:?}"));
        gaps.push(Gap::new("mounts on symbolic links", effect, remedy));
    }
    gaps
}

fn system_files() -> [(PathBuf, Vec<u8>); 4] {
    let uid = rustix::process::geteuid().as_raw();
    let gid = rustix::process::getegid().as_raw();
    // ssh and others refuse to work for a user without a name.
    let mut users = format!("root:x:0:0::{HOME}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n");
    if uid != 0 {
        users += &format!("agent:x:{uid}:{gid}::{HOME}:/bin/sh\n");
    }
    [
        ("/etc/passwd", users.as_str()),
        ("/etc/resolv.conf", "nameserver 127.0.0.1\n"),
        ("/etc/hosts", "127.0.0.1 localhost\n::1 localhost\n"),
        // It would put the image's code into the launcher.
        ("/etc/ld.so.preload", ""),
    ]
    .map(|(path, content)| (path.into(), content.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_add_a_field_to_a_mount() {
        let argument = |name: &str| Bind::read_only("/mask", name).argument().ok();
        assert_eq!(
            argument("/a,source=/\"b").as_deref(),
            Some(r#"--mount=type=bind,source=/mask,"target=/a,source=/""b",readonly"#)
        );
        assert_eq!(argument("/a\nb"), None);
        assert_eq!(argument("/a "), None);
    }
}
