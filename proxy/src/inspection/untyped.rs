//! Restores placeholders in a reply that has no Content-Type, whose first bytes must tell its form.

use std::sync::Arc;

use bytes::Bytes;
use egressd_payload::{Filter, Head, Length, Originals, ResponsePlan, Step, Stop};

use crate::clients::ClientContext;

/// A reply that has not shown its form within so many bytes passes as it is.
const SNIFFED_BYTES: usize = 256;
const JSON: &[u8] = b"application/json";
const EVENTS: &[u8] = b"text/event-stream";
const OTHER: &[u8] = b"application/octet-stream";

pub(super) struct RestoreUntyped {
    context: Arc<ClientContext>,
    originals: Arc<dyn Originals>,
    start: Vec<u8>,
    chosen: Option<Box<dyn Filter>>,
}

impl RestoreUntyped {
    pub(super) fn new(context: Arc<ClientContext>, originals: Arc<dyn Originals>) -> Self {
        Self {
            context,
            originals,
            start: Vec::new(),
            chosen: None,
        }
    }

    fn choose(&mut self, content_type: &[u8]) -> &mut dyn Filter {
        &mut **self.chosen.get_or_insert_with(|| {
            let head = Head::default().content_type(content_type);
            let plan = ResponsePlan::new(Length::Free).restore(self.originals.clone());
            let mut filter = self.context.body_scanner.response(&head, plan).filter;
            filter.push(std::mem::take(&mut self.start).into());
            filter
        })
    }
}

/// None while it cannot be told.
fn content_type(start: &[u8]) -> Option<&'static [u8]> {
    let text = start.trim_ascii_start();
    let fields = ["data:", "event:", "id:", "retry:", ":"].map(str::as_bytes);
    if matches!(text.first(), Some(b'{' | b'[')) {
        Some(JSON)
    } else if fields.iter().any(|field| text.starts_with(field)) {
        Some(EVENTS)
    } else if start.len() < SNIFFED_BYTES && fields.iter().any(|field| field.starts_with(text)) {
        None
    } else {
        Some(OTHER)
    }
}

impl Filter for RestoreUntyped {
    fn push(&mut self, input: Bytes) {
        if let Some(filter) = &mut self.chosen {
            return filter.push(input);
        }
        self.start.extend_from_slice(&input);
        if let Some(content_type) = content_type(&self.start) {
            self.choose(content_type);
        }
    }

    fn finish(&mut self) {
        self.choose(OTHER).finish();
    }

    fn pull(&mut self) -> Result<Step, Stop> {
        (self.chosen.as_mut()).map_or(Ok(Step::NeedInput), |filter| filter.pull())
    }
}
