//! A gateway's URL, and the fetching of its CA's certificate.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use egressd_policy::Target;
use egressd_proxy::CERTIFICATE_PATH;

const FETCH_LIMIT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 1 << 20;
const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";
const DEFAULT_PORT: u16 = 3128;

/// It has no Display and no Debug, since it may hold a token.
pub struct ProxyUrl {
    pub is_tls: bool,
    /// With its `@`, or empty.
    login: String,
    pub target: Target,
}

impl ProxyUrl {
    pub fn parse(text: &str) -> Result<Self> {
        let form = "write the gateway like http://HOST:PORT or http://NAME:TOKEN@HOST:PORT";
        let (scheme, rest) = text
            .trim()
            .split_once("://")
            .unwrap_or(("http", text.trim()));
        let is_tls = scheme.eq_ignore_ascii_case("https");
        ensure!(is_tls || scheme.eq_ignore_ascii_case("http"), form);
        ensure!(rest.bytes().all(|byte| byte.is_ascii_graphic()), form);
        let (login, address) = rest.split_at(rest.rfind('@').map_or(0, |at| at + 1));
        let target = Target::parse(address.trim_end_matches('/'), Some(DEFAULT_PORT));
        Ok(Self {
            is_tls,
            login: login.to_owned(),
            target: target.ok().context(form)?,
        })
    }

    pub fn has_login(&self) -> bool {
        !self.login.is_empty()
    }

    pub fn reveal(&self) -> String {
        let scheme = if self.is_tls { "https" } else { "http" };
        format!("{scheme}://{}{}", self.login, self.target)
    }

    /// The token is not sent.
    pub fn fetch_certificates(&self) -> Result<String> {
        ensure!(
            !self.is_tls,
            "the CA is fetched only from a gateway's plain port; name its file with --ca-cert"
        );
        let target = &self.target;
        let answer = self.exchange();
        let answer = answer.with_context(|| format!("cannot reach a gateway at {target}"))?;
        let answer = String::from_utf8_lossy(&answer);
        let (head, body) = answer.split_once("\r\n\r\n").unwrap_or_default();
        let certificates = certificates(body);
        if head.split(' ').nth(1) != Some("200") || certificates.is_empty() {
            bail!("what answers at {target} gives no CA certificate at {CERTIFICATE_PATH}");
        }
        Ok(certificates.concat())
    }

    #[allow(clippy::disallowed_methods, reason = "the user names this gateway")]
    fn exchange(&self) -> io::Result<Vec<u8>> {
        let mut connected = Err(ErrorKind::NotFound.into());
        for address in self.target.to_string().to_socket_addrs()? {
            connected = connected.or_else(|_| TcpStream::connect_timeout(&address, FETCH_LIMIT));
        }
        let (mut stream, deadline) = (connected?, Instant::now() + FETCH_LIMIT);
        // HTTP/1.0 keeps the body unchunked, and closes after it.
        let request = format!(
            "GET {CERTIFICATE_PATH} HTTP/1.0\r\nHost: {}\r\n\r\n",
            self.target
        );
        stream.write_all(request.as_bytes())?;
        let (mut answer, mut piece) = (Vec::new(), [0; 4096]);
        while answer.len() <= MAX_ANSWER_BYTES {
            let left = deadline.checked_duration_since(Instant::now());
            stream.set_read_timeout(Some(left.ok_or(ErrorKind::TimedOut)?))?;
            match stream.read(&mut piece)? {
                0 => return Ok(answer),
                length => answer.extend_from_slice(&piece[..length]),
            }
        }
        Err(io::Error::other("its answer is too long"))
    }
}

/// Whether a fetch failed because nothing listens there.
pub fn is_absent(error: &anyhow::Error) -> bool {
    (error.downcast_ref())
        .is_some_and(|cause: &io::Error| cause.kind() == ErrorKind::ConnectionRefused)
}

/// Each certificate in a PEM text, and none of its keys.
pub fn certificates(text: &str) -> Vec<String> {
    let pieces = text.split_inclusive(END);
    pieces
        .filter_map(|piece| Some(format!("{}\n", &piece[piece.rfind(BEGIN)?..])))
        .filter(|block| pem::parse(block).is_ok())
        .collect()
}
