//! The system's files that must read differently inside, for names and users to resolve.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::error::During;
use crate::{Error, Layer, Mount, Mounts};

/// How many files ssh's configuration may be made of.
const MAX_SSH_FILES: usize = 256;

pub(super) fn add(mounts: &mut Mounts, proxied_names: &[String]) {
    mounts.add_private_folders();
    let host_name = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned();
    let (uid, gid) = (
        rustix::process::geteuid().as_raw(),
        rustix::process::getegid().as_raw(),
    );
    // Always covered: the host may point its own at another server while the command runs.
    if Path::new("/etc/resolv.conf").symlink_metadata().is_ok() {
        mounts.set_if_absent(
            "/etc/resolv.conf",
            Mount::File(b"nameserver 127.0.0.1\n".into()),
        );
    }
    rewrite(mounts, "/etc/hosts", |text| {
        loopback_hosts(text, &host_name, proxied_names)
    });
    rewrite(mounts, "/etc/nsswitch.conf", plain_name_service);
    rewrite(mounts, "/etc/passwd", |text| with_user(text, uid, gid));
    if uid != 0 {
        own_ssh_configuration(mounts);
    }
}

fn rewrite(mounts: &mut Mounts, path: &str, change: impl FnOnce(&str) -> Option<String>) {
    let Ok(content) = fs::read(path) else { return };
    if !mounts.conceals(Path::new(path))
        && let Some(changed) = change(&String::from_utf8_lossy(&content))
    {
        mounts.set_if_absent(path, Mount::File(changed.into()));
    }
}

/// Other hosts must be looked up, so that a connection to them is judged by name.
fn loopback_hosts(text: &str, host_name: &str, proxied_names: &[String]) -> Option<String> {
    let is_remote = |line: &str| {
        let address = line
            .split_whitespace()
            .next()
            .and_then(|word| word.parse::<IpAddr>().ok());
        address.is_some_and(|address| !address.is_loopback() && !address.is_unspecified())
    };
    let mut kept: String = text
        .lines()
        .filter(|line| !is_remote(line))
        .map(|line| without_names(line, proxied_names) + "\n")
        .collect();
    for name in ["localhost", host_name] {
        let mut entries = kept.lines().filter_map(|line| line.split('#').next());
        if !entries.any(|entry| entry.split_whitespace().any(|word| word == name)) {
            kept += &format!("127.0.0.1 {name}\n");
        }
    }
    (kept != text).then_some(kept)
}

fn without_names(line: &str, names: &[String]) -> String {
    let is_named = |word: &&str| names.iter().any(|name| name.eq_ignore_ascii_case(word));
    let words = line.split('#').next().unwrap_or(line).split_whitespace();
    if !words.clone().any(|word| is_named(&word)) {
        return line.into();
    }
    let kept: Vec<_> = words.filter(|word| !is_named(word)).collect();
    // An address alone is no entry.
    if kept.len() > 1 {
        kept.join(" ")
    } else {
        String::new()
    }
}

/// The host's name daemons cannot be reached from inside.
fn plain_name_service(text: &str) -> Option<String> {
    let plain = |line: &str| match line.trim_start().strip_prefix("hosts:") {
        Some(sources) => sources.split_whitespace().eq(["files", "dns"]),
        None => true,
    };
    let lines = text.lines().map(|line| {
        if plain(line) {
            line
        } else {
            "hosts: files dns"
        }
    });
    (!text.lines().all(plain)).then(|| lines.flat_map(|line| [line, "\n"]).collect())
}

/// Nor can a directory service, and ssh refuses to work for a user without a name.
fn with_user(text: &str, uid: u32, gid: u32) -> Option<String> {
    let id = uid.to_string();
    let known = text.lines().any(|line| line.split(':').nth(2) == Some(&id));
    (!known).then(|| {
        format!(
            "{}\nuser{uid}:x:{uid}:{gid}::/tmp:/bin/sh\n",
            text.trim_end()
        )
    })
}

/// Root's files seem to belong to nobody inside, and ssh refuses to include such a file.
fn own_ssh_configuration(mounts: &mut Mounts) {
    let main = fs::read("/etc/ssh/ssh_config").unwrap_or_default();
    let mut pending = matching_files(Path::new("/etc/ssh/ssh_config.d/*"));
    pending.extend(ssh_includes(&main));
    let mut seen = BTreeSet::new();
    while let Some(path) = pending.pop().filter(|_| seen.len() < MAX_SSH_FILES) {
        let is_anothers = |real: &PathBuf| {
            real.metadata().is_ok_and(|file| {
                file.is_file() && file.uid() != rustix::process::geteuid().as_raw()
            })
        };
        if let Some(real) = fs::canonicalize(&path).ok().filter(is_anothers)
            && !mounts.conceals(&path)
            && !mounts.conceals(&real)
            && seen.insert(real.clone())
            && let Ok(content) = fs::read(&real)
        {
            pending.extend(ssh_includes(&content));
            mounts.set_if_absent(real, Mount::File(content));
        }
    }
}

/// The files that the `Include` lines of a system-wide configuration name.
fn ssh_includes(config: &[u8]) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for line in String::from_utf8_lossy(config).lines() {
        let Some((keyword, patterns)) = line.trim().split_once([' ', '\t', '=']) else {
            continue;
        };
        if keyword.eq_ignore_ascii_case("include") {
            let parts = patterns
                .trim_start_matches([' ', '\t', '='])
                .split('"')
                .enumerate();
            let words = parts
                .flat_map(|(at, part)| part.split(move |c: char| at % 2 == 0 && c.is_whitespace()));
            for word in words
                .filter(|word| !word.is_empty())
                .take_while(|word| !word.starts_with('#'))
            {
                files.extend(matching_files(&Path::new("/etc/ssh").join(word)));
            }
        }
    }
    files
}

fn matching_files(pattern: &Path) -> Vec<PathBuf> {
    let mut found = vec![PathBuf::new()];
    for part in pattern {
        let glob = part.to_str().filter(|part| part.contains(['*', '?', '[']));
        let Some(glob) = glob.and_then(|glob| globset::Glob::new(glob).ok()) else {
            found.iter_mut().for_each(|path| path.push(part));
            continue;
        };
        let entries = found
            .iter()
            .flat_map(|folder| fs::read_dir(folder).into_iter().flatten().flatten());
        let entries: Vec<_> = entries.collect();
        let matcher = std::cell::LazyCell::new(|| glob.compile_matcher());
        // Compiling a glob would cost each launch more than all else here, and most start with a star.
        let ending = glob
            .glob()
            .strip_prefix('*')
            .filter(|rest| !rest.contains(['*', '?', '[']));
        let fits = |entry: &fs::DirEntry| match ending {
            Some(ending) => entry.file_name().as_bytes().ends_with(ending.as_bytes()),
            None => matcher.is_match(entry.file_name()),
        };
        found = entries
            .into_iter()
            .filter(fits)
            .map(|entry| entry.path())
            .take(MAX_SSH_FILES)
            .collect();
    }
    found
}

pub(crate) fn read_socket_table(table: io::Result<File>) -> Result<Vec<u8>, Error> {
    let mut content = Vec::new();
    let read = table.and_then(|mut table| table.read_to_end(&mut content));
    read.during(Layer::Mounts, "listing the host's Unix sockets")
        .map(|_| content)
}

/// Where neither Landlock nor the supervisor can stop a connection, each socket that the host has now is masked instead.
pub(crate) fn hide_host_sockets(mounts: &mut Mounts, table: &[u8]) {
    for line in table.split(|&byte| byte == b'\n') {
        let Some(start) = line.windows(2).position(|pair| pair == b" /") else {
            continue;
        };
        let Ok(path) = fs::canonicalize(OsStr::from_bytes(&line[start + 1..])) else {
            continue;
        };
        let listed = matches!(mounts.covering(&path), Some((_, Mount::Socket)));
        let is_socket = path
            .metadata()
            .is_ok_and(|found| found.file_type().is_socket());
        if is_socket && !listed && !mounts.conceals(&path) {
            mounts.set(path, Mount::Hide);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_names_stay_in_the_hosts_file() {
        let hosts = "127.0.0.1 localhost app.test\n10.1.2.3 db.internal box\n# box\n";
        let inside = "127.0.0.1 localhost app.test\n# box\n127.0.0.1 box\n";
        assert_eq!(loopback_hosts(hosts, "box", &[]).as_deref(), Some(inside));
        assert_eq!(loopback_hosts(inside, "box", &[]), None);
    }

    #[test]
    fn name_daemons_are_left_out() {
        let text = "passwd: files sss\nhosts:  mymachines resolve [!UNAVAIL=return] files\n";
        let inside = "passwd: files sss\nhosts: files dns\n";
        assert_eq!(plain_name_service(text).as_deref(), Some(inside));
        assert_eq!(plain_name_service(inside), None);
    }

    #[test]
    fn a_user_from_a_directory_service_gets_an_entry() {
        let text = "root:x:0:0::/:/bin/sh\n";
        assert_eq!(with_user(text, 0, 0), None);
        assert!(
            with_user(text, 7001, 50)
                .unwrap()
                .contains("\nuser7001:x:7001:50:")
        );
    }
}
