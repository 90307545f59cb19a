//! Gives a file new content so that no reader or crash finds half of it, and nothing else changes.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, fchown};
use std::path::Path;

use rustix::fs::{XattrFlags, fgetxattr, flistxattr, fsetxattr};

/// The most that Linux lets an attribute, or the list of their names, hold.
const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;

/// `file` is `path`, open for writing. A complete copy is renamed over it, unless that would lose
/// its other names, its owner, or a mount such as the one that keeps a sandbox from writing it.
/// `may_be_mounted` says that a sandbox could start on it at any moment.
pub(super) fn replace(
    path: &Path,
    file: &File,
    content: &[u8],
    may_be_mounted: impl Fn(&Path) -> bool,
) -> io::Result<()> {
    let real = path.canonicalize()?;
    if file.metadata()?.nlink() == 1
        && !may_be_mounted(&real)
        && let Ok(mut copy) = twin_of(&real, file)
    {
        copy.write_all(content)?;
        copy.as_file().sync_all()?;
        if !is_mounted_anywhere(&real) && copy.persist(&real).is_ok() {
            return File::open(real.with_file_name(""))?.sync_all();
        }
    }
    overwrite(file, content)
}

/// An empty file beside `real`, with its owner, mode and extended attributes.
fn twin_of(real: &Path, file: &File) -> io::Result<tempfile::NamedTempFile> {
    let twin = tempfile::NamedTempFile::new_in(real.with_file_name(""))?;
    let original = file.metadata()?;
    fchown(&twin, Some(original.uid()), Some(original.gid()))?;
    twin.as_file().set_permissions(original.permissions())?;
    let (mut names, mut value) = (vec![0; MAX_ATTRIBUTE_BYTES], vec![0; MAX_ATTRIBUTE_BYTES]);
    let length = flistxattr(file, &mut names[..]).unwrap_or(0);
    let names = names[..length].split(|&byte| byte == 0);
    for name in names.filter(|name| !name.is_empty()) {
        let length = fgetxattr(file, name, &mut value[..])?;
        fsetxattr(&twin, name, &value[..length], XattrFlags::empty())?;
    }
    Ok(twin)
}

/// Whether any process has a file of this name mounted. Its folder may have another name there.
fn is_mounted_anywhere(real: &Path) -> bool {
    let Ok(processes) = fs::read_dir("/proc") else {
        return true;
    };
    let name = real.file_name().unwrap_or_default().to_string_lossy();
    let spell = |c: char| match c {
        ' ' | '\t' | '\n' | '\\' => format!("\\{:03o}", u32::from(c)),
        _ => c.into(),
    };
    let ending = format!("/{} ", name.chars().map(spell).collect::<String>());
    processes.flatten().any(|process| {
        fs::read(process.path().join("mountinfo"))
            .is_ok_and(|mounts| memchr::memmem::find(&mounts, ending.as_bytes()).is_some())
    })
}

/// The disk space is reserved first, as blank lines, so that a full disk leaves the old text whole. The new
/// text is then written with one call.
fn overwrite(file: &File, content: &[u8]) -> io::Result<()> {
    let length = file.metadata()?.len();
    let growth = content.len().saturating_sub(length as usize);
    file.write_all_at(&vec![b'\n'; growth], length)
        .and_then(|()| file.sync_data())
        .inspect_err(|_| _ = file.set_len(length))?;
    let mut padded = content.to_vec();
    padded.resize(content.len().max(length as usize), b'\n');
    file.write_all_at(&padded, 0)?;
    file.set_len(content.len() as u64)?;
    file.sync_data()
}
