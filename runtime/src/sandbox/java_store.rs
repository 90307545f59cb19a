//! Java's trust store, `cacerts`, with more roots in it.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::path::{Path, PathBuf};

use egressd_sandbox_launch::{Mount, Variables};
use sha1::{Digest, Sha1};

/// The magic number and version of the JKS format, which every Java reads whatever its default.
const JKS: &[u8] = &[0xFE, 0xED, 0xFE, 0xED, 0, 0, 0, 2];
const DIGEST_BYTES: u64 = 20;
const TRUSTED_CERTIFICATE: u32 = 2;

/// Where the system's Java, JAVA_HOME's and the one on PATH keep their stores.
pub(super) fn locations(variables: &Variables) -> impl Iterator<Item = PathBuf> {
    let on_path = variables
        .paths("PATH")
        .map(|folder| folder.join("java"))
        .find(|program| program.exists());
    let on_path = on_path
        .and_then(|program| Some(program.canonicalize().ok()?.parent()?.parent()?.to_owned()));
    let homes = variables
        .get("JAVA_HOME")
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
pub(super) fn with_root(
    store: &Path,
    root: &[u8],
    bundle: impl Fn() -> Vec<u8>,
) -> io::Result<Mount> {
    let file = File::open(store)?;
    let length = file.metadata()?.len();
    let (before, kept, after) = amend(BufReader::new(file), length, vec![root.to_vec()], bundle)?;
    Ok(Mount::Amended {
        before,
        kept,
        after,
    })
}

/// A store with the roots of this machine's JKS store and of `own`, or else with those of `bundle`.
pub fn whole(variables: &Variables, own: &str, bundle: &str) -> io::Result<Vec<u8>> {
    let store = locations(variables).find_map(|path| std::fs::read(path).ok());
    let (store, roots) = match store.filter(|store| store.starts_with(JKS)) {
        Some(store) => (store, own),
        None => ([JKS, &[0; 4 + DIGEST_BYTES as usize]].concat(), bundle),
    };
    let (before, kept, after) = amend(&store[..], store.len() as u64, roots_in(roots), Vec::new)?;
    Ok([
        &before,
        &store[kept.start as usize..kept.end as usize],
        &after,
    ]
    .concat())
}

fn roots_in(bundle: impl AsRef<[u8]>) -> Vec<Vec<u8>> {
    let blocks = pem::parse_many(bundle).unwrap_or_default().into_iter();
    blocks
        .filter(|block| block.tag() == "CERTIFICATE")
        .map(pem::Pem::into_contents)
        .collect()
}

/// The new store: its start, the part of `file` that it keeps, and its end.
fn amend(
    mut file: impl BufRead,
    length: u64,
    roots: Vec<Vec<u8>>,
    bundle: impl Fn() -> Vec<u8>,
) -> io::Result<(Vec<u8>, Range<u64>, Vec<u8>)> {
    let (mut format, mut count) = ([0; JKS.len()], [0; 4]);
    file.read_exact(&mut format)?;
    file.read_exact(&mut count)?;
    let start = (format.len() + count.len()) as u64;
    let (count, kept, added) = if format == JKS && length >= start + DIGEST_BYTES {
        (
            u32::from_be_bytes(count),
            start..length - DIGEST_BYTES,
            roots,
        )
    } else {
        (0, start..start, [roots_in(bundle()), roots].concat())
    };
    let before = [JKS, &count.saturating_add(added.len() as u32).to_be_bytes()].concat();
    let mut after = Vec::new();
    for (number, certificate) in added.iter().enumerate() {
        after.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        write_text(&mut after, &format!("egressd-{number}"));
        after.extend(0u64.to_be_bytes());
        write_text(&mut after, "X.509");
        after.extend((certificate.len() as u32).to_be_bytes());
        after.extend(certificate);
    }
    // The format's checksum: Java's default password in UTF-16, a fixed phrase, and the content.
    let password: Vec<u8> = "changeit"
        .encode_utf16()
        .flat_map(u16::to_be_bytes)
        .collect();
    let mut digest = Sha1::new_with_prefix(password)
        .chain_update("Mighty Aphrodite")
        .chain_update(&before);
    let mut entries = file.take(kept.end - kept.start);
    while let chunk @ [_, ..] = entries.fill_buf()? {
        let length = chunk.len();
        digest.update(chunk);
        entries.consume(length);
    }
    after.extend(digest.chain_update(&after).finalize());
    Ok((before, kept, after))
}

fn write_text(out: &mut Vec<u8>, text: &str) {
    out.extend((text.len() as u16).to_be_bytes());
    out.extend(text.as_bytes());
}
