//! One connection to Redis or Valkey, and the exchange that is made over it.

use std::time::Duration;

use egressd_proxy::{Report, Spending, Totals};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, RedisConnectionInfo};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use url::{Host, Url};

use crate::endpoint::{self, Endpoint};
use crate::error::Error;

const STORE: &str = "Redis";
const DEFAULT_PORT: u16 = 6379;
/// The longest that connecting or one exchange may take.
const ANSWER_LIMIT: Duration = Duration::from_secs(2);
/// A replica that is silent for this long no longer counts, and its connections are free.
pub(super) const REPLICA_LIFE: Duration = Duration::from_secs(5);
/// The least time for which a client's hash outlives its last report.
pub(super) const CLIENT_LIFE: Duration = Duration::from_secs(60);
/// The 1 is the format of what is stored.
const REPLICAS_KEY: &str = "egressd:1:replicas";
const CLIENT_PREFIX: &str = "egressd:1:client:";

pub(super) struct Settings {
    host: String,
    port: u16,
    tls: Option<TlsConnector>,
    login: RedisConnectionInfo,
}

impl Settings {
    pub(super) fn read(endpoint: &Endpoint) -> Result<Self, Error> {
        let bad = |problem| Error::Url {
            store: STORE,
            problem,
        };
        let malformed = || {
            bad("must look like rediss://USER:PASSWORD@HOST:PORT/NUMBER, or redis:// without TLS")
        };
        let url = Url::parse(&endpoint.url(STORE)?).map_err(|_| malformed())?;
        endpoint.admit_password(STORE, url.password().is_some())?;
        let tls = match (url.scheme(), endpoint.ca.as_deref()) {
            ("redis", None) => None,
            ("redis", Some(_)) => return Err(bad("must start with rediss:// for a CA to be used")),
            ("rediss", ca) => {
                Some(std::sync::Arc::new(endpoint::tls(endpoint::roots(ca)?)?).into())
            }
            _ => return Err(malformed()),
        };
        let host = match url.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            Some(host) if url.query().is_none() && url.fragment().is_none() => host.to_string(),
            _ => return Err(malformed()),
        };
        let number = match url.path().trim_start_matches('/') {
            "" => 0,
            number => number.parse::<u16>().map_err(|_| malformed())?,
        };
        let decoded = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy();
        let mut login = RedisConnectionInfo::default()
            .set_db(number.into())
            .set_skip_set_lib_name();
        match (url.username(), url.password()) {
            ("", None) => {}
            (_, None) => {
                return Err(bad(
                    "has a user but no password; a password alone is :PASSWORD@",
                ));
            }
            ("", Some(password)) => login = login.set_password(decoded(password)),
            (user, Some(password)) => {
                login = login
                    .set_username(decoded(user))
                    .set_password(decoded(password))
            }
        }
        let port = url.port().unwrap_or(DEFAULT_PORT);
        Ok(Self {
            host,
            port,
            tls,
            login,
        })
    }

    #[allow(
        clippy::disallowed_methods,
        reason = "the operator chose this server, not a client"
    )]
    async fn connect(self) -> Result<MultiplexedConnection, Error> {
        let failed = |error: std::io::Error| Error::Redis(error.to_string());
        let stream = TcpStream::connect((&*self.host, self.port))
            .await
            .map_err(failed)?;
        stream.set_nodelay(true).map_err(failed)?;
        let Some(tls) = &self.tls else {
            return self.log_in(stream).await;
        };
        let name = ServerName::try_from(self.host.clone());
        let name = name.map_err(|error| Error::Redis(error.to_string()))?;
        self.log_in(tls.connect(name, stream).await.map_err(failed)?)
            .await
    }

    async fn log_in(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Result<MultiplexedConnection, Error> {
        let config = AsyncConnectionConfig::new().set_response_timeout(Some(ANSWER_LIMIT));
        let (connection, driver) =
            MultiplexedConnection::new_with_config(&self.login, stream, config).await?;
        // It ends when the connection is dropped.
        tokio::spawn(driver);
        Ok(connection)
    }
}

/// A connection on which `script` is loaded, and the name that the server has given it.
pub(crate) async fn connect(
    endpoint: &Endpoint,
    script: &str,
) -> Result<(MultiplexedConnection, String), Error> {
    let connected = timeout(ANSWER_LIMIT, Settings::read(endpoint)?.connect()).await;
    let mut connection = connected.map_err(|_| Error::Redis("no answer in time".into()))??;
    let mut load = redis::cmd("SCRIPT");
    let name = (load.arg("LOAD").arg(script).query_async(&mut connection)).await?;
    Ok((connection, name))
}

pub(super) struct Store {
    connection: MultiplexedConnection,
    /// The name under which the server has the script.
    script: String,
    replica: String,
}

/// What an exchange tells of the fleet itself.
pub(super) struct Census {
    pub(super) replicas: u32,
    /// The server did not know this replica, so it has dropped its connections.
    pub(super) was_forgotten: bool,
}

impl Store {
    pub(super) async fn open(endpoint: &Endpoint, replica: &str) -> Result<Self, Error> {
        let (connection, script) = connect(endpoint, include_str!("exchange.lua")).await?;
        Ok(Self {
            script,
            connection,
            replica: replica.into(),
        })
    }

    /// Sends `reports`, and settles each with the answer.
    pub(super) async fn exchange(&mut self, reports: Vec<Report>) -> Result<Census, Error> {
        let mut call = redis::cmd("EVALSHA");
        call.arg(&self.script)
            .arg(reports.len() + 1)
            .arg(REPLICAS_KEY);
        for report in &reports {
            call.arg(format!("{CLIENT_PREFIX}{}", report.client()));
        }
        call.arg(&self.replica)
            .arg(REPLICA_LIFE.as_secs())
            .arg(CLIENT_LIFE.as_secs());
        for report in &reports {
            call.arg(report.is_first).arg(report.open.unwrap_or(0));
            for spending in [report.requests, report.upload, report.tokens] {
                let fields = |it: Spending| [it.each_second, it.news, it.known_total];
                call.arg(&spending.map_or([0.0; 3], fields)[..]);
            }
        }
        let (replicas, was_forgotten, totals): (_, _, Vec<(f64, f64, f64, u64)>) =
            call.query_async(&mut self.connection).await?;
        if totals.len() != reports.len()
            || totals.iter().any(|it| !(it.0 + it.1 + it.2).is_finite())
        {
            return Err(Error::Redis("the stored totals are malformed".into()));
        }
        for (report, (requests, upload, tokens, open_elsewhere)) in reports.into_iter().zip(totals)
        {
            report.settle(Totals {
                requests,
                upload,
                tokens,
                open_elsewhere,
            });
        }
        Ok(Census {
            replicas,
            was_forgotten,
        })
    }

    /// Frees this replica's connections and share at once.
    pub(super) async fn leave(mut self) -> Result<(), Error> {
        let mut call = redis::cmd("ZREM");
        Ok(call
            .arg(REPLICAS_KEY)
            .arg(&self.replica)
            .exec_async(&mut self.connection)
            .await?)
    }
}
