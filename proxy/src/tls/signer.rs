//! An authority's key. A new one is made with the p256 crate: aws-lc spends 20 ms gathering
//! entropy before its first random byte, which every `egressd run` would have to wait for.

use p256::ecdsa::signature::Signer as _;
use p256::ecdsa::{DerSignature, SigningKey};
use p256::elliptic_curve::Generate;
use p256::pkcs8::{EncodePrivateKey, LineEnding};
use rcgen::{KeyPair, PublicKeyData, SignatureAlgorithm};

pub(super) enum Signer {
    Generated { key: SigningKey, public: Box<[u8]> },
    Read(Box<KeyPair>),
}

impl Signer {
    pub(super) fn generate() -> Result<Self, rcgen::Error> {
        let key = SigningKey::try_generate().map_err(|_| rcgen::Error::KeyGenerationUnavailable)?;
        let public = key.verifying_key().to_sec1_point(false).as_bytes().into();
        Ok(Self::Generated { key, public })
    }

    pub(super) fn to_pem(&self) -> Option<String> {
        match self {
            Self::Generated { key, .. } => Some(key.to_pkcs8_pem(LineEnding::LF).ok()?.to_string()),
            Self::Read(key) => Some(key.serialize_pem()),
        }
    }
}

impl PublicKeyData for Signer {
    fn der_bytes(&self) -> &[u8] {
        match self {
            Self::Generated { public, .. } => public,
            Self::Read(key) => key.der_bytes(),
        }
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        match self {
            Self::Generated { .. } => &rcgen::PKCS_ECDSA_P256_SHA256,
            Self::Read(key) => key.algorithm(),
        }
    }
}

impl rcgen::SigningKey for Signer {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        match self {
            Self::Generated { key, .. } => {
                let signature: DerSignature = key
                    .try_sign(message)
                    .map_err(|_| rcgen::Error::RemoteKeyError)?;
                Ok(signature.as_bytes().to_vec())
            }
            Self::Read(key) => key.sign(message),
        }
    }
}
