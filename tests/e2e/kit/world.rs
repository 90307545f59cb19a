//! What a sealed test is handed: a user with a home and a workspace, and names for mock hosts.

use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::unix::fs::{PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU8, Ordering};

use super::dns::Dns;
use super::{Ca, PATIENCE, machine};

/// The last byte of the first mock host's addresses.
const FIRST_HOST: u8 = 100;

/// Whom commands run as. The test's own body is always the namespace's root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum User {
    Ordinary,
    Root,
}

impl User {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Ordinary => "tester",
            Self::Root => "root",
        }
    }

    /// Both the user id and the group id.
    pub(crate) fn id(self) -> u32 {
        match self {
            Self::Ordinary => 4242,
            Self::Root => 0,
        }
    }
}

pub(crate) struct World {
    pub(crate) user: User,
    /// `$HOME`.
    pub(crate) home: PathBuf,
    /// Where commands start: `~/project`.
    pub(crate) workspace: PathBuf,
    /// egressd's default state folder, which egressd itself makes.
    pub(crate) state: PathBuf,
    pub(crate) dns: Dns,
    /// Signs for TLS origins, and is the only root in the system bundle.
    pub(crate) ca: Ca,
    next_host: AtomicU8,
}

impl World {
    pub(super) fn new(user: User) -> Self {
        let home = PathBuf::from(machine::HOME);
        let world = Self {
            user,
            workspace: home.join("project"),
            state: home.join(".local/state/egressd"),
            home,
            dns: Dns::start(),
            ca: Ca::new("Test root"),
            next_host: AtomicU8::new(FIRST_HOST),
        };
        fs::write(machine::SYSTEM_BUNDLE, world.ca.pem()).unwrap();
        world.mkdir(&world.workspace);
        world
    }

    /// False when an ordinary user started the tests: root is then only a user namespace's root.
    pub(crate) fn has_real_root(&self) -> bool {
        machine::has_real_root()
    }

    /// Resolves `~/x` in the home and a relative path in the workspace.
    pub(crate) fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        match path.as_ref().strip_prefix("~") {
            Ok(rest) => self.home.join(rest),
            Err(_) => self.workspace.join(path),
        }
    }

    /// Makes a folder and its parents, owned by the user.
    pub(crate) fn mkdir(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = self.path(path);
        if !path.exists() {
            self.mkdir(path.parent().unwrap());
            fs::create_dir(&path).unwrap();
            self.give_to_user(&path);
        }
        path
    }

    /// Writes a file and makes its parents, owned by the user.
    pub(crate) fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(path);
        self.mkdir(path.parent().unwrap());
        fs::write(&path, contents).unwrap();
        self.give_to_user(&path);
        path
    }

    /// As [`Self::write`], with permission bits such as `0o755`.
    pub(crate) fn write_with_mode(
        &self,
        path: impl AsRef<Path>,
        contents: impl AsRef<[u8]>,
        mode: u32,
    ) -> PathBuf {
        let path = self.write(path, contents);
        fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        path
    }

    #[track_caller]
    pub(crate) fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.path(path);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// Hands over something that the test's body made by other means, such as a socket.
    pub(crate) fn give_to_user(&self, path: impl AsRef<Path>) {
        // Without real root there is one id, which each user sees as its own.
        if self.has_real_root() {
            let id = Some(self.user.id());
            lchown(self.path(path), id, id).unwrap();
        }
    }

    /// Shows a real file or folder at `/srv/NAME`, since the user may be unable to reach it.
    pub(crate) fn share(&self, source: impl AsRef<Path>, name: &str) -> PathBuf {
        let target = Path::new(machine::ROOT).join(name);
        machine::bind(&File::open(source).unwrap(), &target);
        target
    }

    /// The path of a Python that has the packages of tests/requirements.txt.
    pub(crate) fn python(&self) -> String {
        let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/tools/test");
        assert!(tools.exists(), "run `scripts/setup test` first");
        format!("{}/bin/python", self.share(tools, "python").display())
    }

    /// The address of a mock host. A new name gets a public-looking IPv4 address and a DNS record.
    pub(crate) fn host(&self, name: &str) -> IpAddr {
        if let Ok(address) = name.parse() {
            return self.route(address);
        }
        self.dns.address_of(name).unwrap_or_else(|| {
            let address = Ipv4Addr::from(machine::MOCK_V4.to_bits() + u32::from(self.number()));
            self.dns.set(name, [address.into()]);
            address.into()
        })
    }

    /// Gives `name` only a public-looking IPv6 address. Call it before starting servers there.
    pub(crate) fn host_v6(&self, name: &str) -> IpAddr {
        let address = Ipv6Addr::from(machine::MOCK_V6.to_bits() + u128::from(self.number()));
        self.dns.set(name, [address.into()]);
        address.into()
    }

    /// Puts `name` at any address, a private or metadata one too, served inside this namespace.
    /// Call it before starting servers there.
    pub(crate) fn host_at(&self, name: &str, address: &str) -> IpAddr {
        let address = self.route(address.parse().unwrap());
        self.dns.set(name, [address]);
        address
    }

    fn route(&self, address: IpAddr) -> IpAddr {
        if !address.is_loopback() && !address.is_unspecified() {
            machine::route_locally(&address.to_string());
        }
        address
    }

    fn number(&self) -> u8 {
        let number = self.next_host.fetch_add(1, Ordering::Relaxed);
        assert!(number >= FIRST_HOST, "too many mock hosts");
        number
    }

    /// Waits until a server that the test started accepts connections.
    #[track_caller]
    pub(crate) fn wait_for_port(&self, address: IpAddr, port: u16) {
        let address = SocketAddr::new(address, port);
        super::wait_until(&format!("{address} listens"), || {
            self.connect(address).is_ok()
        });
    }

    /// Connects from the test's body, with a time limit on reads and writes.
    #[allow(clippy::disallowed_methods, reason = "tests play the client")]
    pub(crate) fn connect(&self, address: SocketAddr) -> std::io::Result<TcpStream> {
        let stream = TcpStream::connect_timeout(&address, PATIENCE)?;
        super::raw::limit_waits(&stream);
        Ok(stream)
    }
}
