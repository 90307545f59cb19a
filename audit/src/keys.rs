//! Signing keys, and the folder that holds what a writer of the database must not reach: the
//! installation key and the log's latest head.

use std::fmt;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use zeroize::Zeroizing;

use crate::chain::{Head, Signature};
use crate::error::Error;

/// The folder, inside the state folder, that a sandbox must never see.
pub const KEY_FOLDER: &str = "audit-keys";
const KEY_FILE: &str = "installation.key";
const HEAD_FILE: &str = "head";
/// A head is padded to this size, so that one write replaces it whole.
const HEAD_BYTES: usize = 96;
const MAX_REREADS: usize = 100;

/// The public half of an Ed25519 key. Written as 64 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublicKey(pub(crate) [u8; 32]);

impl PublicKey {
    /// The installation key of this state folder.
    pub fn of_installation(state: &Path) -> Result<Self, Error> {
        Ok(SigningKey::of_installation(state)?.public())
    }

    pub(crate) fn signed(&self, message: &[u8], signature: &Signature) -> bool {
        UnparsedPublicKey::new(&ED25519, self.0)
            .verify(message, signature)
            .is_ok()
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl FromStr for PublicKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text.trim())
            .map(Self)
            .map_err(|_| "a public key is 64 hex digits")
    }
}

/// Wiped when dropped.
pub(crate) struct SigningKey(Ed25519KeyPair);

impl SigningKey {
    pub(crate) fn generate() -> Result<Self, Error> {
        Self::from_seed(&*Zeroizing::new(random::<32>()?))
            .ok_or_else(|| Error::System(io::Error::other("no key could be made")))
    }

    fn from_seed(seed: &[u8]) -> Option<Self> {
        let seed: &[u8; 32] = seed.try_into().ok()?;
        Ed25519KeyPair::from_seed_unchecked(seed).ok().map(Self)
    }

    pub(crate) fn of_installation(state: &Path) -> Result<Self, Error> {
        let path = state.join(KEY_FOLDER).join(KEY_FILE);
        let mut seed = Zeroizing::new(Vec::with_capacity(64));
        File::open(&path)
            .and_then(|file| file.take(33).read_to_end(&mut seed))
            .map_err(Error::file(&path))?;
        Self::from_seed(&seed).ok_or(Error::BadKey(path))
    }

    /// Makes the installation key if there is none. The caller holds the [`HeadFile`]'s lock.
    pub(crate) fn install(state: &Path) -> Result<Self, Error> {
        let path = state.join(KEY_FOLDER).join(KEY_FILE);
        if !path.try_exists().map_err(Error::file(&path))? {
            let seed = Zeroizing::new(random::<32>()?);
            let draft = path.with_extension("new");
            let write = || {
                let mut file = private_file().truncate(true).open(&draft)?;
                file.write_all(&*seed)?;
                file.sync_data()?;
                fs::rename(&draft, &path)
            };
            write().map_err(Error::file(&path))?;
        }
        Self::of_installation(state)
    }

    pub(crate) fn public(&self) -> PublicKey {
        PublicKey(std::array::from_fn(|index| {
            self.0.public_key().as_ref()[index]
        }))
    }

    pub(crate) fn sign(&self, message: &[u8]) -> Signature {
        let signature = self.0.sign(message);
        std::array::from_fn(|index| signature.as_ref()[index])
    }
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| Error::System(error.into()))?;
    Ok(bytes)
}

pub(crate) fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).mode(0o600);
    options
}

/// The log's latest head, kept beside the key so that a cut tail shows. Its lock also makes writers
/// take turns, which SQLite's own lock does only by sleeping and retrying.
pub(crate) struct HeadFile {
    file: File,
    path: PathBuf,
}

/// The sole right to write the log, until dropped.
pub(crate) struct Turn<'a>(&'a HeadFile);

impl HeadFile {
    pub(crate) fn create(state: &Path) -> Result<Self, Error> {
        let path = state.join(KEY_FOLDER).join(HEAD_FILE);
        let file = private_file().open(&path).map_err(Error::file(&path))?;
        Ok(Self { file, path })
    }

    pub(crate) fn take_turn(&self) -> Result<Turn<'_>, Error> {
        self.file.lock().map_err(Error::file(&self.path))?;
        Ok(Turn(self))
    }

    /// `None` until the first event, or if a power cut left the file blank.
    fn read(&self) -> Result<Option<Head>, Error> {
        let mut text = [0; HEAD_BYTES];
        let length = self
            .file
            .read_at(&mut text, 0)
            .map_err(Error::file(&self.path))?;
        Ok(str::from_utf8(&text[..length])
            .ok()
            .and_then(|text| text.parse().ok()))
    }
}

impl Head {
    /// The head that this state folder's writers noted last, if they noted any.
    pub fn of_installation(state: &Path) -> Result<Option<Self>, Error> {
        let path = state.join(KEY_FOLDER).join(HEAD_FILE);
        let file = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => HeadFile {
                file: other.map_err(Error::file(&path))?,
                path,
            },
        };
        // Taking the lock could wait for ever on a stopped writer. Two equal reads are not torn.
        let mut head = file.read()?;
        for _ in 0..MAX_REREADS {
            if std::mem::replace(&mut head, file.read()?) == head {
                break;
            }
        }
        Ok(head)
    }
}

impl Turn<'_> {
    pub(crate) fn head(&self) -> Result<Option<Head>, Error> {
        self.0.read()
    }

    pub(crate) fn set_head(&self, head: &Head) -> Result<(), Error> {
        let line = format!("{:<1$}\n", head.to_string(), HEAD_BYTES - 1);
        self.0
            .file
            .write_all_at(line.as_bytes(), 0)
            .map_err(Error::file(&self.0.path))
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        // Unlocking an open file cannot fail, and closing it would unlock it too.
        let _ = self.0.file.unlock();
    }
}
