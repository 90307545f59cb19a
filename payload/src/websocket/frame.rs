//! The frames of RFC 6455.

use bytes::Bytes;

use super::Sender;

const MAX_CONTROL: usize = 125;

/// A close frame as `sender` would write it. `reason` is cut to fit. 1008 means "against policy".
pub fn close_frame(sender: Sender, code: u16, reason: &str) -> Bytes {
    let reason = &reason.as_bytes()[..reason.floor_char_boundary(MAX_CONTROL - 2)];
    let (flag, key): (u8, &[u8]) = if sender == Sender::Client {
        (0x80, &[0; 4])
    } else {
        (0, &[])
    };
    [
        &[0x88, flag | (reason.len() as u8 + 2)],
        key,
        &code.to_be_bytes(),
        reason,
    ]
    .concat()
    .into()
}
