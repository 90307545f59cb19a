//! Adds and removes the escapes of a JSON string, on fragments that need not be valid.

/// Escapes `text` for the inside of a JSON string.
pub(crate) fn escape(text: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len() + 16);
    for &byte in text {
        match byte {
            b'"' | b'\\' => out.extend([b'\\', byte]),
            b'\n' => out.extend(b"\\n"),
            b'\r' => out.extend(b"\\r"),
            b'\t' => out.extend(b"\\t"),
            ..0x20 => out.extend(format!("\\u{byte:04x}").bytes()),
            _ => out.push(byte),
        }
    }
    out
}

/// Undoes one level of escapes. What is not a whole escape is kept as it stands.
pub(crate) fn unescape(mut text: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len());
    while let Some(&first) = text.first() {
        let length = match leading_escape(text) {
            Some((character, length)) => {
                out.extend(character.encode_utf8(&mut [0; 4]).bytes());
                length
            }
            None => {
                out.push(first);
                1
            }
        };
        text = &text[length..];
    }
    out
}

fn leading_escape(text: &[u8]) -> Option<(char, usize)> {
    let character = match text.strip_prefix(b"\\")?.first()? {
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        &same @ (b'"' | b'\\' | b'/') => char::from(same),
        _ => {
            let units = [Some(code_unit(text)?), text.get(6..).and_then(code_unit)];
            let character = char::decode_utf16(units.into_iter().flatten())
                .next()?
                .ok()?;
            return Some((character, 6 * character.len_utf16()));
        }
    };
    Some((character, 2))
}

fn code_unit(text: &[u8]) -> Option<u16> {
    let digits = text.strip_prefix(b"\\u")?.get(..4)?;
    digits.iter().try_fold(0, |unit, &digit| {
        Some(unit << 4 | char::from(digit).to_digit(16)? as u16)
    })
}
