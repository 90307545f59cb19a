//! Package caches that a command can fill without poisoning the host's. It sees the host's content,
//! and what it writes lands in a store that belongs to its workspace.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::thread::{self, JoinHandle};

use super::Rules;
use super::builder::Builder;
use crate::{Error, HomeLayer, Mount};

/// How many commands may run in one workspace at once, each with caches of its own.
const MAX_SLOTS: usize = 256;
/// Inside the sandbox, for the tools that have no folder on the host yet.
const SPARE: &str = "/run/egressd/cache";

/// A tool's folder, the variable that moves it, and its parts that are caches (none: all of it).
const CACHES: &[(&str, Option<&str>, &[&str])] = &[
    ("~/.cache", Some("XDG_CACHE_HOME"), &[]),
    ("~/.npm", Some("npm_config_cache"), &[]),
    ("~/.cargo", Some("CARGO_HOME"), &["registry", "git"]),
    ("~/go", Some("GOPATH"), &["pkg"]),
    ("~/.gradle", Some("GRADLE_USER_HOME"), &[]),
    ("~/.m2", None, &["repository"]),
    ("~/.nuget/packages", None, &[]),
    ("~/.yarn/berry", None, &[]),
    ("~/.bun/install/cache", None, &[]),
    ("~/.local/share/pnpm/store", None, &[]),
];

/// Without mounts, variables send each tool to SPARE: its usual folder, the variable, and the option
/// if that holds a list of them.
const MOVED: &[(&str, &str, &str)] = &[
    ("~/.cache", "XDG_CACHE_HOME", ""),
    ("~/.npm", "npm_config_cache", ""),
    ("~/.cargo", "CARGO_HOME", ""),
    ("~/go", "GOPATH", ""),
    ("~/.gradle", "GRADLE_USER_HOME", ""),
    ("~/.m2/repository", "MAVEN_OPTS", "-Dmaven.repo.local="),
    ("~/.nuget/packages", "NUGET_PACKAGES", ""),
    ("~/.yarn/berry", "YARN_GLOBAL_FOLDER", ""),
    ("~/.bun/install/cache", "BUN_INSTALL_CACHE_DIR", ""),
    ("~/.local/share/pnpm", "PNPM_HOME", ""),
];
/// What must move with a tool's cache, since it lies in the same folder.
const SETTINGS: &[(&str, &[&str])] = &[
    ("CARGO_HOME", &["config.toml"]),
    (
        "GRADLE_USER_HOME",
        &["gradle.properties", "init.gradle", "init.d"],
    ),
];

fn spare_for(default: &str) -> PathBuf {
    Path::new(SPARE).join(default.trim_start_matches(['~', '/', '.']))
}

fn add_redirects(builder: &mut Builder) {
    for &(default, variable, option) in MOVED {
        let chosen = builder
            .around
            .variables
            .get(variable)
            .filter(|_| option.is_empty());
        let usual = || Some(builder.around.home?.join(default.strip_prefix("~/")?));
        let folder = chosen.map(PathBuf::from).or_else(usual).unwrap_or_default();
        let mounts = &mut builder.layout.mounts;
        if !mounts.writes_through(&folder) {
            let settings = SETTINGS.iter().filter(|(name, _)| *name == variable);
            let names = settings.flat_map(|(_, names)| *names);
            let linked: Vec<_> = names.map(|name| folder.join(name)).collect();
            mounts.redirect(variable, option, &spare_for(default), &linked);
        }
    }
}

pub(super) fn add(builder: &mut Builder, rules: &Rules) -> Result<(), Error> {
    let unusable = |path: &Path| {
        let path = path.display().to_string();
        move |cause| {
            Error::rule(
                path,
                format_args!("as the store for package caches: {cause}"),
            )
        }
    };
    let mut slot = match &rules.cache_store {
        Some(store) if rules.create_nothing => Some(Slot::unused(store)),
        Some(store) => Some(Slot::take(store).map_err(unusable(store))?),
        None => None,
    };
    let home = builder.around.home;
    for path in find(builder, !rules.create_nothing)
        .into_iter()
        .chain([SPARE.into()])
    {
        let Some(slot) = &mut slot else {
            builder.layout.mounts.set(path, Mount::Private);
            continue;
        };
        // Under a read list the host's content is not to be seen.
        let is_warm = rules.read.is_none() && path != Path::new(SPARE);
        let base = home
            .filter(|home| path.starts_with(home))
            .or(path.parent())
            .unwrap_or(&path);
        let within = path.strip_prefix(base).unwrap_or(&path).into();
        let store = slot.store_for(base).map_err(unusable(&slot.folder))?;
        let mount = Mount::Cache {
            base: is_warm.then(|| base.into()),
            store: store.into(),
            within,
        };
        builder.layout.mounts.set(&path, mount);
    }
    let is_plain =
        |home: &&Path| builder.layout.mounts.covering(home).is_none() && home.parent().is_some();
    if let Some((home, slot)) = home.filter(is_plain).zip(slot.as_mut())
        && rules.home_layer
        && rules.read.is_none()
    {
        let store = slot.store_for(home).map_err(unusable(&slot.folder))?;
        builder.layout.mounts.set_home_layer(Some(HomeLayer {
            home: home.into(),
            store: store.into(),
        }));
        // What the user shows on purpose is the host's, as it changes.
        for folder in builder.layout.exposed.iter().filter(|path| path.is_dir()) {
            if builder.layout.mounts.is_layered(folder) {
                builder.layout.mounts.set(folder, Mount::ReadOnly);
            }
        }
    }
    builder.layout.caches = slot;
    add_redirects(builder);
    Ok(())
}

/// The host's cache folders that no other rule speaks for. Tools that have none are sent to SPARE.
fn find(builder: &mut Builder, may_create: bool) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for &(default, variable, parts) in CACHES {
        let rule = variable.map_or(default.into(), |name| format!("${{{name}:-{default}}}"));
        let Ok(pattern) = builder.around.expand(&rule) else {
            continue;
        };
        let folder = builder.resolve(&pattern.literal);
        let mounts = &builder.layout.mounts;
        if mounts.writes_through(&folder.real) {
            continue;
        }
        if !folder.exists || mounts.conceals(&folder.real) {
            let spare = spare_for(default);
            builder
                .layout
                .variables
                .extend(variable.map(|name| (name, spare.into())));
            continue;
        }
        for part in if parts.is_empty() { &["."] } else { parts } {
            let path = builder.resolve(&folder.real.join(part));
            // A mount needs a folder to stand on. The tool would make the same one.
            let is_there = path.real.is_dir()
                || (!path.exists
                    && path.links.is_empty()
                    && (!may_create || fs::create_dir(&path.real).is_ok()));
            let is_spoken_for = mounts
                .covering(&path.real)
                .is_some_and(|(at, mount)| at == path.real || *mount != Mount::ReadOnly);
            if is_there && !is_spoken_for {
                found.push(path.real);
            }
        }
    }
    found
}

/// One command's share of a workspace's store: overlayfs lets only one mount use an upper folder.
pub(super) struct Slot {
    folder: PathBuf,
    stores: BTreeSet<PathBuf>,
    lock: Option<File>,
    tidying: OnceLock<io::Result<JoinHandle<()>>>,
}

impl Slot {
    fn take(store: &Path) -> io::Result<Self> {
        for number in 0..MAX_SLOTS {
            let folder = store.join(number.to_string());
            fs::create_dir_all(&folder)?;
            let lock = File::open(&folder)?;
            match lock.try_lock() {
                Ok(()) => {
                    return Ok(Self {
                        folder: folder.canonicalize()?,
                        stores: BTreeSet::new(),
                        lock: Some(lock),
                        tidying: OnceLock::new(),
                    });
                }
                Err(fs::TryLockError::WouldBlock) => {}
                Err(fs::TryLockError::Error(error)) => return Err(error),
            }
        }
        Err(io::Error::other(format!(
            "{MAX_SLOTS} commands are running in this workspace"
        )))
    }

    fn unused(store: &Path) -> Self {
        Self {
            folder: store.into(),
            stores: BTreeSet::new(),
            lock: None,
            tidying: OnceLock::new(),
        }
    }

    /// Removing folders can wait on the disk, so it is done while the sandbox is being torn down.
    pub(super) fn start_tidying(&self) {
        let stores = self.stores.clone();
        if !stores.iter().any(|store| store.join("work/work").exists()) {
            return;
        }
        self.tidying.get_or_init(|| {
            thread::Builder::new().spawn(move || stores.iter().for_each(|store| clear_work(store)))
        });
    }

    fn store_for(&mut self, base: &Path) -> io::Result<PathBuf> {
        let store = self.folder.join(base.to_string_lossy().replace('/', "%"));
        if self.lock.is_some() && self.stores.insert(store.clone()) {
            fs::create_dir_all(store.join("upper"))?;
            fs::create_dir_all(store.join("work"))?;
            clear_work(&store);
        }
        Ok(store)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        match self.tidying.take() {
            Some(Ok(thread)) => drop(thread.join()),
            _ => self.stores.iter().for_each(|store| clear_work(store)),
        }
    }
}

/// Overlayfs leaves a marker that forbids the next mount, in a folder that `rm -r` cannot enter.
fn clear_work(store: &Path) {
    let work = store.join("work/work");
    for folder in [
        work.clone(),
        work.join("incompat"),
        work.join("incompat/volatile"),
    ] {
        if fs::set_permissions(folder, Permissions::from_mode(0o700)).is_err() {
            break;
        }
    }
    let _ = fs::remove_dir_all(work);
}
