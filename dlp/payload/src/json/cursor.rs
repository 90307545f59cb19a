//! Follows a stream of JSON, keeping the path of keys to the current value.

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

#[derive(Clone, Copy, PartialEq, Eq, Default)]
enum State {
    #[default]
    Between,
    Key,
    Value,
    Foreign,
}

struct Frame {
    is_object: bool,
    path_length: usize,
    serial: usize,
}

#[derive(Default)]
pub(crate) struct Cursor {
    state: State,
    after_backslash: bool,
    expects_key: bool,
    frames: Vec<Frame>,
    untracked: u64,
    opened: usize,
    path: Vec<u8>,
}

impl Cursor {
    /// Reads the first span of `bytes`, which must not be empty, and returns it with its length.
    pub(crate) fn step(&mut self, bytes: &[u8]) -> (Span, usize) {
        match self.state {
            State::Foreign => (Span::Foreign, bytes.len()),
            State::Between => self.between(bytes),
            State::Value => match self.string_length(bytes) {
                0 => {
                    self.state = State::Between;
                    (Span::Close, 1)
                }
                length => (Span::Content, length),
            },
            State::Key => {
                let length = self.string_length(bytes);
                if let (Some(frame), 0) = (self.frames.last(), self.untracked) {
                    let room = (frame.path_length + MAX_KEY).saturating_sub(self.path.len());
                    self.path.extend_from_slice(&bytes[..length.min(room)]);
                }
                if length < bytes.len() {
                    self.state = State::Between;
                }
                (Span::Syntax, bytes.len().min(length + 1))
            }
        }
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
        matches!(self.state, State::Key | State::Value)
    }

    pub(crate) fn in_document(&self) -> bool {
        !self.frames.is_empty() && self.state != State::Foreign
    }

    /// How many bytes come before the closing quote.
    fn string_length(&mut self, bytes: &[u8]) -> usize {
        let mut from = usize::from(std::mem::take(&mut self.after_backslash));
        let is_escaped = |from: usize, at: usize| {
            bytes[from..at]
                .iter()
                .rev()
                .take_while(|&&byte| byte == b'\\')
                .count()
                % 2
                == 1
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

    fn between(&mut self, bytes: &[u8]) -> (Span, usize) {
        let is_scalar = |byte: &&u8| byte.is_ascii_digit() || b"+-.EtruefalsnNIiy".contains(byte);
        match bytes[0] {
            b' ' | b'\t' | b'\r' | b'\n' => {
                return (
                    Span::Syntax,
                    bytes
                        .iter()
                        .take_while(|byte| b" \t\r\n".contains(byte))
                        .count(),
                );
            }
            opening @ (b'{' | b'[') => self.open(opening == b'{'),
            _ if self.frames.is_empty() => self.state = State::Foreign,
            b'}' | b']' => self.close(),
            b':' => self.expects_key = false,
            b',' => {
                self.expects_key =
                    self.untracked == 0 && self.frames.last().is_some_and(|frame| frame.is_object)
            }
            b'"' if self.expects_key => {
                self.path
                    .truncate(self.frames.last().map_or(0, |frame| frame.path_length));
                self.path.push(b'.');
                self.state = State::Key;
            }
            b'"' => {
                self.state = State::Value;
                return (Span::Open, 1);
            }
            _ => match bytes.iter().take_while(is_scalar).count() {
                0 => self.state = State::Foreign,
                length => return (Span::Scalar, length),
            },
        }
        if self.state == State::Foreign {
            (Span::Foreign, bytes.len())
        } else {
            (Span::Syntax, 1)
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
