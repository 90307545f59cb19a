//! Java's trust store, `cacerts`, with one more root in it.

use std::path::PathBuf;

use sha1::{Digest, Sha1};

/// The magic number and version of the JKS format, which every Java reads whatever its default.
const JKS: &[u8] = &[0xFE, 0xED, 0xFE, 0xED, 0, 0, 0, 2];
const DIGEST_BYTES: usize = 20;
const TRUSTED_CERTIFICATE: u32 = 2;

/// Where the system's Java, JAVA_HOME's and the one on PATH keep their stores.
pub(super) fn locations() -> impl Iterator<Item = PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let on_path = std::env::split_paths(&path)
        .map(|folder| folder.join("java"))
        .find(|program| program.exists());
    let on_path = on_path
        .and_then(|program| Some(program.canonicalize().ok()?.parent()?.parent()?.to_owned()));
    let homes = std::env::var_os("JAVA_HOME")
        .map(PathBuf::from)
        .into_iter()
        .chain(on_path);
    let system = ["/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts"].map(PathBuf::from);
    homes
        .flat_map(|home| {
            ["lib/security/cacerts", "jre/lib/security/cacerts"].map(|store| home.join(store))
        })
        .chain(system)
}

/// A JKS `store` gains `root`. One in any other format is replaced by the roots of `bundle`, in PEM.
pub(super) fn with_root(store: &[u8], root: &[u8], bundle: &[u8]) -> Vec<u8> {
    let kept = store
        .strip_prefix(JKS)
        .and_then(<[u8]>::split_first_chunk)
        .and_then(|(count, rest)| {
            Some((
                u32::from_be_bytes(*count),
                &rest[..rest.len().checked_sub(DIGEST_BYTES)?],
            ))
        });
    let ((count, entries), added) = match kept {
        Some(kept) => (kept, vec![root.to_vec()]),
        None => {
            let blocks = pem::parse_many(bundle).unwrap_or_default().into_iter();
            let roots = blocks
                .filter(|block| block.tag() == "CERTIFICATE")
                .map(pem::Pem::into_contents);
            ((0, &[][..]), roots.chain([root.to_vec()]).collect())
        }
    };
    let mut out = [
        JKS,
        &count.saturating_add(added.len() as u32).to_be_bytes(),
        entries,
    ]
    .concat();
    for (number, certificate) in added.iter().enumerate() {
        out.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        write_text(&mut out, &format!("egressd-{number}"));
        out.extend(0u64.to_be_bytes());
        write_text(&mut out, "X.509");
        out.extend((certificate.len() as u32).to_be_bytes());
        out.extend(certificate);
    }
    // The format's checksum: Java's default password in UTF-16, a fixed phrase, and the content.
    let password: Vec<u8> = "changeit"
        .encode_utf16()
        .flat_map(u16::to_be_bytes)
        .collect();
    let digest = Sha1::new_with_prefix(password)
        .chain_update("Mighty Aphrodite")
        .chain_update(&out)
        .finalize();
    out.extend(digest);
    out
}

fn write_text(out: &mut Vec<u8>, text: &str) {
    out.extend((text.len() as u16).to_be_bytes());
    out.extend(text.as_bytes());
}
