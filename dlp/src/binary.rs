//! Tells binary data, in which lengths and offsets matter, from text.

/// How much of a stream's opening is judged as a whole.
const OPENING: usize = 8;
/// Formats that count their bytes, and may open with much text.
const SIGNATURES: [&[u8]; 4] = [b"!<arch>\n", b"%PDF-", b"070701", b"# v2 git"];

/// Watches a stream. It is binary from its first zero byte, which a tar has in its first header,
/// or if it does not open as text does. UTF-16 is text.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Sniffer {
    opening: [u8; OPENING],
    length: usize,
    has_zero: bool,
}

impl Sniffer {
    pub(crate) fn push(&mut self, bytes: &[u8]) {
        let taken = bytes.len().min(OPENING - self.length);
        self.opening[self.length..][..taken].copy_from_slice(&bytes[..taken]);
        self.length += taken;
        self.has_zero = self.has_zero || memchr::memchr(0, bytes).is_some();
    }

    pub(crate) fn is_binary(&self) -> bool {
        let opening = &self.opening[..self.length];
        let is_control = |byte: &u8| matches!(byte, 0..=6 | 16..=26 | 28..=31);
        !is_utf16(opening)
            && (self.has_zero
                || opening.iter().any(is_control)
                || str::from_utf8(opening).is_err_and(|error| error.error_len().is_some())
                || SIGNATURES.iter().any(|start| opening.starts_with(start)))
    }
}

fn is_utf16(opening: &[u8]) -> bool {
    let is_text = |byte: u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    let (units, _) = opening.as_chunks::<2>();
    let is_ascii = |low: usize| (units.iter()).all(|unit| is_text(unit[low]) && unit[1 - low] == 0);
    matches!(opening, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..])
        || opening.len() == OPENING && (is_ascii(0) || is_ascii(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn binary_is_told_from_text_however_it_is_cut() {
        let cases: [(&[u8], bool); 9] = [
            (b"plain text\n", false),
            ("\x1b[1m\u{e9}\u{20ac}\u{20ac}".as_bytes(), false),
            (b"a Latin-1 caf\xe9\n", false),
            (b"\xFF\xFEa\0b\0c\0d\0", false),
            (b"\0a\0b\0c\0d\0e", false),
            (b"a\0\0\0\0\0\0\0\0", true),
            (b"a/long/name/in/a/tar\0", true),
            (b"!<arch>\nnotes.txt/", true),
            (b"\x82\xa3key\xa5value", true),
        ];
        for (bytes, expected) in cases {
            for size in [1, 3, 64] {
                let mut sniffer = Sniffer::default();
                bytes.chunks(size).for_each(|chunk| sniffer.push(chunk));
                assert_eq!(sniffer.is_binary(), expected, "{bytes:?}");
            }
        }
    }
}
