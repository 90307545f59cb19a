//! How another program sets a gateway up.

use std::ffi::OsString;
use std::net::TcpListener;
use std::path::PathBuf;

use egressd_proxy::ListenerKind;
use egressd_sandbox_launch::Variables;

use super::{Gateway, KeyFiles, Options};
use crate::Error;
use crate::admin;
use crate::locations::Locations;

/// Made by [`Gateway::builder`].
#[must_use]
pub struct GatewayBuilder {
    locations: Locations,
    options: Options,
}

impl Gateway {
    /// `state` is the folder for the audit log and keys. It is made if it is missing.
    pub fn builder(state: impl Into<PathBuf>, policy_file: impl Into<PathBuf>) -> GatewayBuilder {
        GatewayBuilder {
            locations: Locations {
                policy: Some(policy_file.into()),
                repo: None,
                state: Some(state.into()),
                environment: Variables::of_process(),
            },
            options: Options::default(),
        }
    }
}

impl GatewayBuilder {
    /// Signs with this CA, in PEM. Otherwise one is made and kept in the state folder.
    pub fn authority(mut self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.options.proxy.authority = Some(KeyFiles {
            certificate: certificate.into(),
            key: key.into(),
        });
        self
    }

    /// Takes the place of this process's environment, as where credentials, registries
    /// and the variables that the policy names are looked up.
    pub fn environment(
        mut self,
        variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Self {
        self.locations.environment = variables.into_iter().collect();
        self
    }

    /// Also serves the probes, metrics, API and live page.
    pub fn admin(mut self, listener: TcpListener) -> Self {
        self.options.admin = Some(admin::Listener::Tcp(listener));
        self
    }

    /// Serves HTTP, CONNECT and SOCKS5 on `listener`, on the current tokio runtime. If other
    /// machines can reach it, the policy must have `clients` or `roles`.
    pub async fn start(mut self, listener: TcpListener) -> Result<Gateway, Error> {
        self.options.listeners.push((ListenerKind::Proxy, listener));
        let started = Gateway::start(self.locations, self.options).await;
        started.map_err(Error::classify)
    }
}
