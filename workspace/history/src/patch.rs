//! A change as a patch, in the form that `git apply` reads.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use similar::{ChangeTag, TextDiff};

use crate::{Kind, Version};

/// A larger file is named, and not compared.
const MAX_TEXT_BYTES: u64 = 16 << 20;
/// After this long, a file gets a patch that is right, but longer than it need be.
const MAX_EFFORT: Duration = Duration::from_secs(2);

/// Of a text file.
#[derive(Clone, Copy, Debug, Default)]
pub struct LineCounts {
    pub added: u64,
    pub removed: u64,
}

impl std::ops::Add for LineCounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            added: self.added + other.added,
            removed: self.removed + other.removed,
        }
    }
}

/// Writes the patch that turns `before` into `after`. Folders have none. `None` if it is not text.
/// Each side's content passes through `mask` first.
pub fn write_patch(
    out: &mut dyn Write,
    name: &Path,
    before: Option<&Version>,
    after: Option<&Version>,
    mask: &dyn Fn(Vec<u8>) -> Vec<u8>,
) -> io::Result<Option<LineCounts>> {
    let [before, after] = [before, after].map(|side| side.filter(|it| it.kind != Kind::Folder));
    if before
        .zip(after)
        .is_some_and(|(old, new)| old.kind != new.kind)
    {
        let (gone, come) = (
            write_patch(out, name, before, None, mask)?,
            write_patch(out, name, None, after, mask)?,
        );
        return Ok(gone.zip(come).map(|(gone, come)| gone + come));
    }
    let (old_name, new_name) = (quote("a/", name), quote("b/", name));
    let header = format!("diff --git {old_name} {new_name}");
    match (before.map(mode), after.map(mode)) {
        (None, None) => return Ok(None),
        (None, Some(new)) => writeln!(out, "{header}\nnew file mode {new:o}")?,
        (Some(old), None) => writeln!(out, "{header}\ndeleted file mode {old:o}")?,
        (Some(old), Some(new)) if old != new => {
            writeln!(out, "{header}\nold mode {old:o}\nnew mode {new:o}")?
        }
        _ => writeln!(out, "{header}")?,
    }
    if before.zip(after).is_some_and(|(old, new)| old.is_like(new)) {
        return Ok(Some(LineCounts::default()));
    }
    let label = |side: Option<&Version>, name| side.map_or("/dev/null", |_| name);
    let (old_label, new_label) = (label(before, &old_name), label(after, &new_name));
    let (Some(old), Some(new)) = (text(before).map(mask), text(after).map(mask)) else {
        let is_kept = before.into_iter().chain(after).all(Version::is_kept);
        let what = if is_kept {
            "Binary files"
        } else {
            "Files that were not kept,"
        };
        writeln!(out, "{what} {old_label} and {new_label} differ")?;
        return Ok(None);
    };
    // Only a line feed ends a line, as in git.
    let [old, new] = [&old, &new].map(|text| {
        text.split_inclusive(|&byte| byte == b'\n')
            .collect::<Vec<_>>()
    });
    let diff = TextDiff::configure()
        .timeout(MAX_EFFORT)
        .diff_slices(&old, &new);
    let mut counts = LineCounts::default();
    for (index, hunk) in diff.unified_diff().iter_hunks().enumerate() {
        if index == 0 {
            let end = |label: &str| if label.contains(' ') { "\t" } else { "" };
            writeln!(
                out,
                "--- {old_label}{}\n+++ {new_label}{}",
                end(old_label),
                end(new_label)
            )?;
        }
        writeln!(out, "{}", hunk.header())?;
        for change in hunk.iter_changes() {
            counts.added += u64::from(change.tag() == ChangeTag::Insert);
            counts.removed += u64::from(change.tag() == ChangeTag::Delete);
            write!(out, "{}", change.tag())?;
            out.write_all(change.value())?;
            if !change.value().ends_with(b"\n") {
                out.write_all(b"\n\\ No newline at end of file\n")?;
            }
        }
    }
    Ok(Some(counts))
}

fn text(side: Option<&Version>) -> Option<Vec<u8>> {
    let Some(version) = side else {
        return Some(Vec::new());
    };
    let bytes = (version.size() <= MAX_TEXT_BYTES).then(|| version.read().ok())??;
    (!bytes.contains(&0)).then_some(bytes)
}

fn mode(version: &Version) -> u32 {
    match version.kind {
        Kind::Link => 0o120_000,
        Kind::Fifo => 0o010_000 | version.mode,
        _ => 0o100_000 | version.mode,
    }
}

/// As git writes a name: in quotes and with octal escapes, if it is not plain ASCII.
fn quote(prefix: &str, name: &Path) -> String {
    let bytes = name
        .strip_prefix("/")
        .unwrap_or(name)
        .as_os_str()
        .as_encoded_bytes();
    let spell = |&byte: &u8| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    };
    let spelled: String = bytes.iter().map(spell).collect();
    match spelled.len() == bytes.len() {
        true => format!("{prefix}{spelled}"),
        false => format!("\"{prefix}{spelled}\""),
    }
}
