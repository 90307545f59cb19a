//! Scans what a client sends in a protocol other than HTTP, such as mail or a database's.

use std::io;
use std::sync::Arc;

use egressd_dlp::{Finding, Piece};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::belonging;
use super::judge::SecretJudge;
use crate::flow::Flow;
use crate::limits;
use crate::progress::Direction;

const READ_BYTES: usize = 16 << 10;

/// Copies until the client closes its half. It fails before the first byte of a secret, and then
/// the flow has its denial.
pub(crate) async fn copy_scanned(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    flow: &Arc<Flow>,
) -> io::Result<()> {
    let (mut scanner, mut judge) = (flow.context.engine.scanner(), SecretJudge::of_request(flow));
    let mut buffer = vec![0; READ_BYTES];
    loop {
        // The other side waits for whole messages, so only what may be most of a secret is held.
        let reading = from.read(&mut buffer);
        let length = match scanner.is_holding() {
            true => timeout(limits::STREAM_PAUSE, reading)
                .await
                .ok()
                .transpose()?,
            false => Some(reading.await?),
        };
        let mut cleared = Vec::new();
        let mut sink = |piece: Piece<'_>| match piece {
            Piece::Secret(finding, source) if is_refused(finding, source, &mut judge, flow) => {}
            Piece::Clean(bytes) | Piece::Secret(_, bytes) => cleared.extend_from_slice(bytes),
        };
        match length {
            Some(0) => scanner.finish(&mut sink),
            Some(length) => scanner.push(&buffer[..length], &mut sink),
            None => scanner.release(&mut sink),
        }
        if matches!(length, Some(1..READ_BYTES)) && !scanner.holds_long_word() {
            scanner.release(&mut sink);
        }
        if let Err(denial) = judge.conclude() {
            return Err(io::Error::other(denial));
        }
        (flow.carry(Direction::Up, cleared.len())).map_err(io::Error::other)?;
        to.write_all(&cleared).await?;
        to.flush().await?;
        if length == Some(0) {
            return to.shutdown().await;
        }
    }
}

fn is_refused(finding: &Finding, source: &[u8], judge: &mut SecretJudge, flow: &Flow) -> bool {
    !belonging::fits_stream(finding, flow) && judge.note_fixed(finding, source, "stream")
}
