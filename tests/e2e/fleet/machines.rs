//! Network namespaces as VMs, on a bridge of the sealed host.
//!
//! ```ignore
//! let bridge = Bridge::new(world); // in `kit::sealed_as_root`
//! bridge.seal();
//! let _gateway = world.serve(LISTENERS.into_iter().chain(["--policy", &policy]));
//! let vm = bridge.vm(2); // 10.7.0.2
//! vm.sh("curl http://allowed.example/").ok();
//! ```

use std::net::Ipv4Addr;

use super::deployed;
use crate::kit::{Cmd, Process, World};

/// The host's address on the bridge.
pub(crate) const BRIDGE: &str = "10.7.0.1";
/// The flags of a gateway to which bridge.nft leads.
pub(crate) const LISTENERS: [&str; 4] = [
    "--listen-transparent",
    "10.7.0.1:3129",
    "--listen-dns",
    "10.7.0.1:3153",
];

pub(crate) struct Bridge<'w>(&'w World);

/// It shares the host's files, resolv.conf included, until it is given [its own](Self::with_own_system).
pub(crate) struct Vm<'w> {
    world: &'w World,
    keeper: Process,
    pub(crate) address: Ipv4Addr,
    pub(crate) hardware_address: String,
    /// Its port on the bridge.
    pub(crate) port: String,
}

impl<'w> Bridge<'w> {
    /// Its VMs reach every mock host and each other, until it is sealed.
    pub(crate) fn new(world: &'w World) -> Self {
        let script = format!(
            "set -e; ip link add agents0 address 52:54:00:00:00:01 type bridge
             ip address add {BRIDGE}/16 dev agents0; ip link set agents0 up
             nft 'add table bridge egressd_bridge
                  add set bridge egressd_bridge vms {{ type ifname . ether_addr . ipv4_addr; }}'"
        );
        world.sh(&script).ok();
        Self(world)
    }

    /// Loads deploy/nftables/bridge.nft.
    pub(crate) fn seal(&self) {
        let load = self.0.cmd("nft").args(["-f", "/dev/stdin"]);
        load.stdin(deployed("nftables/bridge.nft")).ok();
    }

    /// Starts and registers a VM. `number`, from 2, is the end of its address in 10.7.0.0/16.
    pub(crate) fn vm(&self, number: u16) -> Vm<'w> {
        let vm = self.unregistered_vm(number, &format!("vm{number}"));
        let element = format!(
            "{{ {} . {} . {} }}",
            vm.port, vm.hardware_address, vm.address
        );
        let add = ["add element bridge egressd_bridge vms", &element];
        self.0.cmd("nft").args(add).ok();
        vm
    }

    pub(crate) fn unregistered_vm(&self, number: u16, port: &str) -> Vm<'w> {
        let [high, low] = number.to_be_bytes();
        let address = Ipv4Addr::new(10, 7, high, low);
        let hardware_address = format!("52:54:00:00:{high:02x}:{low:02x}");
        let keep = "exec unshare --net --mount sh -c 'echo made; cat'";
        let keeper = self.0.sh(keep).spawn();
        keeper.wait_for_stdout("made");
        let pid = keeper.pid();
        let script = format!(
            "set -e; ip link add {port} type veth peer name eth0 address {hardware_address} netns {pid}
             ip link set {port} master agents0 up
             nsenter -n -t {pid} sh -ec 'ip link set lo up; ip address add {address}/16 dev eth0
                 ip link set eth0 up; ip route add default via {BRIDGE}'"
        );
        self.0.sh(&script).ok();
        Vm {
            world: self.0,
            keeper,
            address,
            hardware_address,
            port: port.into(),
        }
    }
}

impl Vm<'_> {
    /// A shell script in the VM, as its root, in the workspace.
    pub(crate) fn sh(&self, script: &str) -> Cmd {
        let pid = self.keeper.pid().to_string();
        let script = format!("cd {} || exit\n{script}", self.world.workspace.display());
        (self.world.cmd("nsenter")).args(["-n", "-m", "-t", &pid, "sh", "-c", &script])
    }

    /// As [`Self::sh`], in a login shell.
    pub(crate) fn login(&self, script: &str) -> Cmd {
        self.sh("exec sh -lc \"$SCRIPT\"").env("SCRIPT", script)
    }

    /// Gives it a private copy of /etc, whose only root is the test's, and an empty /usr/local/share.
    pub(crate) fn with_own_system(self) -> Self {
        let copy = format!("/srv/{}-etc", self.port);
        // An ordinary user cannot copy the files that only root reads, and no test needs them.
        let script = format!(
            "cp -rP /etc {copy} 2>/dev/null; set -e; mount --bind {copy} /etc
             mount -t tmpfs none /usr/local/share; mkdir /usr/local/share/ca-certificates
             cp /etc/ssl/certs/ca-certificates.crt /usr/local/share/ca-certificates/test.crt
             rm -rf /etc/environment /etc/profile.d/* /etc/ca-certificates/update.d/*
             : >/etc/ca-certificates.conf"
        );
        self.sh(&script).ok();
        self
    }
}

/// HAProxy at a port of the bridge: 3129 for redirected connections. It passes them to `replicas` in turn,
/// which listen on loopback and need `--proxy-protocol-from 127.0.0.1`.
pub(crate) fn balance(world: &World, port: u16, replicas: &[&str]) -> Process {
    let servers = replicas.iter().enumerate();
    let servers = servers.map(|(n, address)| format!(" server r{n} {address} send-proxy-v2\n"));
    let settings = format!(
        "global\n nbthread 1\n maxconn 200\nlisten redirected\n bind {BRIDGE}:{port}\n mode tcp\n\
         balance roundrobin\n timeout connect 10s\n timeout client 1m\n timeout server 1m\n{}",
        servers.collect::<String>()
    );
    world.write("redirected.cfg", settings);
    let balancer = world.cmd("haproxy").args(["-db", "-f", "redirected.cfg"]);
    let balancer = balancer.spawn();
    crate::kit::wait_until("HAProxy listens", || {
        !(world.sh(&format!("ss -Hltn src {BRIDGE}:{port}")).ok()).is_empty()
    });
    balancer
}
