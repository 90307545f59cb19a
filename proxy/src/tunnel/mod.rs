//! A tunnel: a connection to an allowed target, whose first bytes are looked at before it is relayed.

mod hello;
mod opening;
mod pipes;
mod relay;

use egressd_policy::{Host, Inspection, Target};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

pub(crate) use opening::Opening;
pub(crate) use pipes::Pipes;
pub(crate) use relay::copy_both;

use crate::progress::Direction;
use crate::rejection::Rejection;
use crate::stream::ClientStream;
use crate::upstream;
use crate::visit::{Admitted, Wish};

/// A fatal `access_denied` alert, which TLS clients put into words.
const TLS_ACCESS_DENIED: &[u8] = &[21, 3, 3, 0, 2, 2, 49];

pub(crate) struct Tunnel {
    admitted: Admitted,
    upstream: TcpStream,
}

impl Tunnel {
    /// Decides and connects, so that the door can tell its client how that went.
    pub(crate) async fn dig(wish: Wish, spelling: &str) -> Result<Self, Rejection> {
        let admitted = wish.admit(spelling).await?;
        if admitted.permit.inspection() == Inspection::Required {
            return Err(admitted.visit.reject(Rejection::denied(
                "proxy:inspect",
                "its rules need inspection",
            )));
        }
        let (upstream, _) = upstream::connect(&admitted).await?;
        Ok(Self { admitted, upstream })
    }

    pub(crate) async fn carry(mut self, mut client: ClientStream) {
        let visit = &*self.admitted.visit;
        visit.note(|outcome| outcome.inspected = Some(false));
        let (mut from_client, mut to_client) = client.inner.split();
        let (mut from_origin, mut to_origin) = self.upstream.split();
        // The origin's bytes flow from the start, since in some protocols it speaks first.
        let up = async {
            if client.unread.is_empty() {
                std::future::poll_fn(|cx| from_client.as_ref().poll_read_ready(cx)).await?;
            }
            Box::pin(async {
                let mut first = std::mem::take(&mut client.unread).to_vec();
                let checked = opening::read_tls(&mut from_client, &mut first).await?;
                if let Err(denial) =
                    checked.and_then(|hello| check_server_name(&self.admitted, hello.as_ref()))
                {
                    visit.reject(denial);
                    let _ = from_client.as_ref().try_write(TLS_ACCESS_DENIED);
                    return Err(std::io::ErrorKind::PermissionDenied.into());
                }
                visit.carried(Direction::Up, first.len());
                // If the origin is gone, what it sent before is still to be delivered.
                let _ = to_origin.write_all(&first).await;
                std::io::Result::Ok(())
            })
            .await?;
            relay::pump(&mut from_client, &mut to_origin, visit, Direction::Up).await
        };
        let down = relay::pump(&mut from_origin, &mut to_client, visit, Direction::Down);
        tokio::select! {
            biased;
            _ = futures_util::future::try_join(up, down) => {}
            _ = visit.overstayed() => {}
        }
    }
}

/// On a shared address the server name picks the site, so it must be allowed as well.
fn check_server_name(
    Admitted { visit, .. }: &Admitted,
    hello: Option<&hello::Hello>,
) -> Result<(), Rejection> {
    let Some(spelling) = hello.and_then(|hello| hello.server_name.as_deref()) else {
        return Ok(());
    };
    let invalid = |error| {
        Rejection::denied(
            "proxy:server-name",
            format_args!("its TLS server name is not valid: {error}"),
        )
    };
    let named = Target {
        host: Host::parse(spelling).map_err(invalid)?,
        port: visit.target().port,
    };
    if named == *visit.target() {
        return Ok(());
    }
    let shown = visit.caller.redacted(spelling);
    if shown != spelling {
        return Err(Rejection::denied(
            "proxy:server-name",
            format_args!("its TLS server name {shown} holds a secret"),
        ));
    }
    let permit = visit
        .caller
        .network()
        .decide(&named)
        .permit()
        .map_err(|denial| {
            let reason = format!(
                "its TLS server name is {}, and {}",
                named.host, denial.reason
            );
            Rejection::from(denial).with(|details| details.reason = reason)
        })?;
    if permit.inspection() == Inspection::Required {
        let reason = format!(
            "its TLS server name is {}, which must be reached by that name",
            named.host
        );
        return Err(Rejection::denied("proxy:server-name", reason));
    }
    Ok(())
}
