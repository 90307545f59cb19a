//! Posts to a URL that the operator named. It is egressd's own traffic, so no rule judges it.

use std::path::PathBuf;

use egressd_policy::WebhookUrl;
use http::header::{CONTENT_TYPE, HOST, USER_AGENT};
use http::{Request, StatusCode};
use hyper_util::rt::TokioIo;

use crate::limits;
use crate::net::{Stream, first_to_answer};
use crate::setup_error::SetupError;
use crate::tls::{OriginTls, Roots};

pub struct Webhook {
    url: WebhookUrl,
    tls: OriginTls,
}

/// Why a delivery failed. It never quotes the URL's path.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WebhookError(String);

fn failed(cause: impl std::fmt::Display) -> WebhookError {
    WebhookError(cause.to_string())
}

impl Webhook {
    /// `extra_ca` is trusted beside the system's roots.
    pub fn new(url: WebhookUrl, extra_ca: &[PathBuf]) -> Result<Self, SetupError> {
        let tls = OriginTls::new(Roots::read(extra_ca)?);
        Ok(Self { url, tls })
    }

    /// Succeeds on a 2xx status. No redirect is followed.
    pub async fn post_json(
        &self,
        headers: &[(&str, String)],
        body: String,
    ) -> Result<(), WebhookError> {
        let posting = async {
            let request = Request::post(self.url.path())
                .header(HOST, self.authority())
                .header(CONTENT_TYPE, "application/json")
                .header(USER_AGENT, "egressd");
            let request = headers.iter().fold(request, |request, (name, value)| {
                request.header(*name, value)
            });
            send(self.connect().await?, request.body(body).map_err(failed)?).await
        };
        match tokio::time::timeout(limits::WEBHOOK, posting).await {
            Ok(Ok(status)) if status.is_success() => Ok(()),
            Ok(Ok(status)) => Err(failed(format_args!("it answered {status}"))),
            Ok(Err(error)) => Err(error),
            Err(_) => Err(failed("it did not answer in time")),
        }
    }

    fn authority(&self) -> String {
        let server = self.url.server();
        let (whole, usual) = (
            server.target().to_string(),
            if server.is_tls() { ":443" } else { ":80" },
        );
        whole.strip_suffix(usual).unwrap_or(&whole).to_owned()
    }

    async fn connect(&self) -> Result<Box<dyn Stream>, WebhookError> {
        let server = self.url.server();
        let found = tokio::net::lookup_host(server.target().to_string())
            .await
            .map_err(failed)?;
        let addresses: Vec<_> = found.map(|address| address.ip()).collect();
        let (socket, _) = first_to_answer(&server.dial_at(&addresses))
            .await
            .map_err(failed)?;
        if !server.is_tls() {
            return Ok(Box::new(socket));
        }
        let secured = self
            .tls
            .connect(socket, &server.target().host, Vec::new())
            .await;
        Ok(Box::new(secured.map_err(failed)?))
    }
}

async fn send(
    stream: Box<dyn Stream>,
    request: Request<String>,
) -> Result<StatusCode, WebhookError> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream))
        .await
        .map_err(failed)?;
    let driving = async {
        let _ = connection.await;
        std::future::pending().await
    };
    tokio::select! {
        response = sender.send_request(request) => Ok(response.map_err(failed)?.status()),
        never = driving => never,
    }
}
