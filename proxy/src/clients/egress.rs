//! How one client's traffic leaves. Its connections and TLS sessions are shared with no other client.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use base64::prelude::{BASE64_STANDARD, Engine};
use egressd_policy::{Network, ProxyDns, ProxyUrl, Target, UpstreamProxy};
use http::HeaderValue;

use crate::net::pool::Pool;
use crate::setup::ReadVariable;
use crate::setup_error::SetupError;
use crate::tls::{OriginTls, Roots};

pub(crate) struct Egress {
    pub(crate) number: u64,
    pub(crate) pool: Pool,
    pub(crate) tls: OriginTls,
    pub(super) parent: Option<Parent>,
}

impl Egress {
    /// Keeps the `earlier` one if its connections are those that `network` would make. An upstream
    /// proxy's connections have no address for the guard to check again, so they are never kept.
    pub(super) fn of(
        network: &Network,
        read: &ReadVariable,
        roots: Arc<Roots>,
        earlier: Option<(&Arc<Self>, &Network)>,
    ) -> Result<Arc<Self>, SetupError> {
        static NUMBER: AtomicU64 = AtomicU64::new(0);
        let parent = Parent::of(network, read)?;
        if let Some((earlier, its_network)) = earlier
            && parent.is_none()
            && earlier.parent.is_none()
            && earlier.tls.trusts_just(&roots)
            && its_network.has_same_static_names(network)
        {
            return Ok(earlier.clone());
        }
        Ok(Arc::new(Self {
            number: NUMBER.fetch_add(1, Relaxed),
            pool: Pool::default(),
            tls: OriginTls::new(roots),
            parent,
        }))
    }
}

/// An upstream proxy.
pub(crate) struct Parent {
    pub(crate) settings: UpstreamProxy,
    pub(crate) url: ProxyUrl,
    pub(crate) authorization: Option<HeaderValue>,
}

impl Parent {
    fn of(network: &Network, read: &ReadVariable) -> Result<Option<Self>, SetupError> {
        let Some(settings) = network.upstream_proxy().cloned() else {
            return Ok(None);
        };
        let variable = settings.env.as_deref().unwrap_or_default();
        let url = settings
            .url
            .clone()
            .or_else(|| ProxyUrl::parse(&read(variable)?));
        let url = url.ok_or_else(|| {
            SetupError(format!(
                "upstream_proxy needs {variable} to hold the URL of an HTTP proxy"
            ))
        })?;
        let basic =
            |login| HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(login))).ok();
        let mut authorization = url.expose_login().and_then(basic);
        authorization
            .iter_mut()
            .for_each(|value| value.set_sensitive(true));
        Ok(Some(Self {
            settings,
            url,
            authorization,
        }))
    }

    /// Loopback is never sent to the upstream proxy, where it would mean another machine.
    pub(crate) fn carries(&self, target: &Target) -> bool {
        !target.host.is_loopback() && !self.settings.except.contains(target)
    }

    /// Whether plain HTTP is handed over as whole URLs. Many proxies refuse CONNECT to port 80.
    pub(crate) fn takes_urls(&self) -> bool {
        self.settings.dns != ProxyDns::Pin
    }
}
