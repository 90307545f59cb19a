//! The caller's say over each secret.

use std::borrow::Cow;

use egressd_dlp::{Confidence, Finding};

use crate::{Length, Unreadable, json};

/// Decides what becomes of each secret in one body or stream.
pub trait Judge: Send + 'static {
    /// Rules on a secret. `source` is its bytes as they stand in the text that was scanned.
    ///
    /// A secret of high confidence that was passed inside an archive is not shown again for each further copy.
    fn judge(&mut self, finding: &Finding, source: &[u8], placement: &Placement) -> Ruling;

    /// Whether to go on past something that cannot be read, scanning only its raw bytes.
    /// A broken WebSocket or event stream, and too much held back, stop the stream regardless.
    fn tolerates(&mut self, _what: &Unreadable) -> bool {
        false
    }
}

/// A judge's answer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Ruling {
    /// Leave the secret as it is.
    Pass,
    /// Write these bytes, which should need no escaping, in its place. Where the length is fixed
    /// and theirs differs, a mask of `*` is written. Where nothing can be rewritten, this blocks.
    Replace(Vec<u8>),
    /// Stop the stream before the secret.
    Block,
}

/// What surrounds a secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Setting {
    /// Text, which alone can be rewritten.
    Text,
    /// Data that is not text, whose structure a rewrite might break.
    Binary,
    /// An archive, a git pack, or a compressed stream that is forwarded as it came.
    Packed,
    /// A picture, sound or document in base64, inside JSON.
    Media,
    /// A model's signed or encrypted reasoning, going by its place in the JSON. It is sent again
    /// with every turn, so blocking it ends the conversation. The signature is not checked.
    Signed,
}

/// Where a secret stands.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Placement {
    pub(crate) setting: Setting,
    pub(crate) length: Length,
    pub(crate) location: String,
    /// How many times the text here was escaped as a JSON string.
    pub(crate) escapes: u8,
}

impl Placement {
    /// What surrounds the secret.
    pub fn setting(&self) -> Setting {
        self.setting
    }

    /// Whether [`Ruling::Replace`] rewrites here. If not, it blocks.
    pub fn can_rewrite(&self) -> bool {
        self.setting == Setting::Text
    }

    /// Whether a replacement may have another length than the secret.
    pub fn can_resize(&self) -> bool {
        self.can_rewrite() && self.length == Length::Free
    }

    /// The names of the parts and files around the secret, outermost first, as in
    /// `upload.zip > config/.env`. Empty for the body itself. It is short, and holds no secret
    /// and no control character.
    pub fn location(&self) -> &str {
        &self.location
    }

    /// Whether `finding` is a guess in a packed file where made-up secrets are usual: a test, a manual, or
    /// a published package.
    pub fn is_sample(&self, finding: &Finding) -> bool {
        // A git object has its id after its path.
        let paths = self
            .location
            .split(" > ")
            .map(|name| name.split(" (").next().unwrap_or(name));
        finding.confidence() < Confidence::High
            && self.setting == Setting::Packed
            && paths.last().is_some_and(holds_samples)
    }

    /// The secret as its owner wrote it: `source` less the escapes that the JSON around it added.
    /// Derive a placeholder's tag from this, and give this back from [`Originals`](crate::Originals).
    pub fn original<'a>(&self, source: &'a [u8]) -> Cow<'a, [u8]> {
        (0..self.escapes).fold(Cow::Borrowed(source), |text, _| {
            match text.contains(&b'\\') {
                true => Cow::Owned(json::unescape(&text)),
                false => text,
            }
        })
    }
}

fn holds_samples(path: &str) -> bool {
    const FOLDERS: &str = "test tests __tests__ testing testdata e2e spec specs fixture fixtures \
        __fixtures__ mocks __mocks__ __snapshots__ example examples sample samples doc docs man \
        node_modules site-packages dist-packages vendor third_party";
    const WORDS: &str = "test tests spec example examples sample readme changelog changes history";
    let path = path.to_ascii_lowercase();
    let (folders, file) = path.rsplit_once('/').unwrap_or(("", &path));
    let is_among = |list: &str, word: &str| list.split(' ').any(|known| known == word);
    let mut words = file.split(['.', '_', '-']);
    // People keep real settings in these, wherever they lie.
    if file.starts_with(".env") || file.ends_with(".env") || matches!(file, ".netrc" | ".npmrc") {
        return words.any(|word| matches!(word, "example" | "sample" | "template"));
    }
    folders.split('/').any(|folder| is_among(FOLDERS, folder))
        || words.any(|word| is_among(WORDS, word))
}
