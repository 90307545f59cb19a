//! Cuts a stream of JSON into tokens. It holds no input and checks no grammar.

/// What a run of bytes is. Space, a scalar or a string's content may come in several runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Token {
    Space,
    /// `{` or `[`.
    Open,
    /// `}` or `]`.
    Close,
    Colon,
    Comma,
    /// Some of a number, `true`, `false` or `null`, or of Python's `NaN` and `Infinity`.
    Scalar,
    /// The quote that opens a key or a string value.
    StringStart,
    /// Some of a string, still escaped.
    Content,
    /// The quote that closes a string.
    StringEnd,
    /// One byte that JSON does not allow outside a string.
    Invalid,
}

/// A JSON tokenizer whose input may be cut anywhere.
#[derive(Default)]
pub struct Tokenizer {
    in_string: bool,
    after_backslash: bool,
}

impl Tokenizer {
    /// Reads the first token of `bytes`, which must not be empty, and returns it with its length.
    #[inline]
    pub fn step(&mut self, bytes: &[u8]) -> (Token, usize) {
        if self.in_string {
            let length = self.content_length(bytes);
            self.in_string = length > 0;
            return match length {
                0 => (Token::StringEnd, 1),
                _ => (Token::Content, length),
            };
        }
        let is_space = |byte: &&u8| matches!(byte, b' ' | b'\t' | b'\r' | b'\n');
        let is_scalar = |byte: &&u8| byte.is_ascii_digit() || b"+-.EtruefalsnNIiy".contains(byte);
        match &bytes[0] {
            b'{' | b'[' => (Token::Open, 1),
            b'}' | b']' => (Token::Close, 1),
            b':' => (Token::Colon, 1),
            b',' => (Token::Comma, 1),
            b'"' => {
                self.in_string = true;
                (Token::StringStart, 1)
            }
            byte if is_space(&byte) => (Token::Space, bytes.iter().take_while(is_space).count()),
            _ => match bytes.iter().take_while(is_scalar).count() {
                0 => (Token::Invalid, 1),
                length => (Token::Scalar, length),
            },
        }
    }

    /// Whether a string has been opened and not yet closed.
    pub fn in_string(&self) -> bool {
        self.in_string
    }

    /// How many bytes come before the closing quote.
    fn content_length(&mut self, bytes: &[u8]) -> usize {
        let mut from = usize::from(std::mem::take(&mut self.after_backslash));
        // The usual second look at a string, which finds its end.
        if from == 0 && bytes[0] == b'"' {
            return 0;
        }
        let is_escaped = |from: usize, at: usize| {
            let before = bytes[from..at].iter().rev();
            before.take_while(|&&byte| byte == b'\\').count() % 2 == 1
        };
        while let Some(found) = memchr::memchr(b'"', &bytes[from..]) {
            if !is_escaped(from, from + found) {
                return from + found;
            }
            from += found + 1;
        }
        self.after_backslash = is_escaped(from, bytes.len());
        bytes.len()
    }
}
