//! `upstream_proxy`: another proxy through which allowed traffic leaves.

use schemars::JsonSchema;
use serde::Serialize;

use super::index::HostSet;
use crate::parse::{FromYaml, Invalid, Node, Reader};
use crate::target::Target;

#[derive(Clone, Debug, Default, Serialize, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
#[non_exhaustive]
pub struct UpstreamProxy {
    /// `http[s]://[user:password@]host:port`. Give this or `env`.
    #[yaml(shorthand)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<ProxyUrl>,
    /// A variable of egressd's own that holds the URL, which keeps a password out of the policy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<String>,
    /// Hosts that are dialled directly.
    pub except: HostSet,
    /// `check` guards a name's addresses here and sends the name; `pin` sends the address;
    /// `remote` leaves resolving to the proxy.
    pub dns: ProxyDns,
}

/// Who resolves a name that goes through the upstream proxy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, FromYaml, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ProxyDns {
    /// Every address of the name must pass the guard here; the proxy is then given the name.
    #[default]
    Check,
    /// The proxy is given an address that has passed the guard, so nothing is resolved twice.
    Pin,
    /// Only the proxy resolves. For machines with no outside DNS.
    Remote,
}

/// Neither `Debug` nor serializing shows its password.
#[derive(Clone, JsonSchema)]
#[schemars(with = "String")]
pub struct ProxyUrl {
    target: Target,
    is_tls: bool,
    login: Option<Vec<u8>>,
}

impl ProxyUrl {
    /// Reads `http[s]://[user:password@]host[:port]`. With no scheme it is `http`.
    pub fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text
            .trim()
            .split_once("://")
            .unwrap_or(("http", text.trim()));
        let is_tls = scheme.eq_ignore_ascii_case("https");
        if !is_tls && !scheme.eq_ignore_ascii_case("http") {
            return None;
        }
        let (login, authority) = rest
            .rsplit_once('@')
            .map_or((None, rest), |(login, host)| (Some(login), host));
        let target = Target::parse(
            authority.trim_end_matches('/'),
            Some(if is_tls { 443 } else { 80 }),
        )
        .ok()?;
        let login = login.map(|login| {
            let colon = (!login.contains(':')).then_some(b':');
            percent_encoding::percent_decode_str(login)
                .chain(colon)
                .collect()
        });
        Some(Self {
            target,
            is_tls,
            login,
        })
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    pub fn is_tls(&self) -> bool {
        self.is_tls
    }

    /// `user:password`, a secret.
    pub fn expose_login(&self) -> Option<&[u8]> {
        self.login.as_deref()
    }
}

impl std::fmt::Debug for ProxyUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{}://{}",
            if self.is_tls { "https" } else { "http" },
            self.target
        )
    }
}

impl Serialize for ProxyUrl {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&format_args!("{self:?}"))
    }
}

impl FromYaml for ProxyUrl {
    fn read(reader: &mut Reader, node: &Node) -> Option<Self> {
        let fix = "write it like http://proxy.corp.example:3128";
        let invalid = || Invalid::new("this is not the URL of an HTTP proxy", fix);
        (reader.secret(node)).scalar(node, |text| Self::parse(text).ok_or_else(invalid))
    }
}

pub(super) fn read_upstream_proxy(reader: &mut Reader, node: &Node) -> Option<UpstreamProxy> {
    let errors_before = reader.errors.len();
    let proxy = UpstreamProxy::read(reader, node)?;
    if proxy.url.is_some() == proxy.env.is_some() && reader.errors.len() == errors_before {
        let message = "an upstream proxy has either `url` or `env`";
        reader.error(node, message, "give one of the two");
    }
    Some(proxy)
}
