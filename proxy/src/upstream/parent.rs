//! Leaving through an upstream proxy. The policy and the guard are applied here first.

use std::net::SocketAddr;

use egressd_policy::{ProxyDns, Target};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Reached, addresses_of};
use crate::clients::{ClientContext, Parent};
use crate::flow::Admitted;
use crate::limits;
use crate::net::{Transport, first_to_answer};
use crate::rejection::{Cause, Rejection};

const MAX_ANSWER_BYTES: usize = 8 << 10;

impl Parent {
    /// Guards the target. Returns the address to ask for, unless the proxy is given the name.
    pub(crate) async fn guard(
        &self,
        Admitted { flow, permit }: &Admitted,
    ) -> Result<Option<SocketAddr>, Rejection> {
        let (network, host) = (flow.context.network(), &permit.target().host);
        let is_static = network.static_addresses(host).is_some();
        if self.settings.dns == ProxyDns::Remote && !is_static {
            return Ok(None);
        }
        let remedy = "set upstream_proxy.dns to remote, if only that proxy can resolve names";
        let addresses = addresses_of(&flow.context, host)
            .await
            .map_err(|failure| failure.remedy(remedy))?;
        let own = flow.context.shared().machine.addresses();
        if self.settings.dns == ProxyDns::Pin || is_static {
            let cleared = network.clear_all(permit, &addresses, &own)?;
            return Ok(cleared
                .iter()
                .map(|address| address.get())
                .min_by_key(SocketAddr::is_ipv6));
        }
        // The upstream proxy may pick any of the addresses, so all of them must pass.
        addresses
            .iter()
            .try_for_each(|&address| network.clear(permit, address, &own).map(drop))?;
        Ok(None)
    }

    pub(crate) async fn connect(&self, context: &ClientContext) -> Result<Transport, Rejection> {
        let connect = async {
            let host = &self.url.target().host;
            let (stream, _) =
                first_to_answer(&self.url.dial_at(&addresses_of(context, host).await?)).await?;
            if !self.url.is_tls() {
                return Ok(Transport::Tcp(stream));
            }
            Ok(Transport::Other(Box::new(
                context.egress.tls.connect(stream, host, Vec::new()).await?,
            )))
        };
        connect.await.map_err(|failure: Rejection| {
            failure.with(|details| details.reason.insert_str(0, "the upstream proxy: "))
        })
    }

    pub(super) async fn tunnel(&self, admitted: &Admitted) -> Result<Reached, Rejection> {
        let address = self.guard(admitted).await?;
        let target = address.map_or_else(|| admitted.permit.target().clone(), Target::from);
        let mut stream = self.connect(&admitted.flow.context).await?;
        let asked = tokio::time::timeout(limits::CONNECT, self.ask(&mut stream, &target)).await;
        match asked.map_err(|_| {
            Rejection::new(Cause::ConnectTimeout, "the upstream proxy did not answer")
        })? {
            Ok(Some(200..300)) => Ok((stream, address)),
            Ok(Some(status)) => Err(Self::refused(status)),
            _ => Err(Rejection::new(
                Cause::BadResponse,
                "the upstream proxy gave no valid answer",
            )),
        }
    }

    pub(crate) fn refused(status: u16) -> Rejection {
        let refusal = Rejection::new(
            Cause::Refused,
            format_args!("the upstream proxy answered {status}"),
        );
        if status == 407 {
            refusal.remedy("check the user and password of upstream_proxy")
        } else {
            refusal
        }
    }

    async fn ask(&self, stream: &mut Transport, target: &Target) -> std::io::Result<Option<u16>> {
        let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n").into_bytes();
        if let Some(value) = &self.authorization {
            request.extend([b"Proxy-Authorization: ", value.as_bytes(), b"\r\n"].concat());
        }
        request.extend(b"\r\n");
        stream.write_all(&request).await?;
        stream.flush().await?;
        loop {
            match read_status(stream).await? {
                // Skips interim responses. The caller limits the wait.
                Some(100 | 102..200) => {}
                status => return Ok(status),
            }
        }
    }
}

/// Reads byte by byte, since what follows the response belongs to the tunnel.
async fn read_status(stream: &mut Transport) -> std::io::Result<Option<u16>> {
    let mut answer = Vec::new();
    while !answer.ends_with(b"\n\r\n") && !answer.ends_with(b"\n\n") {
        if answer.len() == MAX_ANSWER_BYTES {
            return Ok(None);
        }
        answer.push(stream.read_u8().await?);
    }
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut response = httparse::Response::new(&mut headers);
    Ok(response.parse(&answer).ok().and(response.code))
}
