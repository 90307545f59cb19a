//! A command as one line for a shell, with no secret in it.

use std::borrow::Cow;
use std::ffi::OsStr;

use egressd_audit::MAX_TEXT;
use egressd_dlp::Engine;

use super::summary::quoted;

const MASK: &str = "…";
/// The ends of long options, and of variables, whose value is a secret to any program.
const SECRET_NAMES: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "pass",
    "_pwd",
    "secret",
    "token",
    "api-key",
    "api_key",
    "apikey",
    "secret-key",
    "secret_key",
    "access-key",
    "access_key",
];
/// Their value is `user:password`.
const LOGIN_OPTIONS: &[&str] = &["-u", "--user", "-U", "--proxy-user"];

/// Where the password stands after a short option.
#[derive(Clone, Copy, PartialEq)]
enum Takes {
    /// `-pSECRET`; the bare option prompts.
    Attached,
    /// That, or `-p SECRET`.
    Either,
}

/// Programs, or subcommands, and the short option that gives them a password.
const PASSWORD_OPTIONS: &[(&[&str], &str, Takes)] = &[
    (
        &[
            "mysql",
            "mysqladmin",
            "mysqldump",
            "mysqlimport",
            "mysqlcheck",
        ],
        "-p",
        Takes::Attached,
    ),
    (
        &["mariadb", "mariadb-admin", "mariadb-dump", "mysqlsh"],
        "-p",
        Takes::Attached,
    ),
    (&["7z", "7za", "7zz", "rar", "unrar"], "-p", Takes::Attached),
    (
        &[
            "sshpass",
            "login",
            "mongo",
            "mongosh",
            "mongodump",
            "mongorestore",
        ],
        "-p",
        Takes::Either,
    ),
    (&["redis-cli", "valkey-cli"], "-a", Takes::Either),
    (
        &["zip", "unzip", "sqlcmd", "mosquitto_pub", "mosquitto_sub"],
        "-P",
        Takes::Either,
    ),
    (
        &["ldapsearch", "ldapadd", "ldapmodify", "ldapdelete"],
        "-w",
        Takes::Either,
    ),
];

/// Words that would only come after what the audit log keeps are left out, and a `…` stands there.
pub fn command_line(engine: &Engine, command: &[impl AsRef<OsStr>]) -> String {
    let (mut line, mut masker) = (String::new(), Masker::default());
    let mut is_script = false;
    for word in command {
        line.extend((!line.is_empty()).then_some(' '));
        if line.len() > MAX_TEXT {
            line.push_str(MASK);
            break;
        }
        // Each word by itself first, since quoting changes a secret that has a quote in it; then the
        // whole, since one word may be the label of the next.
        let word = word.as_ref().to_string_lossy();
        line += &quoted(&masker.word(&engine.redact(&word), is_script));
        is_script = is_short_options(&word, 'c');
    }
    engine.redact(&line).into_owned()
}

/// Masks what only its place marks as a secret. A word may itself be a script, as after `sh -c`.
#[derive(Default)]
struct Masker {
    /// The password option of the program that was last named.
    option: Option<(&'static str, Takes)>,
    next: Next,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Next {
    #[default]
    Anything,
    Secret,
    Login,
}

impl Masker {
    fn word(&mut self, word: &str, is_script: bool) -> String {
        if self.next != Next::Anything || word.starts_with('-') {
            // One value, whatever spaces it has.
            if let Cow::Owned(masked) = self.piece(word) {
                return without_queries(&masked);
            } else if !word.contains(char::is_whitespace) {
                return without_queries(word);
            }
        }
        without_queries(&self.script(word, is_script))
    }

    /// Where `rest` is known to be a script, a mask never covers the command after a `;`.
    fn script(&mut self, mut rest: &str, is_script: bool) -> String {
        let mut masked = String::new();
        while let Some(first) = rest.chars().next() {
            if let Some(next_line) = rest.strip_prefix("\\\n") {
                masked += "\\\n";
                rest = next_line;
                continue;
            }
            let plain = rest.find(is_separator).unwrap_or(rest.len());
            if plain == 0 {
                if !matches!(first, ' ' | '\t') {
                    *self = Self::default();
                }
                masked.push(first);
                rest = &rest[first.len_utf8()..];
                continue;
            }
            let length = match self.piece(&rest[..plain]) {
                Cow::Borrowed(kept) => {
                    masked += kept;
                    plain
                }
                Cow::Owned(changed) => {
                    masked += &changed;
                    quoted_length(rest, is_script)
                }
            };
            rest = &rest[length..];
        }
        masked
    }

    /// Owned if it was masked.
    fn piece<'p>(&mut self, piece: &'p str) -> Cow<'p, str> {
        let hidden_after = |kept: usize| match piece[kept..].trim_matches(['\'', '"']) {
            "" => Cow::Borrowed(piece),
            value if value.starts_with("[REDACTED:") && value.ends_with(']') => {
                Cow::Borrowed(piece)
            }
            _ => Cow::Owned(format!("{}{MASK}", &piece[..kept])),
        };
        let login =
            || (piece.find(':')).map_or(Cow::Borrowed(piece), |colon| hidden_after(colon + 1));
        match std::mem::take(&mut self.next) {
            Next::Secret if !piece.starts_with("--") => return hidden_after(0),
            Next::Login => return login(),
            _ => {}
        }
        let bare = piece.trim_start_matches(['\'', '"']);
        let (name, value) = bare
            .split_once('=')
            .map_or((bare, None), |(name, value)| (name, Some(value)));
        let value_start = piece.len() - value.map_or(0, str::len);
        if let Some((option, takes)) = self.option
            && let Some(attached) = bare.strip_prefix(option)
        {
            if attached.is_empty() && takes == Takes::Either {
                self.next = Next::Secret;
            }
            return hidden_after(piece.len() - attached.len());
        }
        match value {
            Some(_) if is_secret_name(name) => return hidden_after(value_start),
            None if is_secret_name(name) && name.starts_with('-') => self.next = Next::Secret,
            None if LOGIN_OPTIONS.contains(&name) || is_short_options(name, 'u') => {
                self.next = Next::Login
            }
            _ if LOGIN_OPTIONS.contains(&name) || bare.starts_with("-u") => return login(),
            // OpenSSL's spelling.
            _ if bare.starts_with("pass:") => return login(),
            _ => {}
        }
        let program = bare.rsplit('/').next().unwrap_or(bare);
        let known = PASSWORD_OPTIONS
            .iter()
            .find(|(names, ..)| names.contains(&program));
        self.option = known
            .map(|&(_, option, takes)| (option, takes))
            .or(self.option);
        Cow::Borrowed(piece)
    }
}

/// Like `-c` or `-lc`.
fn is_short_options(word: &str, last: char) -> bool {
    let letters = word
        .strip_prefix('-')
        .filter(|letters| letters.ends_with(last));
    letters.is_some_and(|letters| letters.bytes().all(|byte| byte.is_ascii_alphabetic()))
}

fn is_separator(c: char) -> bool {
    c.is_whitespace() || matches!(c, ';' | '|' | '&' | '(' | '`')
}

/// How far the shell word at the start of `text` goes, quotes and all.
fn quoted_length(text: &str, is_script: bool) -> usize {
    let (mut quote, mut is_escaped) = (None, false);
    let end = text.char_indices().find(|&(at, c)| {
        let ends_word =
            || text[at + 1..].chars().next().is_none_or(is_separator) && !text[..at].ends_with('=');
        match (std::mem::take(&mut is_escaped), quote, c) {
            (true, ..) => {}
            (_, None | Some('"'), '\\') => is_escaped = true,
            // It closes a string that began before this word.
            (_, None, '\'' | '"') if at > 0 && ends_word() => return true,
            (_, None, '\'' | '"') => quote = Some(c),
            (_, None, _) => return c.is_whitespace() || is_script && is_separator(c),
            (_, Some(open), _) => quote = (open != c).then_some(open),
        }
        false
    });
    end.map_or(text.len(), |(at, _)| at)
}

fn is_secret_name(name: &str) -> bool {
    let is_word = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    let ends_in = |end: &&str| {
        let Some((before, last)) = name
            .len()
            .checked_sub(end.len())
            .map(|at| name.split_at(at))
        else {
            return false;
        };
        // Or `--bypass` would count.
        last.eq_ignore_ascii_case(end) && (*end != "pass" || !before.ends_with(char::is_alphabetic))
    };
    name.bytes().all(is_word) && !name.starts_with("--no-") && SECRET_NAMES.iter().any(ends_in)
}

/// Leaves out the query of each URL.
fn without_queries(word: &str) -> String {
    let is_end = |c: char| c.is_whitespace() || matches!(c, '\'' | '"');
    let shorten = |piece: &str| match piece.split_once('?') {
        Some((url, query)) if url.contains("://") => {
            format!("{url}?{MASK}{}", query.trim_start_matches(|c| !is_end(c)))
        }
        _ => piece.to_owned(),
    };
    word.split_inclusive(is_end).map(shorten).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(typed: &str) -> String {
        command_line(&Engine::default(), &shlex::split(typed).unwrap())
    }

    #[test]
    fn a_password_is_masked_by_its_place() {
        for typed in [
            "mysql -u root -phunter db",
            "env /usr/bin/mysqldump '-pa hunter'",
            "sshpass -p hunter ssh host",
            "docker login -u me -p 'a hunter'",
            "redis-cli -a hunter",
            "tool --password hunter",
            "tool '--db-password=a hunter'",
            "tool -Ddb.password=hunter",
            "env PGPASSWORD=hunter psql",
            "curl -u me:hunter",
            "curl -ume:hunter",
            "curl --user=me:hunter",
            "curl 'https://example.com/?key=hunter&b=hunter'",
            "curl 'https://example.com/?a=b&token=hunter&b=hunter'",
            "openssl rsa -passin pass:hunter",
            "sh -c 'cd x;mysql -phunter'",
            "env 'PGPASSWORD=a;hunter' psql",
            "curl -fsSLu me:hunter",
            "sh -c 'tool --password \\\n hunter'",
            "sh -c 'mysql -p\"a hunter\" db'",
            "sh -c 'mysql -pa\\ hunter db'",
            "sh -c 'sshpass -p \"a hunter\" ssh; curl -u me:hunter'",
        ] {
            let masked = line(typed);
            assert!(
                !masked.contains("hunter") && masked.contains(MASK),
                "{masked}"
            );
        }
    }

    #[test]
    fn a_mask_does_not_hide_the_next_command() {
        for typed in [
            "sh -c 'TOKEN=x;git push'",
            "bash -lc 'echo \"export TOKEN=x\" >> f && git push'",
        ] {
            assert!(line(typed).ends_with("git push'"), "{}", line(typed));
        }
    }

    #[test]
    fn ordinary_commands_stay_as_they_are() {
        for typed in [
            "mkdir -p a/b",
            "mysql -p db",
            "git push -u origin main",
            "tool --bypass cache --no-password file --token-file f --max-tokens 5",
            "sh -c 'mysql db; mkdir -pv é'",
            "printf '' ''",
        ] {
            assert_eq!(line(typed), typed);
        }
    }

    #[test]
    fn a_long_command_is_cut_between_words() {
        let cut = line(&"word ".repeat(10_000));
        assert!(
            cut.ends_with("word …") && cut.len() < MAX_TEXT + 16,
            "{cut}"
        );
    }
}
