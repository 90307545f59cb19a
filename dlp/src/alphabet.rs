//! Sets of ASCII bytes, built at compile time.

/// A set of bytes, as a lookup table.
pub(crate) struct Alphabet([bool; 256]);

pub(crate) static DIGITS: Alphabet = Alphabet::EMPTY.range(b'0', b'9');
pub(crate) static HEX: Alphabet = DIGITS.with(b"abcdefABCDEF");
pub(crate) static LOWER_ALNUM: Alphabet = DIGITS.range(b'a', b'z');
pub(crate) static UPPER_ALNUM: Alphabet = DIGITS.range(b'A', b'Z');
pub(crate) static BASE62: Alphabet = LOWER_ALNUM.range(b'A', b'Z');
pub(crate) static BASE64: Alphabet = BASE62.with(b"+/");
pub(crate) static BASE64URL: Alphabet = BASE62.with(b"-_");
pub(crate) static EITHER_BASE64: Alphabet = BASE64.with(b"-_");
pub(crate) static DOTTED: Alphabet = BASE64URL.with(b".");
/// What tokens and their encodings are made of. A run of these is a "word" throughout the crate.
pub(crate) static WORD: Alphabet = EITHER_BASE64.with(b".~");
pub(crate) static GRAPHIC: Alphabet = Alphabet::EMPTY.range(b'!', b'~');
pub(crate) static TEXT: Alphabet = GRAPHIC.with(b" \t\r\n\x1b");

impl Alphabet {
    pub(crate) const EMPTY: Self = Self([false; 256]);

    pub(crate) const fn range(&self, mut first: u8, last: u8) -> Self {
        let mut set = self.0;
        while first <= last {
            set[first as usize] = true;
            first += 1;
        }
        Self(set)
    }

    pub(crate) const fn with(&self, bytes: &[u8]) -> Self {
        self.set(bytes, true)
    }

    pub(crate) const fn without(&self, bytes: &[u8]) -> Self {
        self.set(bytes, false)
    }

    const fn set(&self, bytes: &[u8], member: bool) -> Self {
        let mut set = self.0;
        let mut i = 0;
        while i < bytes.len() {
            set[bytes[i] as usize] = member;
            i += 1;
        }
        Self(set)
    }

    #[inline(always)]
    pub(crate) const fn has(&self, byte: u8) -> bool {
        self.0[byte as usize]
    }

    pub(crate) fn has_all(&self, bytes: &[u8]) -> bool {
        self.leading(bytes) == bytes.len()
    }

    /// How many bytes at the start of `bytes` are in the set.
    #[inline]
    pub(crate) fn leading(&self, bytes: &[u8]) -> usize {
        bytes
            .iter()
            .position(|&byte| !self.has(byte))
            .unwrap_or(bytes.len())
    }

    /// The same as [`Self::leading`], and faster for a run that is known to be long.
    pub(crate) fn leading_long(&self, bytes: &[u8]) -> usize {
        let has_all =
            |chunk: &&[u8; 16]| chunk.iter().fold(true, |all, &byte| all & self.has(byte));
        let whole = 16 * bytes.as_chunks().0.iter().take_while(has_all).count();
        whole + self.leading(&bytes[whole..])
    }

    /// How many bytes at the end of `bytes` are in the set, counting no further than `limit`.
    #[inline]
    pub(crate) fn trailing(&self, bytes: &[u8], limit: usize) -> usize {
        bytes
            .iter()
            .rev()
            .take(limit)
            .take_while(|&&byte| self.has(byte))
            .count()
    }
}
