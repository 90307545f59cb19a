//! The flags that choose how a command is confined.

use std::ffi::OsString;

use clap::{Args, ValueEnum};
use egressd_runtime::sandbox::BackendOptions;
use egressd_runtime::sandbox::container::ContainerOptions;
use egressd_sandbox_launch::Backend;

#[derive(Args, Clone, Copy, Default)]
pub(crate) struct BackendFlags {
    /// How to confine the command
    #[arg(long, value_name = "KIND", default_value = "auto")]
    backend: Choice,
    /// Run even where this host cannot hold the file or the network boundary
    #[arg(long)]
    allow_unconfined: bool,
    /// Use no more of Landlock than this version, to see how an older kernel behaves
    #[arg(long, value_name = "N", hide = true)]
    landlock_abi: Option<u32>,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Choice {
    /// Namespaces where the host grants them, and otherwise Landlock
    #[default]
    Auto,
    /// User, mount, PID, IPC and network namespaces
    Namespaces,
    /// Landlock and seccomp, with no namespaces
    Landlock,
}

#[derive(Args, Clone, Default)]
#[group(id = "container_flags")]
pub(crate) struct ContainerFlags {
    /// Run in a container of this image, with Podman or Docker
    #[arg(long = "container", value_name = "IMAGE", conflicts_with = "backend")]
    pub(crate) image: Option<String>,
    /// The engine for --container [default: podman, else docker]
    #[arg(
        long = "container-engine",
        env = "EGRESSD_CONTAINER_ENGINE",
        value_name = "PROGRAM"
    )]
    pub(crate) engine: Option<OsString>,
}

impl BackendFlags {
    pub(crate) fn options(self) -> BackendOptions {
        BackendOptions {
            backend: match self.backend {
                Choice::Auto => Backend::Auto,
                Choice::Namespaces => Backend::Namespaces,
                Choice::Landlock => Backend::Landlock,
            },
            allow_unconfined: self.allow_unconfined,
            landlock_abi: self.landlock_abi,
        }
    }
}

impl ContainerFlags {
    pub(crate) fn options(&self) -> ContainerOptions {
        ContainerOptions {
            image: self.image.clone(),
            engine: self.engine.clone(),
        }
    }
}
