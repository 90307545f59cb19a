//! Reads a body in which only some parts may be requests: a file of batch requests, a multipart
//! form, or JSON for an address that may not be a model API's at all.

use super::reader::{Purpose, Value};
use super::shapes::is_address;
use super::{Reach, RequestReader};
use crate::{Cause, limits, part_name};

/// A document with more than this many is taken for a request.
const UNCONFIRMED_ADDRESSES: usize = 64;

pub struct UploadReader {
    /// What a document that begins now may be.
    purpose: Purpose,
    /// Set while a document that began at the start of a line is open.
    json: Option<RequestReader>,
    /// What that document asks for, until it proves to be a request.
    unconfirmed: Vec<Reach>,
    line: Vec<u8>,
    url_field: Field,
    has_request: bool,
}

/// How far a form's field for a URL has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Field {
    None,
    Headers,
    Value,
}

impl UploadReader {
    /// For a file, or a multipart form.
    pub fn for_file() -> Self {
        Self::with(Purpose::File)
    }

    /// For JSON that counts only if it names a model or tools.
    pub fn for_possible_request() -> Self {
        Self::with(Purpose::Possible)
    }

    fn with(purpose: Purpose) -> Self {
        Self {
            purpose,
            json: None,
            unconfirmed: Vec::new(),
            line: Vec::new(),
            url_field: Field::None,
            has_request: false,
        }
    }

    /// Whether a document has proved to be a request.
    pub fn has_request(&self) -> bool {
        self.has_request
    }

    /// Whatever is not a request is passed over, JSON or not.
    pub fn push(&mut self, mut bytes: &[u8], found: &mut Vec<Reach>) -> Result<(), Cause> {
        while !bytes.is_empty() {
            let end = memchr::memchr(b'\n', bytes).map_or(bytes.len(), |at| at + 1);
            let piece;
            (piece, bytes) = bytes.split_at(end);
            self.read_json(piece, found)?;
            let room = (limits::PROVIDER_URL + 1).saturating_sub(self.line.len());
            self.line.extend_from_slice(&piece[..piece.len().min(room)]);
            if piece.ends_with(b"\n") {
                self.end_line(found)?;
            }
        }
        Ok(())
    }

    fn read_json(&mut self, mut piece: &[u8], found: &mut Vec<Reach>) -> Result<(), Cause> {
        if self.json.is_none() && after_blanks(&self.line).is_empty() {
            piece = after_blanks(piece);
            self.json = (piece.starts_with(b"{")).then(|| RequestReader::with(self.purpose));
        }
        let Some(json) = &mut self.json else {
            return Ok(());
        };
        let read = json.push(piece, &mut self.unconfirmed);
        self.has_request |= json.is_recognised;
        if json.is_recognised || self.unconfirmed.len() > UNCONFIRMED_ADDRESSES {
            found.append(&mut self.unconfirmed);
            read?;
        }
        if read.is_err() || !json.in_document() {
            self.json = None;
            self.unconfirmed.clear();
        }
        Ok(())
    }

    fn end_line(&mut self, found: &mut Vec<Reach>) -> Result<(), Cause> {
        let line = self.line.trim_ascii();
        let name = part_name(line);
        if name.is_some() {
            let is_file = memchr::memmem::find(line, b"filename").is_some();
            self.purpose = if is_file {
                Purpose::File
            } else {
                Purpose::Possible
            };
        }
        // As in `url`, `file_url` and `input_reference[image_url]`.
        let names_url = name.is_some_and(|name| name.trim_end_matches(']').ends_with("url"));
        self.url_field = match self.url_field {
            Field::None if names_url => Field::Headers,
            Field::Headers | Field::Value if line.is_empty() => Field::Value,
            Field::Value => {
                let value = Value {
                    text: String::from_utf8_lossy(line).into_owned(),
                    is_cut: self.line.len() > limits::PROVIDER_URL,
                };
                if !line.starts_with(b"--") && is_address(&value)? {
                    found.push(Reach::Download(value.text));
                }
                Field::None
            }
            same => same,
        };
        self.line.clear();
        Ok(())
    }
}

/// Skips space and a byte order mark, however that is cut.
fn after_blanks(bytes: &[u8]) -> &[u8] {
    let is_blank = |byte: &&u8| byte.is_ascii_whitespace() || "\u{feff}".as_bytes().contains(byte);
    &bytes[bytes.iter().take_while(is_blank).count()..]
}
