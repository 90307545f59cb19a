//! Reads an upload to a model API: a file of batch requests, bare or in a multipart form, and the
//! fields of such a form that hold a URL.

use super::reader::{Purpose, Value};
use super::shapes::is_address;
use super::{Reach, RequestReader};
use crate::{Cause, limits, part_name};

#[derive(Default)]
pub struct UploadReader {
    /// Set while a document that began at the start of a line is open.
    json: Option<RequestReader>,
    line: Vec<u8>,
    field: Field,
}

/// How far a form's field for a URL has come.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Field {
    #[default]
    None,
    Headers,
    Value,
}

impl UploadReader {
    /// Whatever is not JSON is passed over, since an upload may be any file.
    pub fn push(&mut self, bytes: &[u8], found: &mut Vec<Reach>) -> Result<(), Cause> {
        let mut rest = bytes;
        while !rest.is_empty() {
            let piece;
            (piece, rest) =
                rest.split_at(memchr::memchr(b'\n', rest).map_or(rest.len(), |at| at + 1));
            let starts_line = self.line.trim_ascii().is_empty();
            if self.json.is_none() && starts_line && piece.trim_ascii_start().starts_with(b"{") {
                self.json = Some(RequestReader::with(Purpose::File));
            }
            let room = (limits::PROVIDER_URL + 1).saturating_sub(self.line.len());
            self.line.extend_from_slice(&piece[..piece.len().min(room)]);
            if let Some(json) = &mut self.json {
                match json.push(piece, found) {
                    Ok(()) if json.in_document() => {}
                    Err(cause) if json.in_request() => return Err(cause),
                    _ => self.json = None,
                }
            }
            if piece.ends_with(b"\n") {
                self.end_line(found)?;
            }
        }
        Ok(())
    }

    fn end_line(&mut self, found: &mut Vec<Reach>) -> Result<(), Cause> {
        let line = self.line.trim_ascii();
        self.field = match self.field {
            Field::None if names_url_field(line) => Field::Headers,
            Field::Headers if line.is_empty() => Field::Value,
            Field::Value if line.is_empty() => Field::Value,
            Field::Value => {
                let value = Value {
                    text: String::from_utf8_lossy(line).into_owned(),
                    is_cut: self.line.len() > limits::PROVIDER_URL,
                };
                if is_address(&value)? {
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

/// As in `name="url"`, `name="file_url"` and `name="input_reference[image_url]"`.
fn names_url_field(line: &[u8]) -> bool {
    part_name(line).is_some_and(|name| name.trim_end_matches(']').ends_with("url"))
}
