//! Signing keys, and the folder that holds what a writer of the database must not reach: the
//! installation key and the log's latest head.

use std::fmt;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::str::FromStr;

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use zeroize::Zeroizing;

use crate::chain::Signature;
use crate::error::Error;

/// The folder, inside the state folder, that a sandbox must never see.
pub const KEY_FOLDER: &str = "audit-keys";
pub(crate) const KEY_FILE: &str = "installation.key";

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

    /// Makes the installation key if there is none. The caller must hold the writers' lock.
    pub(crate) fn install(state: &Path) -> Result<Self, Error> {
        let path = state.join(KEY_FOLDER).join(KEY_FILE);
        if !path.try_exists().map_err(Error::file(&path))? {
            let seed = Zeroizing::new(random::<32>()?);
            let draft = path.with_extension("new");
            let write = || {
                let mut file = private_file().truncate(true).open(&draft)?;
                file.write_all(&*seed)?;
                file.sync_data()?;
                fs::rename(&draft, &path)?;
                // A log that outlived its key in a power cut could never be verified.
                File::open(state.join(KEY_FOLDER))?.sync_all()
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
