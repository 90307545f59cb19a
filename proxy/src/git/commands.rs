//! Reads what a client says before its pack: the refs to change, its capabilities and its options.
//!
//! Rules on refs rest on this, so whatever a server might read in another way is malformed.

use egressd_policy::{RefChange, RefUpdate};

use super::packet::{self, Packet};

/// The lengths of an object's id in SHA-1 and SHA-256.
const ID_LENGTHS: [usize; 2] = [40, 64];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Section {
    #[default]
    Commands,
    /// A signed push has its commands among the lines of a certificate.
    Certificate,
    Options,
    /// The pack, or the end.
    Rest,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Commands {
    pub(crate) updates: Vec<RefUpdate>,
    pub(crate) options: Vec<Vec<u8>>,
    pub(super) capabilities: Vec<Vec<u8>>,
    section: Section,
    unread: Vec<u8>,
}

impl Commands {
    /// Reads on. True once all is known that comes before the pack.
    pub(crate) fn push(&mut self, bytes: &[u8]) -> Result<bool, &'static str> {
        let mut unread = std::mem::take(&mut self.unread);
        unread.extend_from_slice(bytes);
        let mut rest = &unread[..];
        while self.section != Section::Rest {
            // The bytes decide whether options follow, since servers differ in how they read capabilities.
            if self.section == Section::Options && rest.starts_with(b"PACK") {
                self.section = Section::Rest;
                break;
            }
            let (packet, after) = packet::split(rest);
            match (packet, self.section) {
                (Packet::Incomplete, _) => {
                    self.unread = rest.to_vec();
                    return Ok(false);
                }
                (Packet::Invalid, _) => return Err("it is not in git's protocol"),
                (Packet::Flush, Section::Commands) => self.section = Section::Options,
                (Packet::Flush, Section::Certificate) => return Err("its certificate has no end"),
                (Packet::Flush, _) => self.section = Section::Rest,
                (Packet::Data(line), Section::Commands) => self.read_command_line(line)?,
                (Packet::Data(line), Section::Certificate) => self.read_certificate_line(line)?,
                (Packet::Data(line), _) => self.options.push(without_newline(line).to_vec()),
            }
            rest = after;
        }
        Ok(true)
    }

    /// Whether the body may end here, as that of a push that only deletes does.
    pub(crate) fn may_end(&self) -> bool {
        self.section == Section::Rest || self.section == Section::Options && self.unread.is_empty()
    }

    fn read_command_line(&mut self, line: &[u8]) -> Result<(), &'static str> {
        let mut halves = without_newline(line).splitn(2, |&byte| byte == 0);
        let text = halves.next().unwrap_or_default();
        let capabilities = halves.next();
        if let Some(words) = capabilities.filter(|_| self.capabilities.is_empty()) {
            let words = words.split(|&byte| byte == b' ');
            self.capabilities = words.map(<[u8]>::to_vec).collect();
        }
        match text {
            b"push-cert" if capabilities.is_some() => self.section = Section::Certificate,
            _ if text.strip_prefix(b"shallow ").is_some_and(is_id) => {}
            _ => self.updates.push(command(text)?),
        }
        Ok(())
    }

    /// git joins the packets before it looks for lines, so each must be exactly one.
    fn read_certificate_line(&mut self, line: &[u8]) -> Result<(), &'static str> {
        let text = (line.strip_suffix(b"\n"))
            .filter(|text| !text.contains(&0) && !text.contains(&b'\n'))
            .ok_or("a packet of its certificate is not one line")?;
        // No line of a signature has a space after so many hexadecimal digits.
        let first_word = text.iter().position(|&byte| byte == b' ');
        if text == b"push-cert-end" {
            self.section = Section::Commands;
        } else if let Some(option) = text.strip_prefix(b"push-option ") {
            self.options.push(option.to_vec());
        } else if first_word.is_some_and(|length| length >= ID_LENGTHS[0]) {
            self.updates.push(command(text)?);
        }
        Ok(())
    }
}

fn without_newline(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\n").unwrap_or(line)
}

fn is_id(text: &[u8]) -> bool {
    ID_LENGTHS.contains(&text.len()) && text.iter().all(u8::is_ascii_hexdigit)
}

/// A server refuses a command whose old id is not the ref's, so a client cannot pass an update off as a
/// creation.
fn command(text: &[u8]) -> Result<RefUpdate, &'static str> {
    let words: Vec<_> = text.splitn(3, |&byte| byte == b' ').collect();
    let is_zero = |id: &[u8]| id.iter().all(|&digit| digit == b'0');
    let (change, name) = match words[..] {
        [old, new, _] if !is_id(old) || !is_id(new) || old.len() != new.len() => None,
        [_, new, name] if is_zero(new) => Some((RefChange::Delete, name)),
        [old, _, name] if is_zero(old) => Some((RefChange::Create, name)),
        [_, _, name] => Some((RefChange::Update, name)),
        _ => None,
    }
    .ok_or("one of its commands is malformed")?;
    RefUpdate::new(name, change).ok_or("it names something that is not a ref")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `Z` stands for the zero id, `A` for another, and an empty line for a flush.
    fn packets(lines: &[&str]) -> Vec<u8> {
        let mut out = Vec::new();
        for line in lines {
            let line = line
                .replace('Z', &"0".repeat(40))
                .replace('A', &"a".repeat(40));
            match line.is_empty() {
                true => out.extend(packet::FLUSH),
                false => packet::write(&[line.as_bytes()], &mut out),
            }
        }
        out
    }

    fn read(bytes: &[u8], piece: usize) -> Result<String, &'static str> {
        let mut commands = Commands::default();
        for piece in bytes.chunks(piece) {
            commands.push(piece)?;
        }
        let updates = commands.updates.iter().map(RefUpdate::to_string);
        let options = (commands.options.iter()).map(|it| String::from_utf8_lossy(it).into());
        let all: Vec<_> = updates.chain(options).collect();
        commands
            .may_end()
            .then(|| all.join(", "))
            .ok_or("cut short")
    }

    #[test]
    fn commands_and_options_are_read_however_they_are_cut() {
        let plain = [
            "shallow A",
            "Z A refs/heads/a\0 atomic",
            "A Z refs/tags/b\n",
            "",
        ];
        let signed = [
            "push-cert\0 push-options",
            "certificate version 0.1\n",
            "\n",
            "A A refs/heads/c\n",
            "-----BEGIN-----\n",
            "push-cert-end\n",
            "",
            "ci.skip",
            "",
        ];
        for (lines, expected) in [
            (&plain[..], "create refs/heads/a, delete refs/tags/b"),
            (&signed, "update refs/heads/c, ci.skip"),
            (&[""], ""),
        ] {
            for (piece, pack) in [(1, "PACK\0"), (7, ""), (1000, "PACK\0")] {
                let bytes = [&packets(lines), pack.as_bytes()].concat();
                assert_eq!(read(&bytes, piece).as_deref(), Ok(expected));
            }
        }
    }

    #[test]
    fn what_a_server_might_read_otherwise_is_malformed() {
        for lines in [
            &["A A refs/heads/a\nA A refs/heads/main", ""][..],
            &["A A refs/heads/a/../main", ""],
            &["A  A refs/heads/a", ""],
            &["A A refs/heads/a"],
            &[
                "push-cert\0",
                "\n",
                "A",
                " A refs/heads/main\n",
                "push-cert-end\n",
                "",
            ],
            &[
                "push-cert\0",
                "\nA A refs/heads/main\n",
                "push-cert-end\n",
                "",
            ],
            &["push-cert\0", "\n", "A A refs/heads/a\n", ""],
        ] {
            assert!(read(&packets(lines), 1000).is_err(), "{lines:?}");
        }
        for framing in ["0001", "+000", "0000000"] {
            assert!(read(framing.as_bytes(), 1000).is_err(), "{framing}");
        }
    }
}
