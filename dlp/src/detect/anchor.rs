//! Secrets that are known by a few bytes beside or inside them: labels, URLs, keys and markers.

use crate::prefilter::ANCHOR_LEN;

/// Eight groups of four-byte anchors, as the bytes allowed in each place.
pub(crate) const ANCHORS: [[&[u8]; ANCHOR_LEN]; 8] = [[b""; 4]; 8];
