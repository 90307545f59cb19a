//! Without mounts, what the plan puts at a path lies in a folder of the sandbox's own, and the
//! command's variables point there.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::error::During;
use crate::{Command, Error, Layer, Mount, Mounts, OWN_FOLDER, PROXY_ADDRESS};

/// Each is closed to every sandbox, and short enough to leave room for a socket's name.
const PLACES: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];
const TEMPORARY: &str = "tmp";
/// For the other private folders.
const PRIVATE: &str = "own";
const FILES: &str = "files";
const CACHES: &str = "unmounted";

pub(super) struct OwnFolder(PathBuf);

impl OwnFolder {
    pub(super) fn create() -> io::Result<Self> {
        let name = format!("egressd-{:012x}", RandomState::new().hash_one(0) >> 16);
        let create = |place: &str| {
            let path = fs::canonicalize(place)?.join(&name);
            let made = DirBuilder::new().mode(0o700).create(&path);
            made.map(|()| Self(path))
        };
        let [first, others @ ..] = PLACES;
        (others.into_iter()).fold(create(first), |made, place| made.or_else(|_| create(place)))
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    /// To be called when no process of the sandbox is left.
    pub(super) fn remove(&self) {
        if fs::remove_dir_all(&self.0).is_ok() {
            return;
        }
        // Some tools leave read-only folders.
        let mut ahead = vec![self.0.clone()];
        while let Some(folder) = ahead.pop() {
            let _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            ahead.extend(folders.map(|entry| entry.path()));
        }
        let _ = fs::remove_dir_all(&self.0);
    }
}

pub(super) struct StandIns<'p> {
    folder: &'p Path,
    mounts: &'p Mounts,
}

impl<'p> StandIns<'p> {
    pub(super) fn create(folder: &'p OwnFolder, mounts: &'p Mounts) -> Result<Self, Error> {
        let stand_ins = Self {
            folder: folder.path(),
            mounts,
        };
        for name in [TEMPORARY, PRIVATE, FILES] {
            make_folder(&folder.path().join(name)).during(Layer::Launcher, "making its folders")?;
        }
        for (path, mount) in mounts.iter() {
            if let Some(stand_in) = stand_ins.of(path) {
                make(path, mount, &stand_in).during(
                    Layer::Launcher,
                    format_args!("making a stand-in for {path:?}"),
                )?;
            }
        }
        Ok(stand_ins)
    }

    /// The plan's rules, and those for the stand-ins.
    pub(super) fn rules(&self) -> Mounts {
        let mut rules = self.mounts.clone();
        rules.set(self.folder.join(TEMPORARY), Mount::Write);
        rules.set(self.folder.join(PRIVATE), Mount::Write);
        rules.set(self.folder.join(FILES), Mount::ReadOnly);
        let caches = self.mounts.iter().filter_map(|(path, mount)| match mount {
            Mount::Cache { .. } => self.of(path),
            _ => None,
        });
        caches.for_each(|cache| rules.set(cache, Mount::Write));
        rules
    }

    fn of(&self, path: &Path) -> Option<PathBuf> {
        let (at, mount) = self.mounts.covering(path)?;
        let beneath = |folder: PathBuf, top: &Path| {
            let whole = folder.join(path.strip_prefix(top).ok()?);
            Some(whole.components().collect())
        };
        let root = Path::new("/");
        match mount {
            Mount::File(_) | Mount::Amended { .. } => beneath(self.folder.join(FILES), root),
            Mount::Private if at == "/tmp" => beneath(self.folder.join(TEMPORARY), at),
            Mount::Private => beneath(self.folder.join(PRIVATE), root),
            // Beside the store, whose name has a `%` in it, which tools take for an escape.
            Mount::Cache { store, .. } if at.starts_with(OWN_FOLDER) => {
                beneath(Path::new(store).with_file_name(CACHES), at)
            }
            _ => None,
        }
    }

    /// Runs in the confined process, so a link that an earlier command left leads nowhere new.
    pub(super) fn adapt(&self, command: &mut Command, proxy_port: Option<u16>) {
        let usual_proxy = format!("http://{PROXY_ADDRESS}");
        for (_, value) in &mut command.env {
            let path = Path::new(value);
            let is_rule = self.mounts.covering(path).is_some_and(|(at, _)| at == path);
            if let Some(stand_in) = self.of(path)
                && (is_rule || path.starts_with(OWN_FOLDER))
            {
                *value = stand_in.into();
            } else if let Some(port) = proxy_port.filter(|_| *value == *usual_proxy) {
                *value = format!("http://{}:{port}", PROXY_ADDRESS.ip()).into();
            }
        }
        let rules = self.rules();
        let temporary = self.folder.join(TEMPORARY);
        point(command, &rules, "TMPDIR", "", &temporary);
        for redirect in self.mounts.redirects() {
            let Some(stand_in) = self.of(redirect.path.as_ref()) else {
                continue;
            };
            for original in redirect
                .linked
                .iter()
                .map(Path::new)
                .filter(|file| file.exists())
            {
                let link = stand_in.join(original.file_name().unwrap_or_default());
                let _ = make_folder(&stand_in);
                let _ = std::os::unix::fs::symlink(original, link);
            }
            point(command, &rules, &redirect.name, &redirect.option, &stand_in);
        }
        // The name server answers every name, so a search domain must not be tried first.
        point(command, &rules, "RES_OPTIONS", "ndots:0", Path::new(""));
    }
}

/// Sets a variable to `path`, unless it names a writable place already. With an `option`, the two
/// are added to the variable's words.
fn point(command: &mut Command, rules: &Mounts, name: &str, option: &str, path: &Path) {
    let position = command.env.iter().position(|(other, _)| other == name);
    let mut value = position.map_or_else(OsString::new, |at| command.env.remove(at).1);
    if !option.is_empty() {
        let space = if value.is_empty() { "" } else { " " };
        value.extend([OsStr::new(space), option.as_ref(), path.as_ref()]);
    } else if !rules.writes_through(value.as_ref()) {
        value = path.into();
    }
    command.env.push((name.into(), value));
}

fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn make(path: &Path, mount: &Mount, stand_in: &Path) -> io::Result<()> {
    let new_file = || {
        make_folder(stand_in.parent().unwrap_or(stand_in))?;
        File::create_new(stand_in)
    };
    match mount {
        Mount::File(content) => new_file()?.write_all(content),
        Mount::Amended {
            before,
            kept,
            after,
        } => {
            let (mut copy, mut original) = (new_file()?, File::open(path)?);
            copy.write_all(before)?;
            original.seek(io::SeekFrom::Start(kept.start))?;
            let length = kept.end.saturating_sub(kept.start);
            io::copy(&mut original.take(length), &mut copy)?;
            copy.write_all(after)
        }
        _ => make_folder(stand_in),
    }
}
