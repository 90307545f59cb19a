//! Furnishes fresh namespaces as a small machine: private folders, users, and routes to mock hosts.

use std::fs::{self, File};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::Command;

use rustix::fs::Mode;
use rustix::mount::{MountFlags, mount, mount_bind_recursive};

use super::User;

/// Holds all that a test makes. Not beneath /tmp or /run, which a sandbox replaces.
pub(super) const ROOT: &str = "/srv";
pub(super) const BIN: &str = "/srv/bin";
pub(super) const HOME: &str = "/srv/home";
pub(super) const PATH: &str = "/srv/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin";
/// The system's trusted roots: the test CA alone.
pub(crate) const SYSTEM_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";

/// Mock hosts live in these ranges (a /24 and a /64). They look public, so the address guard lets
/// them pass, and they are local routes, so they are not among the machine's own addresses.
pub(super) const MOCK_V4: Ipv4Addr = Ipv4Addr::new(11, 22, 33, 0);
pub(super) const MOCK_V6: Ipv6Addr = Ipv6Addr::new(0x2a00, 0x1122, 0x33, 0, 0, 0, 0, 0);
/// The name server that /etc/resolv.conf names.
pub(crate) const DNS_ADDRESS: Ipv4Addr = Ipv4Addr::new(11, 22, 33, 53);
/// A public-looking address of the machine's own interface.
pub(crate) const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(11, 22, 44, 1);
const OWN_V6: Ipv6Addr = Ipv6Addr::new(0x2a00, 0x1122, 0x44, 0, 0, 0, 0, 1);

pub(super) fn build() {
    rustix::process::umask(Mode::from_raw_mode(0o022));
    make_folders();
    make_etc();
    make_network();
}

/// True when root started the tests, so that the namespace has more than one user id.
pub(super) fn has_real_root() -> bool {
    let map = fs::read_to_string("/proc/self/uid_map").unwrap();
    map.split_whitespace().nth(2) != Some("1")
}

fn make_folders() {
    let open = |path: &str| File::open(path).unwrap();
    let checkout = env!("CARGO_MANIFEST_DIR");
    let checkout_folder = open(checkout);
    let egressd = Path::new(env!("CARGO_BIN_EXE_egressd"));
    let binaries =
        ["egressd", "sandbox-launch"].map(|name| (name, File::open(egressd.with_file_name(name))));

    // A private /run and /tmp also hide the real machine's Unix sockets.
    for (folder, options) in [
        (ROOT, c"mode=755"),
        ("/run", c"mode=755"),
        ("/tmp", c"mode=1777"),
        ("/dev/shm", c"mode=1777"),
        ("/etc/ssl/certs", c"mode=755"),
    ] {
        mount("tmpfs", folder, "tmpfs", MountFlags::empty(), options).unwrap();
    }
    if !Path::new(checkout).join("Cargo.toml").exists() {
        bind(&checkout_folder, Path::new(checkout));
    }
    // The ordinary user may be unable to reach the build folder.
    for (name, binary) in binaries {
        if let Ok(binary) = binary {
            bind(&binary, &Path::new(BIN).join(name));
        }
    }
}

/// Shows an open file or folder at `target`, which is made if it is missing.
pub(super) fn bind(source: &File, target: &Path) {
    if source.metadata().unwrap().is_dir() {
        fs::create_dir_all(target).unwrap();
    } else if !target.exists() {
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        File::create(target).unwrap();
    }
    mount_bind_recursive(format!("/proc/self/fd/{}", source.as_raw_fd()), target).unwrap();
}

fn make_etc() {
    let (name, id) = (User::Ordinary.name(), User::Ordinary.id());
    let passwd = format!(
        "root:*:0:0::{HOME}:/bin/sh\n{name}:*:{id}:{id}::{HOME}:/bin/sh\n\
         sshd:*:102:65534::/run/sshd:/bin/false\nnobody:*:65534:65534::/:/bin/false\n"
    );
    let group = format!("root:x:0:\ntty:x:5:\n{name}:x:{id}:\nnogroup:x:65534:\n");
    let machine = rustix::system::uname();
    let hosts = format!(
        "127.0.0.1 localhost\n::1 localhost\n127.0.1.1 {}\n",
        machine.nodename().to_string_lossy()
    );
    replace_in_etc("passwd", &passwd);
    replace_in_etc("group", &group);
    replace_in_etc("hosts", &hosts);
    replace_in_etc("resolv.conf", &format!("nameserver {DNS_ADDRESS}\n"));
    replace_in_etc(
        "nsswitch.conf",
        "passwd: files\ngroup: files\nhosts: files dns\n",
    );
}

fn replace_in_etc(name: &str, contents: &str) {
    let etc = Path::new("/etc");
    let copy = Path::new(ROOT).join("etc").join(name);
    fs::create_dir_all(copy.parent().unwrap()).unwrap();
    fs::write(&copy, contents).unwrap();
    // Under systemd, resolv.conf is a link into /run, which is empty by now.
    let link = fs::read_link(etc.join(name));
    let target = etc.join(link.unwrap_or_else(|_| name.into()));
    bind(&File::open(copy).unwrap(), &target);
}

fn make_network() {
    // IPv6, unlike IPv4, does not count a local route as leave to bind.
    fs::write("/proc/sys/net/ipv6/ip_nonlocal_bind", "1").unwrap();
    ip("link set lo up");
    ip(&format!("address add {OWN_ADDRESS}/32 dev lo"));
    ip(&format!("address add {OWN_V6}/128 dev lo nodad"));
    route_locally(&format!("{MOCK_V4}/24"));
    route_locally(&format!("{MOCK_V6}/64"));
}

/// Delivers an address or a range to this namespace's own sockets.
pub(super) fn route_locally(range: &str) {
    ip(&format!("route replace local {range} dev lo"));
}

fn ip(arguments: &str) {
    let status = Command::new("ip")
        .env("PATH", PATH)
        .args(arguments.split(' '))
        .status()
        .expect("`ip` is missing: run scripts/test");
    assert!(status.success(), "ip {arguments}");
}
