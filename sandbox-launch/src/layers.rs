//! The backends, and what a sandbox really got from the kernel that it runs on.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::Mounts;

/// From this version, Landlock governs connections to Unix sockets.
pub(crate) const SOCKET_ABI: u32 = 9;

const NESTING: &str = "nesting";
/// What it means that no system call is handed to the supervisor.
pub(crate) const UNSUPERVISED: &str = "commands are neither recorded nor held to the built-in rules, \
    no change can be undone, and guarded files are read-only or held only at the end";

/// How a command is confined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Backend {
    /// Namespaces where the host grants them, and otherwise Landlock.
    #[default]
    Auto,
    Namespaces,
    /// In the host's namespaces: Landlock holds the files, and a broker makes the connections.
    Landlock,
    /// In the namespaces of a [`Container`](crate::Container), which sets this.
    Container,
}

/// The work that falls to the supervisor, which must then serve
/// [`Calls::Brokered`](crate::Calls::Brokered).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Brokering {
    /// The network namespace is the boundary, but nothing in it redirects connections.
    Capture,
    /// There are no namespaces.
    OnHost {
        /// The process from which all of the sandbox's descend.
        keeper: u32,
        /// The plan's rules, and the sandbox's own folders as writable ones.
        mounts: Box<Mounts>,
    },
}

/// The command cannot change the host's files by itself. The supervisor must serve
/// [`Calls::Files`](crate::Calls::Files), and make each change.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Mediation {
    /// Whether [`Dialer::show`](crate::Dialer::show) works. If not, the supervisor gets each
    /// lookup of a path too.
    pub can_mount: bool,
    /// Whether Landlock refuses what the supervisor leaves to the kernel by mistake.
    pub has_backstop: bool,
    /// Whether the plan's [`HomeLayer`](crate::HomeLayer) could be mounted.
    pub has_home_layer: bool,
}

/// Which Unix sockets a command in namespaces may reach, where Landlock cannot see to that. The
/// supervisor must then serve [`Calls::Brokered`](crate::Calls::Brokered).
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SocketRules {
    /// Any socket under [`Socket`](crate::Mount::Socket), and the command's own under
    /// [`Write`](crate::Mount::Write).
    pub places: Mounts,
    /// Any socket on these file systems, which the host does not see.
    pub private_devices: Vec<u64>,
    /// If the command may mount: the file systems that the sandbox began with. Any other is the
    /// command's own, and a path no longer says where a file is on the host.
    pub initial_devices: Option<Vec<u64>>,
}

/// A layer that some hosts lack, and that code or a policy asks about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protection {
    Namespaces,
    PrivateProc,
    Landlock,
    Capture,
    SocketGuard,
    Broker,
}

impl Protection {
    /// Those that a policy can require.
    pub const REQUIRABLE: [Self; 5] = [
        Self::Namespaces,
        Self::PrivateProc,
        Self::Landlock,
        Self::Capture,
        Self::SocketGuard,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Namespaces => "namespaces",
            Self::PrivateProc => "private-proc",
            Self::Landlock => "landlock",
            Self::Capture => "capture",
            Self::SocketGuard => "socket-guard",
            Self::Broker => "broker",
        }
    }
}

/// Something that does not hold, or does not work, on this host.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gap {
    layer: String,
    pub protection: Option<Protection>,
    pub effect: String,
    /// Why, and how to get the layer.
    pub cause: String,
}

impl Gap {
    pub(crate) fn of(protection: Protection, effect: impl Display, cause: impl Display) -> Self {
        Self {
            protection: Some(protection),
            ..Self::new(protection.as_str(), effect, cause)
        }
    }

    pub(crate) fn new(layer: &str, effect: impl Display, cause: impl Display) -> Self {
        Self {
            layer: layer.into(),
            protection: None,
            effect: effect.to_string(),
            cause: cause.to_string(),
        }
    }

    pub(crate) fn no_nesting(cause: &str) -> Self {
        let effect = "an agent's own sandbox cannot start, so turn that off and rely on this one";
        Self::new(NESTING, effect, cause)
    }
}

impl Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "without {}, {}: {}", self.layer, self.effect, self.cause)
    }
}

/// What is really in force. seccomp and the privilege drop always are.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Layers {
    /// Never `Auto`.
    pub backend: Backend,
    /// 0 if there is no Landlock.
    pub landlock_abi: u32,
    pub gaps: Vec<Gap>,
    pub brokering: Option<Brokering>,
    pub socket_rules: Option<SocketRules>,
    /// The command may mount in namespaces of its own. Landlock then has no rules for files.
    pub is_nested: bool,
    pub mediation: Option<Mediation>,
    pub(crate) has_listener: bool,
}

impl Layers {
    /// One line for each thing that does not work here.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.gaps.iter().map(Gap::to_string)
    }

    pub fn has(&self, layer: Protection) -> bool {
        self.why_not(layer).is_none()
    }

    /// Why a layer is off, and how to get it.
    pub fn why_not(&self, layer: Protection) -> Option<&str> {
        use Protection::{Broker, Capture, Namespaces, PrivateProc, SocketGuard};
        let cause = |layer| {
            let gap = self.gaps.iter().find(|gap| gap.protection == Some(layer));
            gap.map(|gap| gap.cause.as_str())
        };
        let on_host = self.backend == Backend::Landlock;
        match layer {
            Namespaces | PrivateProc if on_host => {
                cause(Namespaces).or(Some("the Landlock backend was asked for"))
            }
            Capture | SocketGuard if on_host => cause(Broker),
            SocketGuard if self.landlock_abi >= SOCKET_ABI || self.socket_rules.is_some() => None,
            SocketGuard => Some(
                "it needs a kernel with Landlock ABI 9, or else a seccomp listener and \
                 pidfd_getfd, which another sandbox or a container's profile may withhold",
            ),
            Protection::Landlock if self.is_nested => {
                Some("Landlock's rules for files forbid the mounts that `sandbox.nested` allows")
            }
            _ => cause(layer),
        }
    }

    /// Why a plan that asked for nesting did not get it.
    pub fn why_not_nested(&self) -> Option<&str> {
        let gap = self.gaps.iter().find(|gap| gap.layer == NESTING);
        gap.map(|gap| gap.cause.as_str())
    }

    /// Short names for a record.
    pub fn names(&self) -> Vec<String> {
        let mut names = Vec::new();
        if self.backend == Backend::Container {
            names.extend(["container", "mount", "pid", "ipc", "network"]);
        } else if self.has(Protection::Namespaces) {
            names.extend(["user", "mount", "pid", "ipc", "network"]);
        }
        names.extend(["seccomp", "no-capabilities"]);
        let landlock = format!("landlock-abi-{}", self.landlock_abi);
        names.extend(self.has(Protection::Landlock).then_some(landlock.as_str()));
        names.extend(self.is_nested.then_some("nested"));
        let optional = [
            Protection::Capture,
            Protection::PrivateProc,
            Protection::SocketGuard,
        ];
        names.extend(
            optional
                .into_iter()
                .filter(|&layer| self.has(layer))
                .map(|layer| layer.as_str()),
        );
        names.extend(self.has_listener.then_some("supervisor"));
        names.extend(self.brokering.is_some().then_some("broker"));
        names.into_iter().map(String::from).collect()
    }
}
