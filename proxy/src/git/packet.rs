//! git's pkt-line framing: four hexadecimal digits of length, which count themselves, then the data.

pub(super) const FLUSH: &[u8] = b"0000";
pub(super) const MAX_DATA: usize = 65_516;

pub(super) enum Packet<'a> {
    Data(&'a [u8]),
    Flush,
    Incomplete,
    Invalid,
}

/// The first packet of `bytes`, and what follows it.
pub(super) fn split(bytes: &[u8]) -> (Packet<'_>, &[u8]) {
    let Some((digits, rest)) = bytes.split_at_checked(4) else {
        return (Packet::Incomplete, bytes);
    };
    if !digits.iter().all(u8::is_ascii_hexdigit) {
        return (Packet::Invalid, bytes);
    }
    match str::from_utf8(digits).map(|digits| usize::from_str_radix(digits, 16)) {
        Ok(Ok(0)) => (Packet::Flush, rest),
        Ok(Ok(length @ 4..)) => match rest.split_at_checked(length - 4) {
            Some((data, rest)) => (Packet::Data(data), rest),
            None => (Packet::Incomplete, bytes),
        },
        _ => (Packet::Invalid, bytes),
    }
}

/// Writes `parts` as one packet, cut to the most that one can hold.
pub(super) fn write(parts: &[&[u8]], out: &mut Vec<u8>) {
    let mut data = parts.concat();
    data.truncate(MAX_DATA);
    out.extend(format!("{:04x}", data.len() + 4).bytes().chain(data));
}
