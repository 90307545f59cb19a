//! Follows JSON documents as they stream, and shows each object's notable fields to `shapes`.

use super::Reach;
use super::shapes::{self, FALSE, Key, TRUE};
use crate::json::{Cursor, Span, is_media, unescape};
use crate::{Cause, limits};

/// No provider reads a field that lies deeper.
const MAX_DEPTH: usize = 30;
/// Room for the longest notable key, with every letter escaped.
const KEY_BYTES: usize = 256;
/// What a kept field costs beside its text.
const FIELD_BYTES: usize = 32;
/// Shorter strings are not looked at, which spares the many small ones of a request.
const MEDIA_OPENING: usize = 64;
const MALFORMED: Cause = Cause::Malformed("JSON");

/// An open object, with the notable fields that it has shown so far.
#[derive(Default)]
pub(super) struct Object {
    /// The key that it stands under. An array's items stand under the array's.
    pub(super) key: Key,
    /// Strings and booleans, also those in arrays. An object shows as an empty value.
    pub(super) fields: Vec<(Key, Value)>,
    /// How many arrays are open right inside it.
    arrays: usize,
    current: Key,
    seen: Vec<Key>,
}

#[derive(Default)]
pub(super) struct Value {
    pub(super) text: String,
    pub(super) is_cut: bool,
}

/// Reads a body or message that is JSON: one document, or several in a row.
#[derive(Default)]
pub struct RequestReader {
    cursor: Cursor,
    objects: Vec<Object>,
    depth: usize,
    /// The depth of the value that is being passed over, since it is the agent's own data.
    skipped_from: Option<usize>,
    text: Vec<u8>,
    /// Whether a key waits for its colon.
    has_key: bool,
    kept_bytes: usize,
    purpose: Purpose,
    /// Whether the open string is a picture or a sound. None until its first bytes have come.
    in_media: Option<bool>,
    media_bytes: u64,
    /// Whether a key has shown that a `File` or `Possible` document is a request.
    pub(super) is_recognised: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Purpose {
    #[default]
    Request,
    /// The request's own `url` is one that the provider will call.
    Registration,
    /// A line of an uploaded file, which counts if it proves to be a request of a batch.
    File,
    /// A document that counts if it proves to be a model request.
    Possible,
}

impl RequestReader {
    /// Adds to `found` what each object that ends in `bytes` asks for. Text that is not strict
    /// JSON is an error, since a lenient server might read more in it.
    pub fn push(&mut self, mut bytes: &[u8], found: &mut Vec<Reach>) -> Result<(), Cause> {
        while !bytes.is_empty() {
            let was_in_string = self.cursor.in_string();
            let (span, length) = self.cursor.step(bytes);
            let piece;
            (piece, bytes) = bytes.split_at(length);
            self.count_media(span, piece);
            match (span, piece) {
                (Span::Foreign, _) => return Err(MALFORMED),
                (Span::Syntax, [opening @ (b'{' | b'[')]) if !was_in_string => {
                    self.open(*opening == b'{')?;
                }
                (Span::Syntax, b"}" | b"]") if !was_in_string => {
                    self.close(piece == b"}", found)?
                }
                _ if self.skipped_from.is_some() => {}
                (Span::Syntax, _) if was_in_string => self.read_key(piece)?,
                // The cursor takes some words for scalars, which a lenient server takes for keys.
                (Span::Syntax, b":") if !std::mem::take(&mut self.has_key) => {
                    return Err(MALFORMED);
                }
                (Span::Syntax | Span::Open, _) => {}
                _ if !self.current_key().is_notable() => {}
                (Span::Content, _) => self.gather(piece, limits::PROVIDER_URL + 1),
                (Span::Close, _) => {
                    let is_cut = self.text.len() > limits::PROVIDER_URL;
                    let text = String::from_utf8_lossy(&unescape(&self.text)).into_owned();
                    self.text.clear();
                    self.keep(self.current_key(), Value { text, is_cut })?;
                }
                // However a boolean is cut, only its first piece starts so.
                (Span::Scalar, [b'f', ..]) => self.keep(self.current_key(), FALSE.into())?,
                (Span::Scalar, [b't', ..]) => self.keep(self.current_key(), TRUE.into())?,
                (Span::Scalar, _) => {}
            }
        }
        Ok(())
    }

    /// How much of what was read is pictures and sounds in base64.
    pub fn media_bytes(&self) -> u64 {
        self.media_bytes
    }

    fn count_media(&mut self, span: Span, piece: &[u8]) {
        if span != Span::Content {
            self.in_media = None;
            return;
        }
        let starts_media = || {
            piece.len() >= MEDIA_OPENING
                && (piece.starts_with(b"data:")
                    || is_media(piece)
                    || self.cursor.path().ends_with(b".audio"))
        };
        // Prose does not become a picture by beginning as one does.
        let is_media =
            self.in_media.unwrap_or_else(starts_media) && memchr::memchr(b' ', piece).is_none();
        self.in_media = Some(is_media);
        self.media_bytes += if is_media { piece.len() as u64 } else { 0 };
    }

    /// For a request that registers a webhook, or files at other hosts.
    pub fn for_registration() -> Self {
        Self::with(Purpose::Registration)
    }

    pub(super) fn with(purpose: Purpose) -> Self {
        Self {
            purpose,
            ..Self::default()
        }
    }

    pub(super) fn in_document(&self) -> bool {
        self.depth > 0
    }

    fn current_key(&self) -> Key {
        (self.objects.last()).map_or(Key::default(), |object| object.current)
    }

    fn gather(&mut self, piece: &[u8], most: usize) {
        let room = most.saturating_sub(self.text.len());
        self.text.extend_from_slice(&piece[..piece.len().min(room)]);
    }

    fn read_key(&mut self, piece: &[u8]) -> Result<(), Cause> {
        if self.cursor.in_string() {
            self.gather(piece, KEY_BYTES);
            return Ok(());
        }
        self.gather(&piece[..piece.len() - 1], KEY_BYTES);
        let key = match self.text.contains(&b'\\') {
            true => Key::of(&unescape(&self.text)),
            false => Key::of(&self.text),
        };
        self.text.clear();
        self.has_key = true;
        self.is_recognised |= shapes::marks_request(key, self.objects.len(), self.purpose);
        let object = self.objects.last_mut().ok_or(MALFORMED)?;
        object.current = key;
        if key.is_notable() {
            // Servers differ on which of the two counts.
            if object.seen.contains(&key) {
                return Err(Cause::Malformed("JSON: a key stands twice in one object"));
            }
            object.seen.push(key);
        }
        Ok(())
    }

    fn keep(&mut self, key: Key, value: Value) -> Result<(), Cause> {
        self.kept_bytes += FIELD_BYTES + value.text.len();
        if self.kept_bytes > limits::PROVIDER_FIELDS {
            return Err(Cause::Limit("the addresses in one object"));
        }
        if let Some(object) = self.objects.last_mut() {
            object.fields.push((key, value));
        }
        Ok(())
    }

    fn open(&mut self, is_object: bool) -> Result<(), Cause> {
        self.depth += 1;
        if self.skipped_from.is_some() {
            return Ok(());
        }
        let key = self.current_key();
        if is_object && key.is_notable() && !self.objects.last().is_some_and(|it| it.has(key)) {
            self.keep(key, Value::default())?;
        }
        if self.depth > MAX_DEPTH || shapes::is_data(key, &self.objects, self.purpose) {
            self.skipped_from = Some(self.depth);
        } else if is_object {
            self.objects.push(Object {
                key,
                ..Object::default()
            });
        } else if let Some(object) = self.objects.last_mut() {
            object.arrays += 1;
        }
        Ok(())
    }

    fn close(&mut self, is_object: bool, found: &mut Vec<Reach>) -> Result<(), Cause> {
        self.depth = self.depth.checked_sub(1).ok_or(MALFORMED)?;
        if let Some(from) = self.skipped_from {
            self.skipped_from = Some(from).filter(|&from| from <= self.depth);
            return Ok(());
        }
        if !is_object {
            if let Some(object) = self.objects.last_mut() {
                object.arrays = object.arrays.checked_sub(1).ok_or(MALFORMED)?;
            }
            return Ok(());
        }
        let object = self.objects.pop().filter(|object| object.arrays == 0);
        let object = object.ok_or(MALFORMED)?;
        let sizes = object
            .fields
            .iter()
            .map(|(_, it)| FIELD_BYTES + it.text.len());
        self.kept_bytes -= sizes.sum::<usize>();
        if self.purpose == Purpose::File && self.objects.is_empty() {
            return Ok(());
        }
        match shapes::judge(&object, &self.objects, self.purpose, found)? {
            Some(mark) => self.keep(mark, Value::default()),
            None => Ok(()),
        }
    }
}

impl Object {
    pub(super) fn has(&self, key: Key) -> bool {
        self.fields.iter().any(|(name, _)| *name == key)
    }

    /// The strings under `key`, but for empty ones.
    pub(super) fn texts(&self, key: Key) -> impl Iterator<Item = &str> {
        let fields = self.fields.iter().filter(move |(name, _)| *name == key);
        (fields.map(|(_, value)| &*value.text)).filter(|text| !text.is_empty())
    }

    pub(super) fn text(&self, key: Key) -> &str {
        self.texts(key).next().unwrap_or_default()
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self {
            text: text.into(),
            is_cut: false,
        }
    }
}
