//! Secrets that are known by a few bytes beside or inside them: labels, URLs and markers.

use super::{label, login, marker, name, url};
use crate::Finding;
use crate::prefilter::{ANCHOR_LEN, Mark};
use crate::text::{Step, Text, holding};

const AFTER_LABEL: &[u8] = b"=:\"' _(>\n";

/// Eight groups of four-byte anchors, as the bytes allowed in each place. A label is anchored by
/// its last three letters and what follows, which is far rarer in code than the word itself.
pub(crate) const ANCHORS: [[&[u8]; ANCHOR_LEN]; 8] = [
    // key, token
    [b"kK", b"eE", b"yYnN", AFTER_LABEL],
    // secret, bearer
    [b"rR", b"eE", b"tTrR", AFTER_LABEL],
    // password, passwd, pwd
    [b"oOsSpP", b"rRwW", b"dD", AFTER_LABEL],
    // pass, passphrase, credentials, and the marker `.atlasv1`
    [b"aA", b"sSlL", b"sSeEv", b"=:\"' 1"],
    // auth, credential
    [b"uUiI", b"tTaA", b"hHlL", b"=:\"'"],
    // authorization, sig
    [b"iIs", b"oOi", b"nNg", b"=:\"'"],
    // `://`, ` -u `, `--user`, and the markers `7Q~` and `8Q~`
    [b"0123456789:;<=>?-@P`p", b":78-", b"/Qu", b"/~ s"],
    // Azure's markers
    [b"JA+", b"QZACz", b"QDSCEBF", b"JOtRbhaeuG"],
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
            let (before, last) = (&text.bytes[..mark], text.bytes[mark]);
            let found = if let Some(stem) = name::stem(before) {
                match last {
                    b'-' if before.ends_with(b"PuTTY-User-Key") => {
                        holding(mark, || login::putty(text, mark + 1))?
                    }
                    _ if self.next < self.read_to => None,
                    _ => label::look(text, mark, stem, &mut self.read_to)?,
                }
            } else if last == b'/' {
                url::look(text, mark + 1)?
            } else if matches!(&text.bytes[mark + 1 - ANCHOR_LEN..=mark], b" -u " | b"--us") {
                holding(mark + 1, || login::curl(text, mark + 1))?
            } else {
                marker::look(text, mark + 1)?
            };
            if let Some(found) = found {
                out.push(found);
            }
        }
        self.next = text.position(text.len());
        Ok(())
    }
}
