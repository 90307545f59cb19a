//! Lets a stage answer a refused request from its body, after the body has been given up.

use hyper::body::Incoming;
use tokio::sync::oneshot;

/// Yields the first bytes and the unread rest, once the body is dropped.
pub(crate) type Tapped = oneshot::Receiver<(Vec<u8>, Incoming)>;

/// Follows a body. It keeps the first bytes, and hands back what was not read.
pub(crate) struct Tap {
    opening: Vec<u8>,
    most: usize,
    back: oneshot::Sender<(Vec<u8>, Incoming)>,
}

impl Tap {
    pub(crate) fn new(most: usize) -> (Self, Tapped) {
        let ((back, tapped), opening) = (oneshot::channel(), Vec::new());
        (
            Self {
                opening,
                most,
                back,
            },
            tapped,
        )
    }

    pub(super) fn see(&mut self, data: &[u8]) {
        let room = self.most - self.opening.len();
        self.opening
            .extend_from_slice(&data[..data.len().min(room)]);
    }

    pub(super) fn kept(&self) -> usize {
        self.opening.len()
    }

    pub(super) fn hand_back(self, rest: Incoming) {
        let _ = self.back.send((self.opening, rest));
    }
}
