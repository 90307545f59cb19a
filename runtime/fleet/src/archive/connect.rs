//! From a URL to a connection. Beyond this machine it is encrypted and verified, unless the URL
//! says `sslmode=disable`.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use rustls::RootCertStore;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::endpoint::{self, Endpoint};
use crate::error::Error;

const STORE: &str = "PostgreSQL";
/// The longest wait for one host to accept, unless the URL has `connect_timeout`.
const DIAL_LIMIT: Duration = Duration::from_secs(5);
/// The longest wait for a usable connection, over all hosts.
const CONNECT_LIMIT: Duration = Duration::from_secs(20);
/// A server whose machine is silent for this long is gone.
const SILENCE_LIMIT: Duration = Duration::from_secs(30);

pub(super) async fn connect(endpoint: &Endpoint) -> Result<Client, Error> {
    let (config, tls) = settings(endpoint)?;
    let connected = tokio::time::timeout(CONNECT_LIMIT, config.connect(tls)).await;
    let (client, connection) = connected.map_err(|_| timed_out())??;
    // Its failure shows in the client's next call.
    tokio::spawn(connection);
    Ok(client)
}

impl Endpoint {
    pub(crate) async fn postgres(&self) -> Result<Client, Error> {
        connect(self).await
    }
}

pub(super) fn timed_out() -> Error {
    Error::Postgres("no answer in time".into())
}

pub(super) fn settings(endpoint: &Endpoint) -> Result<(Config, MakeRustlsConnect), Error> {
    let (config, ca) = parse(&endpoint.url(STORE)?, endpoint.ca.clone())?;
    endpoint.admit_password(STORE, config.get_password().is_some())?;
    let roots = match config.get_ssl_mode() {
        SslMode::Disable => RootCertStore::empty(),
        _ => endpoint::roots(ca.as_deref())?,
    };
    Ok((config, MakeRustlsConnect::new(endpoint::tls(roots)?)))
}

fn parse(url: &str, mut ca: Option<PathBuf>) -> Result<(Config, Option<PathBuf>), Error> {
    let bad = |problem| Error::Url {
        store: STORE,
        problem,
    };
    if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
        return Err(bad("must look like postgres://USER@HOST/DATABASE"));
    }
    // The driver knows neither sslrootcert nor the verifying modes.
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    let (mut wants_tls, mut others) = (None, Vec::new());
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        match parameter.split_once('=') {
            Some(("sslmode", "disable")) => wants_tls = Some(false),
            Some(("sslmode", "require" | "verify-ca" | "verify-full")) => wants_tls = Some(true),
            Some(("sslmode", _)) => return Err(bad("must have sslmode verify-full or disable")),
            Some(("sslrootcert", "system")) => wants_tls = wants_tls.or(Some(true)),
            Some(("sslrootcert", path)) => {
                ca.get_or_insert_with(|| {
                    percent_decode_str(path).decode_utf8_lossy().as_ref().into()
                });
            }
            _ => others.push(parameter),
        }
    }
    // The driver's own message would quote the URL.
    let mut config: Config = (format!("{base}?{}", others.join("&")).parse())
        .map_err(|_| bad("has a malformed part or an unknown parameter"))?;
    if config.get_hosts().is_empty() {
        return Err(bad("names no host"));
    } else if ca.is_some() && wants_tls == Some(false) {
        return Err(bad("has sslmode=disable, so no CA would be used"));
    }
    let is_local = config.get_hosts().iter().all(is_local)
        && config.get_hostaddrs().iter().all(IpAddr::is_loopback);
    config.ssl_mode(match wants_tls.unwrap_or(ca.is_some() || !is_local) {
        true => SslMode::Require,
        false => SslMode::Disable,
    });
    if config.get_application_name().is_none() {
        config.application_name("egressd");
    }
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(DIAL_LIMIT);
    }
    if config.get_tcp_user_timeout().is_none() {
        config.tcp_user_timeout(SILENCE_LIMIT);
    }
    config.keepalives_idle(config.get_keepalives_idle().min(SILENCE_LIMIT));
    Ok((config, ca))
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        }
        Host::Unix(_) => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_or_a_plain_wish_goes_without_tls() {
        for (url, mode) in [
            ("postgres://u@db.example/a", SslMode::Require),
            ("postgres://u@localhost,db.example/a", SslMode::Require),
            (
                "postgres://u@localhost/a?hostaddr=10.0.0.1",
                SslMode::Require,
            ),
            (
                "postgres://u@localhost/a?sslmode=verify-full",
                SslMode::Require,
            ),
            (
                "postgres://u@localhost/a?sslrootcert=ca.pem",
                SslMode::Require,
            ),
            (
                "postgres://u@db.example/a?sslmode=disable",
                SslMode::Disable,
            ),
            ("postgres://u@[::1]:5433/a", SslMode::Disable),
            ("postgresql:///a?host=/run/postgresql", SslMode::Disable),
        ] {
            assert_eq!(parse(url, None).unwrap().0.get_ssl_mode(), mode, "{url}");
        }
    }

    #[test]
    fn a_bad_url_is_refused_without_being_quoted() {
        for url in [
            "host=db password=hunter2",
            "postgres://u:hunter2@db:port/a",
            "postgres://u:hunter2@db/a?hunter2=1",
            "postgres://u:hunter2@db/a?sslmode=prefer",
            "postgres://u:x@hunter2@db/a",
            "postgres://u:hunter2@/a",
        ] {
            let error = settings(&Endpoint::from_variable(url.into()))
                .err()
                .unwrap();
            assert!(matches!(error, Error::Url { .. }), "{url}");
            assert!(!format!("{error} {error:?}").contains("hunter2"));
        }
    }
}
