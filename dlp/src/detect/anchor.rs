//! Secrets that are known by a few bytes beside or inside them: labels, URLs and markers.

use super::{label, marker, url};
use crate::Finding;
use crate::prefilter::{ANCHOR_LEN, Mark};
use crate::text::{Step, Text};

const AFTER_LABEL: &[u8] = b"=:\"' _";

/// Eight groups of four-byte anchors, as the bytes allowed in each place. A label is anchored by
/// its last three letters and what follows, which is far rarer in code than the word itself.
pub(crate) const ANCHORS: [[&[u8]; ANCHOR_LEN]; 8] = [
    // key, token
    [b"kK", b"eE", b"yYnN", AFTER_LABEL],
    // secret, bearer
    [b"rR", b"eE", b"tTrR", AFTER_LABEL],
    // password, passwd, pwd
    [b"oOsSpP", b"rRwW", b"dD", AFTER_LABEL],
    // pass, passphrase, credentials
    [b"aA", b"sSlL", b"sSeE", b"=:\"' "],
    // auth, credential
    [b"uUiI", b"tTaA", b"hHlL", b"=:\"'"],
    // authorization, sig
    [b"iIs", b"oOi", b"nNg", b"=:\"'"],
    // `://`, and the markers `7Q~` and `8Q~`
    [b"0123456789:;<=>?-@P`p", b":78", b"/Q", b"/~"],
    // the other markers
    [b"JA+a", b"QZACs", b"QDSCEBv", b"JOtRbha1"],
];

#[derive(Clone, Default)]
pub(super) struct Anchors {
    /// The next mark to look at is here or later.
    next: u64,
    /// The end of a long value, which is not read again for each label in it.
    read_to: u64,
}

impl Anchors {
    pub(super) fn advance(&mut self, text: &Text<'_>, out: &mut Vec<Finding>) -> Step<()> {
        for mark in text.marked(Mark::Anchor, text.index(self.next)) {
            self.next = text.position(mark);
            let found = match text.bytes[mark] {
                b'=' | b':' | b'"' | b'\'' | b' ' | b'_' if self.next < self.read_to => None,
                b'=' | b':' | b'"' | b'\'' | b' ' | b'_' => {
                    label::look(text, mark, &mut self.read_to)?
                }
                b'/' => url::look(text, mark + 1)?,
                _ => marker::look(text, mark + 1)?,
            };
            if let Some(found) = found {
                out.push(found);
            }
        }
        self.next = text.position(text.len());
        Ok(())
    }
}
