//! Marks: the magic bytes by which packed data is recognised at any offset.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};

use crate::codec::Coding;

pub(crate) const LONGEST: usize = 32;

#[derive(Clone, Copy)]
pub(super) enum Mark {
    Stream(Coding),
    ZipEntry,
    PngText,
    /// gzip, zip or zstd in base64.
    Base64Archive,
    /// Another file in base64, of which these symbols come before the mark.
    Base64File(&'static [u8]),
    Base64Png,
    QuotedPrintable,
    /// From here on, the marks of this format count too.
    Begins(Dialect),
    PdfStream,
    ParquetPage,
}

/// Some marks are too common to look for outside their own format.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Dialect {
    #[default]
    General,
    Pdf,
    Parquet,
}

type Marks = &'static [(&'static [u8], Mark)];

/// None is shorter than four bytes, which keeps the search quick.
const GENERAL: Marks = &[
    (b"\x1f\x8b\x08\x00", Mark::Stream(Coding::Gzip)),
    (b"\x1f\x8b\x08\x04", Mark::Stream(Coding::Gzip)),
    (b"\x1f\x8b\x08\x08", Mark::Stream(Coding::Gzip)),
    (b"\x28\xb5\x2f\xfd", Mark::Stream(Coding::Zstd)),
    (b"\xfd7zXZ\0", Mark::Stream(Coding::Xz)),
    (b"BZh91AY&SY", Mark::Stream(Coding::Bzip2)),
    (b"\x04\x22\x4d\x18", Mark::Stream(Coding::Lz4)),
    (b"\xff\x06\0\0sNaPpY", Mark::Stream(Coding::Snappy)),
    (b"PK\x03\x04", Mark::ZipEntry),
    (b"zTXt", Mark::PngText),
    (b"iTXt", Mark::PngText),
    (b"%PDF-", Mark::Begins(Dialect::Pdf)),
    (b"PAR1", Mark::Begins(Dialect::Parquet)),
    (b"quoted-printable\r\n", Mark::QuotedPrintable),
    (b"quoted-printable\n", Mark::QuotedPrintable),
    (b"H4sI", Mark::Base64Archive),
    (b"UEsDB", Mark::Base64Archive),
    (b"KLUv", Mark::Base64Archive),
    (b"iVBORw0KGg", Mark::Base64Png),
    // xz, whose first symbol is often escaped. Then bzip2, lz4, PDF, Debian, RPM and Parquet.
    (b"Td6WFoA", Mark::Base64File(b"/")),
    (b"Qlpo", Mark::Base64File(b"")),
    (b"BCJNG", Mark::Base64File(b"")),
    (b"JVBERi0", Mark::Base64File(b"")),
    (b"ITxhcmNoPg", Mark::Base64File(b"")),
    (b"7avu2w", Mark::Base64File(b"")),
    (b"UEFSMR", Mark::Base64File(b"")),
    // gzip in base64 twice, as Helm stores a release.
    (b"SDRzSU", Mark::Base64File(b"")),
];
const PDF: Marks = &[
    (b"stream\r\n", Mark::PdfStream),
    (b"stream\n", Mark::PdfStream),
];
/// A header's first field, which says data, dictionary or the second kind of data; then the next tag.
const PARQUET: Marks = &[
    (b"\x15\x00\x15", Mark::ParquetPage),
    (b"\x15\x04\x15", Mark::ParquetPage),
    (b"\x15\x06\x15", Mark::ParquetPage),
];

pub(super) struct Finder {
    marks: Vec<(&'static [u8], Mark)>,
    /// Only patterns far larger than these could fail to build.
    searcher: Option<AhoCorasick>,
    /// Whether a byte is the first of some mark.
    opens: [bool; 256],
}

impl Dialect {
    pub(super) fn finder(self) -> &'static Finder {
        static FINDERS: [LazyLock<Finder>; 3] = [
            LazyLock::new(|| Finder::new(&[])),
            LazyLock::new(|| Finder::new(PDF)),
            LazyLock::new(|| Finder::new(PARQUET)),
        ];
        &FINDERS[self as usize]
    }
}

impl Finder {
    fn new(own: Marks) -> Self {
        let marks = [GENERAL, own].concat();
        let patterns = || marks.iter().map(|(bytes, _)| *bytes);
        let mut builder = AhoCorasick::builder();
        let searcher = builder
            .match_kind(MatchKind::LeftmostFirst)
            .build(patterns());
        Self {
            opens: std::array::from_fn(|byte| patterns().any(|it| usize::from(it[0]) == byte)),
            searcher: searcher.ok(),
            marks,
        }
    }

    /// The first mark: where it starts, its length and its meaning.
    pub(super) fn find(&self, bytes: &[u8]) -> Option<(usize, usize, Mark)> {
        let found = self.searcher.as_ref()?.find(bytes)?;
        let (_, mark) = self.marks[found.pattern().as_usize()];
        Some((found.start(), found.len(), mark))
    }

    /// The offset of a partial mark at the end of `bytes`, or their length if there is none.
    pub(super) fn cut_mark(&self, bytes: &[u8]) -> usize {
        let begins_mark = |&at: &usize| {
            self.opens[usize::from(bytes[at])]
                && (self.marks.iter()).any(|(mark, _)| mark.starts_with(&bytes[at..]))
        };
        (bytes.len().saturating_sub(LONGEST)..bytes.len())
            .find(begins_mark)
            .unwrap_or(bytes.len())
    }
}
