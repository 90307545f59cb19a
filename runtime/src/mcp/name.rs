//! What a server on stdio is called.

use std::ffi::OsString;

const MAX_BYTES: usize = 128;
/// Programs, and their verbs, that only start the server.
const LAUNCHERS: &str = "npx npm pnpm yarn bunx bun deno node tsx exec dlx run x uv uvx pipx python \
                         java dotnet go env sh bash";

fn is_plain(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "-_.".contains(letter)
}

pub fn parse(name: &str) -> Result<String, String> {
    match (1..=MAX_BYTES).contains(&name.len()) && name.chars().all(is_plain) {
        true => Ok(name.to_owned()),
        false => Err(format!("use up to {MAX_BYTES} letters, digits and - _ .")),
    }
}

/// The program, script or package that a command line starts, without its folder and version.
pub fn guess(argv: &[OsString]) -> String {
    let words = argv.iter().filter_map(|word| word.to_str());
    let mut names = words
        .filter(|word| !word.starts_with('-'))
        .filter_map(|word| {
            let file = word.rsplit('/').next()?;
            parse(file.split('@').next()?.split("==").next()?).ok()
        });
    let is_launcher = |name: &str| {
        let name = name.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
        name.is_empty() || LAUNCHERS.split(' ').any(|launcher| launcher == name)
    };
    (names.find(|name| !is_launcher(name))).unwrap_or_else(|| "server".into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_leaves_out_the_launcher_and_the_version() {
        for (line, name) in [
            ("npx -y @acme/server-files@1.2.3 .", "server-files"),
            ("uvx mcp-server-git==2.0", "mcp-server-git"),
            ("/usr/bin/python3.12 -m weather", "weather"),
            ("uv --directory . run tools/main.py", "main.py"),
            ("sh", "server"),
        ] {
            let argv: Vec<_> = line.split(' ').map(Into::into).collect();
            assert_eq!(super::guess(&argv), name);
        }
    }
}
