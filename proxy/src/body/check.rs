//! Shows a request's body, decoded, to readers that can refuse it. They change nothing in it.

use std::future::poll_fn;

use bytes::Bytes;
use egressd_payload::{Cause, Step};
use futures_util::future::BoxFuture;
use http::HeaderMap;

use super::filter_driver::FilterDriver;
use crate::flow::Flow;
use crate::progress::Direction;
use crate::rejection::Rejection;
use crate::{fields, limits};

pub(crate) trait BodyReader: Send {
    /// Resolves once the bytes may be sent, which can take a person's approval.
    fn read<'r>(&'r mut self, bytes: &'r [u8]) -> BoxFuture<'r, Result<(), Rejection>>;
}

pub(crate) struct Check {
    readers: Vec<Box<dyn BodyReader>>,
    decoder: Option<FilterDriver>,
    decoded_bytes: u64,
}

impl Check {
    pub(crate) fn new(
        readers: Vec<Box<dyn BodyReader>>,
        headers: &HeaderMap,
        flow: &Flow,
    ) -> Result<Self, Rejection> {
        let decoder = fields::decoder(headers)?;
        Ok(Self {
            readers,
            decoder: decoder.map(|decoder| FilterDriver::new(decoder, flow)),
            decoded_bytes: 0,
        })
    }

    /// Until this resolves, `piece` must not be sent.
    pub(crate) async fn pass(&mut self, piece: Bytes) -> Result<(), Rejection> {
        let Some(mut decoder) = self.decoder.take() else {
            return self.show(&piece).await;
        };
        decoder.feed(Some(piece));
        while let Step::Data(data) = poll_fn(|cx| decoder.poll_step(cx, Direction::Up)).await? {
            self.decoded_bytes += data.len() as u64;
            if self.decoded_bytes > limits::CHECKED_BYTES {
                return Err(Rejection::unreadable(
                    &Cause::Limit("its decoded size").into(),
                    Direction::Up,
                ));
            }
            self.show(&data).await?;
            tokio::task::consume_budget().await;
        }
        self.decoder = Some(decoder);
        Ok(())
    }

    async fn show(&mut self, bytes: &[u8]) -> Result<(), Rejection> {
        for reader in &mut self.readers {
            reader.read(bytes).await?;
        }
        Ok(())
    }
}
