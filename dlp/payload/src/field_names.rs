//! The names of a body's fields, for callers that look for a certain one.

use crate::json::{Cursor, Span, unescape};

/// Room for any name of interest, with every letter escaped.
const KEY_BYTES: usize = 256;

/// Follows the keys of a JSON object, but not those of the objects in it.
#[derive(Default)]
pub struct TopLevelKeys {
    cursor: Cursor,
    key: Vec<u8>,
}

impl TopLevelKeys {
    /// A key that is `wanted`, as soon as its value proves to be a string that is not empty.
    pub fn find_filled(
        &mut self,
        mut bytes: &[u8],
        wanted: impl Fn(&str) -> bool,
    ) -> Option<String> {
        while !bytes.is_empty() {
            let was_in_string = self.cursor.in_string();
            let (span, length) = self.cursor.step(bytes);
            let piece;
            (piece, bytes) = bytes.split_at(length);
            match span {
                _ if self.cursor.containers().nth(1).is_some() => {}
                Span::Syntax if was_in_string => {
                    let room = KEY_BYTES - self.key.len();
                    self.key.extend_from_slice(&piece[..length.min(room)]);
                }
                Span::Syntax if piece == b"\"" => self.key.clear(),
                Span::Content => {
                    let key = unescape(&std::mem::take(&mut self.key));
                    let key = String::from_utf8_lossy(key.strip_suffix(b"\"").unwrap_or(&key));
                    if wanted(&key) {
                        return Some(key.into_owned());
                    }
                }
                _ => {}
            }
        }
        None
    }
}

/// The name that a line gives a part of a multipart form, if it is that part's Content-Disposition.
pub fn part_name(line: &[u8]) -> Option<String> {
    const HEADER: &[u8] = b"content-disposition:";
    let (header, parameters) = line.split_at_checked(HEADER.len())?;
    let parameters = header
        .eq_ignore_ascii_case(HEADER)
        .then(|| String::from_utf8_lossy(parameters))?;
    parameters.split(';').find_map(|parameter| {
        let (key, value) = parameter.split_once('=')?;
        (key.trim().eq_ignore_ascii_case("name")).then(|| value.trim().trim_matches('"').to_owned())
    })
}
