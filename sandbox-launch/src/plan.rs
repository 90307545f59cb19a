//! The plain data that goes to the launcher, and what comes back.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Backend, Calls, HomeLayer};

/// Where the proxy listens inside every sandbox. The port is above the ephemeral range and far
/// from those that development servers use.
pub const PROXY_ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 61080);

/// Holds egressd's own files inside every sandbox.
pub(crate) const OWN_FOLDER: &str = "/run/egressd";

/// The sandbox to build. By default the host's files are read-only, and /tmp, /var/tmp, /run, /dev
/// and /proc are the sandbox's own.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Plan {
    pub backend: Backend,
    /// Starts even where the file or the network boundary cannot be held.
    pub allow_unconfined: bool,
    /// For a supervisor that cannot do the [`Brokering`](crate::Brokering).
    pub lacks_broker: bool,
    /// For a supervisor that will hold the sandbox to its [`SocketRules`](crate::SocketRules), if it
    /// gets any. Otherwise, before Landlock ABI 9, only the sockets that exist at launch are closed.
    pub guards_sockets: bool,
    /// The caller's own limit, for a launcher that starts after it may have been raised.
    pub(crate) descriptor_limit: Option<u64>,
    pub mounts: Mounts,
    /// Ports to listen on at the sandbox's 127.0.0.1; see [`Listeners`](crate::Listeners).
    pub host_ports: Vec<u16>,
    /// Names that are taken out of /etc/hosts, so that they lead to the proxy.
    pub proxied_names: Vec<String>,
    /// Whether the sandbox gets a terminal of its own.
    pub terminal: bool,
    /// Whether the sandbox takes any number of commands, and outlasts them; see
    /// [`Sandbox::keep`](crate::Sandbox::keep). Each can then have a terminal of its own.
    pub is_lasting: bool,
    /// Whether more commands can start beside the one that it ends with; see
    /// [`Sandbox::open_to_guests`](crate::Sandbox::open_to_guests).
    pub takes_guests: bool,
    /// A name in the root folder, and where a link of that name leads. It takes namespaces.
    pub root_link: Option<(OsString, OsString)>,
    /// Uses no more of Landlock than this ABI version, as an older kernel would; 0 is none.
    pub max_landlock_abi: Option<u32>,
    /// The calls that wait for the supervisor's answer; see
    /// [`Sandbox::take_listener`](crate::Sandbox::take_listener).
    pub supervised: Vec<Calls>,
    /// Where seccomp gives no listener, those calls go unsupervised, and a gap says so.
    pub may_go_unsupervised: bool,
    /// Lets the command build sandboxes of its own, where that is safe; see
    /// [`Layers::is_nested`](crate::Layers::is_nested).
    pub nested: bool,
}

/// What stands at a path inside the sandbox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Mount {
    /// The host's file or folder, writable.
    Write,
    /// The host's file or folder, read-only.
    ReadOnly,
    /// An empty, read-only file or folder. If nothing is there yet, it is hidden when it appears.
    Hide,
    /// An empty, writable folder that ends with the sandbox.
    Private,
    /// A read-only file with this content. The path must exist, or lie in a private folder.
    File(Vec<u8>),
    /// A read-only copy of the `kept` bytes of the host's file, with others before and after them.
    /// The kernel makes the copy, so a large file does not slow the start.
    Amended {
        before: Vec<u8>,
        kept: std::ops::Range<u64>,
        after: Vec<u8>,
    },
    /// A host device, or a folder of them.
    Device,
    /// A host Unix socket, or a folder of them, that may be connected to.
    Socket,
    /// A writable folder whose changes land in `store/upper/within` and never reach the host's.
    /// It starts from the content of `base/within` where there is a base and overlayfs allows.
    Cache {
        base: Option<OsString>,
        store: OsString,
        within: OsString,
    },
}

/// What a command can do with the host's file. From the most closed to the most open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Hidden,
    ReadOnly,
    Writable,
}

impl Mount {
    /// Where the sandbox has a file of its own on top, the host's stays closed.
    pub fn access(&self) -> Access {
        match self {
            Self::Write => Access::Writable,
            Self::Hide | Self::Private | Self::File(_) => Access::Hidden,
            _ => Access::ReadOnly,
        }
    }
}

/// The sandbox's view of the files. Paths are absolute and lead through no symbolic link; the
/// longest one that covers a file decides.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Mounts {
    // Paths are kept as OsString, since serde refuses a PathBuf that is not UTF-8. A parent sorts
    // before its children either way.
    rules: BTreeMap<OsString, Mount>,
    pinned: Vec<OsString>,
    readable: Option<Vec<OsString>>,
    watched: Option<OsString>,
    /// Hidden paths without which no run is safe.
    vital: Vec<OsString>,
    /// Hidden paths at which nothing was, a moment before the launch.
    absent: BTreeSet<OsString>,
    redirects: Vec<Redirect>,
    /// Writable paths whose changes the supervisor may hold back from the host.
    guarded: Vec<OsString>,
    /// The folder beneath which it keeps those.
    held_store: Option<OsString>,
    home_layer: Option<HomeLayer>,
}

/// How a tool is sent to what the plan puts at `path`, where there are no mounts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Redirect {
    pub(crate) name: String,
    /// If not empty, the variable is a list of options, and this one goes before the path.
    pub(crate) option: String,
    pub(crate) path: OsString,
    /// The host's files that the tool expects to find there.
    pub(crate) linked: Vec<OsString>,
}

impl Mounts {
    /// Without mounts, the variable `name` will lead to the stand-in for `path`: as its value, or
    /// appended to a non-empty `option`.
    pub fn redirect(&mut self, name: &str, option: &str, path: &Path, linked: &[PathBuf]) {
        self.redirects.push(Redirect {
            name: name.into(),
            option: option.into(),
            path: path.into(),
            linked: linked.iter().map(Into::into).collect(),
        });
    }

    pub(crate) fn redirects(&self) -> &[Redirect] {
        &self.redirects
    }

    pub(crate) fn mark_vital(&mut self, path: &Path) {
        self.absent.remove(path.as_os_str());
        self.vital.push(path.into());
    }

    pub(crate) fn mark_absent(&mut self, path: &Path) {
        self.absent.insert(path.into());
    }

    /// The rules that have something to stand on. The others hide what appears during the run.
    pub(crate) fn present(&self) -> impl Iterator<Item = (&Path, &Mount)> {
        let is_absent = |path: &Path| {
            self.absent.contains(path.as_os_str()) && self.beneath(path).next().is_none()
        };
        (self.iter()).filter(move |(path, mount)| **mount != Mount::Hide || !is_absent(path))
    }

    pub(crate) fn vital(&self) -> impl Iterator<Item = &Path> {
        self.vital.iter().map(Path::new)
    }

    pub(crate) fn guard(&mut self, path: &Path) {
        self.guarded.push(path.into());
    }

    /// The guarded paths, each with all that lies beneath it. They need not exist.
    pub fn guarded(&self) -> impl Iterator<Item = &Path> {
        self.guarded.iter().map(Path::new)
    }

    /// Names the folder from which [`Dialer::show`](crate::Dialer::show) takes its files.
    pub fn set_held_store(&mut self, folder: &Path) {
        self.held_store = Some(folder.into());
    }

    pub(crate) fn held_store(&self) -> Option<&Path> {
        self.held_store.as_deref().map(Path::new)
    }

    pub fn home_layer(&self) -> Option<&HomeLayer> {
        self.home_layer.as_ref()
    }

    pub fn set_home_layer(&mut self, layer: Option<HomeLayer>) {
        self.home_layer = layer;
    }

    /// With no supervisor to hold their changes, the guarded paths that exist become read-only.
    pub(crate) fn freeze_guarded(&mut self) {
        // Nor could anything refuse the changes that the layer must not take.
        self.home_layer = None;
        for path in std::mem::take(&mut self.guarded) {
            match Path::new(&path).symlink_metadata() {
                Ok(found) if found.is_symlink() => self.pin(path),
                Ok(_) if self.writes_through(path.as_ref()) => self.set(path, Mount::ReadOnly),
                _ => {}
            }
        }
    }

    /// Whether, under [`Mediation`](crate::Mediation), a change at `path` is the supervisor's to
    /// make. Landlock's rights reach all the way down, so that includes a folder of the sandbox's
    /// own in which one of the host's is mounted.
    pub fn is_mediated(&self, path: &Path) -> bool {
        let is_hosts = |path: &Path| {
            !self
                .watched()
                .is_some_and(|watched| path.starts_with(watched))
        };
        match self.covering(path) {
            Some((_, Mount::Write)) => is_hosts(path),
            Some((folder, Mount::Private | Mount::Cache { .. })) => {
                let mut beneath = self.beneath(folder);
                beneath.any(|(inner, mount)| *mount == Mount::Write && is_hosts(inner))
            }
            Some(_) => false,
            None => self.is_layered(path),
        }
    }

    /// The rules for what lies in `folder`.
    pub fn beneath(&self, folder: &Path) -> impl Iterator<Item = (&Path, &Mount)> {
        // `0` comes right after `/`.
        let [first, end] =
            ["/", "0"].map(|last| OsString::from_iter([folder.as_os_str(), last.as_ref()]));
        (self.rules.range(first..end)).map(|(path, mount)| (Path::new(path), mount))
    }

    /// Whether any folder above `path` is writable, whatever rule lies between.
    pub(crate) fn lies_in_writable(&self, path: &Path) -> bool {
        let mut above = path.ancestors().skip(1);
        above.any(|folder| self.rules.get(folder.as_os_str()) == Some(&Mount::Write))
    }

    /// Puts `mount` at `path`, in place of any earlier rule for exactly that path.
    pub fn set(&mut self, path: impl AsRef<Path>, mount: Mount) {
        let plain: PathBuf = path.as_ref().components().collect();
        self.rules.insert(plain.into(), mount);
    }

    /// Keeps `path`, often a symbolic link, and the folders above it from being moved or removed.
    pub fn pin(&mut self, path: impl Into<PathBuf>) {
        self.pinned.push(path.into().into());
    }

    /// Adds to the list of readable paths. Once there is a list, only it and what a rule grants can
    /// be read.
    pub(crate) fn allow_reading(&mut self, path: impl Into<PathBuf>) {
        self.readable
            .get_or_insert_default()
            .push(path.into().into());
    }

    /// The rules, each folder before what lies in it.
    pub fn iter(&self) -> impl Iterator<Item = (&Path, &Mount)> {
        self.rules
            .iter()
            .map(|(path, mount)| (Path::new(path), mount))
    }

    /// The rule that decides `path`.
    pub fn covering<'a>(&self, path: &'a Path) -> Option<(&'a Path, &Mount)> {
        path.ancestors()
            .find_map(|above| Some((above, self.rules.get(above.as_os_str())?)))
    }

    /// The list of readable paths, if there is one.
    pub fn readable(&self) -> Option<impl Iterator<Item = &Path>> {
        Some(self.readable.as_ref()?.iter().map(Path::new))
    }

    /// Whether a write to `path` changes the host's file.
    pub fn writes_through(&self, path: &Path) -> bool {
        matches!(self.covering(path), Some((_, Mount::Write)))
    }

    /// Whether the host's file at `path` is out of sight behind a folder or file of the sandbox's.
    pub fn conceals(&self, path: &Path) -> bool {
        matches!(self.covering(path), Some((_, Mount::Hide | Mount::Private)))
    }

    pub fn set_if_absent(&mut self, path: impl AsRef<Path>, mount: Mount) {
        self.rules.entry(path.as_ref().into()).or_insert(mount);
    }

    /// The folder that the supervisor serves; see [`Preparing::watch_device`](crate::Preparing::watch_device).
    pub fn watched(&self) -> Option<&Path> {
        self.watched.as_deref().map(Path::new)
    }

    pub(crate) fn watch(&mut self, folder: &Path) {
        self.watched = Some(folder.into());
    }

    /// Drops the rules that the watched folder's server holds. A copy of the host's files that was
    /// mounted there would go round it.
    pub(crate) fn leave_to_server(&mut self) {
        let Some(folder) = self.watched().map(Path::to_owned) else {
            return;
        };
        let mut own: Vec<PathBuf> = Vec::new();
        self.rules.retain(|path, mount| {
            let path = Path::new(path);
            if !path.starts_with(&folder) || own.iter().any(|own| path.starts_with(own)) {
                return true;
            }
            let is_served = matches!(mount, Mount::Write | Mount::ReadOnly | Mount::Hide);
            own.extend((!is_served).then(|| path.to_owned()));
            !is_served
        });
        self.set(&folder, Mount::Write);
        // Moved away, the folder would leave its place to one that is not watched.
        self.pinned.extend(folder.parent().map(Into::into));
    }

    /// The paths that were [pinned](Self::pin).
    pub fn pinned(&self) -> impl Iterator<Item = &Path> {
        self.pinned.iter().map(Path::new)
    }

    /// Adds the folders that every sandbox has of its own, unless a rule says otherwise.
    pub(crate) fn add_private_folders(&mut self) {
        for path in ["/tmp", "/var/tmp", "/run", "/var/run"] {
            if Path::new(path)
                .symlink_metadata()
                .is_ok_and(|found| found.is_dir())
            {
                self.set_if_absent(path, Mount::Private);
            }
        }
        self.set("/dev", Mount::Hide);
        self.set_if_absent("/dev/shm", Mount::Private);
    }
}

/// The program to run. It has no `Debug`, since arguments and variables may hold secrets.
#[derive(Serialize, Deserialize)]
#[non_exhaustive]
pub struct Command {
    pub argv: Vec<OsString>,
    /// What the program is told that its name is, if not the first of `argv`.
    pub name: Option<OsString>,
    /// The whole environment: nothing is inherited.
    pub env: Vec<(OsString, OsString)>,
    pub directory: OsString,
    /// After this long the command gets SIGTERM, and two seconds later everything is killed.
    pub timeout: Option<Duration>,
    /// If not the one that the sandbox began with.
    pub umask: Option<u32>,
}

impl Command {
    pub fn new(argv: Vec<OsString>, env: Vec<(OsString, OsString)>, directory: PathBuf) -> Self {
        Self {
            argv,
            name: None,
            env,
            directory: directory.into(),
            timeout: None,
            umask: None,
        }
    }
}

/// How the command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Exit {
    Code(u8),
    Signal(u8),
    TimedOut,
}

impl Exit {
    /// The status as a shell, or timeout(1), would give it.
    pub fn code(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => signal.saturating_add(128),
            Self::TimedOut => 124,
        }
    }
}

/// What the command and all that it started have used.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    pub user: Duration,
    pub system: Duration,
    /// Of the largest single process.
    pub peak_kib: u64,
}
