//! Reads a message that the caller wants sent. The layouts are the kernel's, for 64 bits.

use std::os::fd::{AsRawFd, OwnedFd};

use rustix::io::{Errno, Result};

use crate::Call;
use crate::address::{self, field};

/// The size of struct msghdr.
pub(super) const HEADER_BYTES: usize = 56;
/// The kernel's UIO_MAXIOV, which also limits the messages of one call.
pub(super) const MAX_PARTS: u64 = 1024;
/// The kernel's SCM_MAX_FD.
const MAX_DESCRIPTORS: usize = 253;
/// The kernel's default for net.core.optmem_max.
const MAX_CONTROL_BYTES: u64 = 128 << 10;
const CONTROL_HEADER_BYTES: usize = 16;

#[derive(Default)]
pub(super) struct Message {
    pub(super) address: Vec<u8>,
    /// Where each part of the data is, and its length.
    parts: Vec<(u64, u64)>,
    pub(super) control: Vec<u8>,
    /// This process's copies, which `control` names.
    descriptors: Vec<OwnedFd>,
}

impl Message {
    pub(super) fn of_sendto(call: &Call) -> Result<Self> {
        let [_, data, length, _, name, name_length] = call.arguments();
        let mut message = Self::default();
        message.parts.push((data, length));
        if name != 0 {
            message.address = address::read_raw(call, name, name_length)?;
        }
        Ok(message)
    }

    pub(super) fn at(call: &Call, pointer: u64) -> Result<Self> {
        let mut header = [0; HEADER_BYTES];
        call.read(pointer, &mut header)?;
        let word = |index: usize| field(&header, 8 * index).map(u64::from_ne_bytes);
        let mut message = Self::default();
        if word(0)? != 0 {
            message.address = address::read_raw(call, word(0)?, word(1)?)?;
        }
        if word(3)? > MAX_PARTS {
            return Err(Errno::MSGSIZE);
        }
        for part in read(call, word(2)?, 16 * word(3)?)?.chunks(16) {
            let word = |at| field(part, at).map(u64::from_ne_bytes);
            message.parts.push((word(0)?, word(8)?));
        }
        if word(5)? > MAX_CONTROL_BYTES {
            return Err(Errno::NOBUFS);
        }
        message.copy_control(call, &read(call, word(4)?, word(5)?)?)?;
        Ok(message)
    }

    pub(super) fn length(&self) -> u64 {
        let lengths = self.parts.iter().map(|(_, length)| *length);
        lengths.fold(0, u64::saturating_add)
    }

    /// Up to `most` bytes of the data, after the first `skip`.
    pub(super) fn data(&self, call: &Call, mut skip: u64, most: u64) -> Result<Vec<u8>> {
        let mut data = Vec::new();
        for &(pointer, length) in &self.parts {
            let skipped = skip.min(length);
            let wanted = (length - skipped).min(most - data.len() as u64);
            data.append(&mut read(call, pointer.wrapping_add(skipped), wanted)?);
            skip -= skipped;
        }
        Ok(data)
    }

    /// Each control message is written anew, so that no number of the caller's can be taken for one
    /// of this process's descriptors.
    fn copy_control(&mut self, call: &Call, mut rest: &[u8]) -> Result<()> {
        while rest.len() >= CONTROL_HEADER_BYTES {
            let length = usize::from_ne_bytes(field(rest, 0)?);
            let body = rest.get(CONTROL_HEADER_BYTES..length).ok_or(Errno::INVAL)?;
            let number = |at| field(rest, at).map(i32::from_ne_bytes);
            let (level, kind) = (number(8)?, number(12)?);
            rest = rest.get(length.next_multiple_of(8)..).unwrap_or_default();
            let body = match (level, kind) {
                (libc::SOL_SOCKET, libc::SCM_RIGHTS) => self.copy_descriptors(call, body)?,
                // The kernel adds the real sender's for a receiver that asks.
                (libc::SOL_SOCKET, libc::SCM_CREDENTIALS) => continue,
                // These need a capability, which this process has in the sandbox's namespace.
                (libc::SOL_SOCKET, libc::SO_MARK | libc::SO_PRIORITY) => return Err(Errno::PERM),
                _ => body.to_vec(),
            };
            let control = &mut self.control;
            control.extend((CONTROL_HEADER_BYTES + body.len()).to_ne_bytes());
            control.extend([level, kind].map(i32::to_ne_bytes).as_flattened());
            control.extend(body);
            control.resize(control.len().next_multiple_of(8), 0);
        }
        Ok(())
    }

    fn copy_descriptors(&mut self, call: &Call, numbers: &[u8]) -> Result<Vec<u8>> {
        let mut own_numbers = Vec::new();
        for number in numbers.as_chunks().0 {
            if self.descriptors.len() == MAX_DESCRIPTORS {
                return Err(Errno::INVAL);
            }
            let copy = call.descriptor(i32::from_ne_bytes(*number))?;
            own_numbers.extend(copy.as_raw_fd().to_ne_bytes());
            self.descriptors.push(copy);
        }
        Ok(own_numbers)
    }
}

fn read(call: &Call, pointer: u64, length: u64) -> Result<Vec<u8>> {
    let mut bytes = vec![0; length as usize];
    if length > 0 {
        call.read(pointer, &mut bytes)?;
    }
    Ok(bytes)
}
