//! Follows a stream of JSON, keeping the path of keys to the current value.

use super::{Token, Tokenizer};

/// Objects and arrays deeper than this are only counted.
const MAX_DEPTH: usize = 32;
/// Keys are cut to this length, which is more than any key of interest has.
const MAX_KEY: usize = 32;

/// What a run of bytes is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Span {
    /// Punctuation, space and keys.
    Syntax,
    /// Some of a number, `true`, `false` or `null`, or of Python's `NaN` and `Infinity`.
    Scalar,
    /// The quote that opens a string value.
    Open,
    /// Some of a string value, still escaped.
    Content,
    /// The quote that closes a string value.
    Close,
    /// The rest of something that is not JSON.
    Foreign,
}

struct Frame {
    is_object: bool,
    path_length: usize,
    serial: usize,
}

#[derive(Default)]
pub(crate) struct Cursor {
    tokenizer: Tokenizer,
    is_foreign: bool,
    expects_key: bool,
    frames: Vec<Frame>,
    untracked: u64,
    opened: usize,
    path: Vec<u8>,
}

impl Cursor {
    /// Reads the first span of `bytes`, which must not be empty, and returns it with its length.
    pub(crate) fn step(&mut self, bytes: &[u8]) -> (Span, usize) {
        if self.is_foreign {
            return (Span::Foreign, bytes.len());
        }
        let (token, mut length) = self.tokenizer.step(bytes);
        match token {
            Token::Content if !self.expects_key => return (Span::Content, length),
            Token::StringEnd if !self.expects_key => return (Span::Close, 1),
            Token::Content => {
                self.extend_key(&bytes[..length]);
                // A key's closing quote is part of its span.
                if length < bytes.len() {
                    length += self.tokenizer.step(&bytes[length..]).1;
                }
            }
            Token::Space | Token::StringEnd => {}
            Token::Open => self.open(bytes[0] == b'{'),
            Token::Invalid => return self.give_up(bytes),
            _ if self.frames.is_empty() => return self.give_up(bytes),
            Token::Close => self.close(),
            Token::Colon => self.expects_key = false,
            Token::Comma => {
                self.expects_key =
                    self.untracked == 0 && self.frames.last().is_some_and(|frame| frame.is_object)
            }
            Token::StringStart if self.expects_key => {
                self.path
                    .truncate(self.frames.last().map_or(0, |frame| frame.path_length));
                self.path.push(b'.');
            }
            Token::StringStart => return (Span::Open, 1),
            Token::Scalar => return (Span::Scalar, length),
        }
        (Span::Syntax, length)
    }

    /// The keys that lead to the current value, as in `.messages.content`. Arrays add nothing.
    pub(crate) fn path(&self) -> &[u8] {
        &self.path
    }

    /// A number for each open object and array, outermost first, that no other has.
    pub(crate) fn containers(&self) -> impl DoubleEndedIterator<Item = usize> {
        self.frames.iter().map(|frame| frame.serial)
    }

    /// How many objects and arrays are open.
    pub(crate) fn depth(&self) -> usize {
        self.frames.len()
    }

    pub(crate) fn in_string(&self) -> bool {
        self.tokenizer.in_string() && !self.is_foreign
    }

    pub(crate) fn in_document(&self) -> bool {
        !self.frames.is_empty() && !self.is_foreign
    }

    fn give_up(&mut self, bytes: &[u8]) -> (Span, usize) {
        self.is_foreign = true;
        (Span::Foreign, bytes.len())
    }

    fn extend_key(&mut self, piece: &[u8]) {
        if let Some(frame) = self.frames.last() {
            let room = (frame.path_length + MAX_KEY).saturating_sub(self.path.len());
            self.path.extend_from_slice(&piece[..piece.len().min(room)]);
        }
    }

    fn open(&mut self, is_object: bool) {
        self.opened = self.opened.wrapping_add(1);
        if self.frames.len() < MAX_DEPTH {
            self.frames.push(Frame {
                is_object,
                path_length: self.path.len(),
                serial: self.opened,
            });
        } else {
            self.untracked += 1;
        }
        self.expects_key = is_object && self.untracked == 0;
    }

    fn close(&mut self) {
        self.expects_key = false;
        if self.untracked > 0 {
            self.untracked -= 1;
        } else if let Some(frame) = self.frames.pop() {
            self.path.truncate(frame.path_length);
        }
    }
}
