//! Reading what a call's pointers point at.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};

use crate::Call;
use crate::call::errno;

/// No page is smaller, so a block is either mapped or not.
const BLOCK_BYTES: usize = 4096;
/// The kernel's PATH_MAX, without the NUL.
const MAX_PATH_BYTES: usize = 4095;

impl Call {
    /// Fills `buffer`. EFAULT is the caller's mistake; EPERM means that its memory is closed to
    /// this process.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> Result<()> {
        match self.listener.read(&self.request, address, buffer) {
            Ok(count) if count == buffer.len() => Ok(()),
            Ok(_) => Err(Errno::FAULT),
            Err(error) => Err(errno(error)),
        }
    }

    /// Through a file, which stays with the caller's memory even if its id passes to another process.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let (path, flags) = (
            format!("/proc/{}/mem", self.thread()),
            OFlags::WRONLY | OFlags::CLOEXEC,
        );
        let memory = self.confirmed(rustix::fs::open(path, flags, Mode::empty()))?;
        let is_whole = rustix::io::pwrite(memory, bytes, address) == Ok(bytes.len());
        is_whole.then_some(()).ok_or(Errno::FAULT)
    }

    pub fn memory(&self) -> Memory<'_> {
        Memory {
            call: self,
            start: None,
            block: [0; BLOCK_BYTES],
        }
    }
}

/// Reads strings, and keeps the last block, since they tend to lie side by side.
pub struct Memory<'c> {
    call: &'c Call,
    start: Option<u64>,
    block: [u8; BLOCK_BYTES],
}

impl Memory<'_> {
    pub fn path(&mut self, address: u64) -> Result<PathBuf> {
        let bytes = self.string(address, MAX_PATH_BYTES)?;
        Ok(OsString::from_vec(bytes.ok_or(Errno::NAMETOOLONG)?).into())
    }

    /// The bytes before the next NUL, or `None` if they are more than `limit`.
    pub(crate) fn string(&mut self, address: u64, limit: usize) -> Result<Option<Vec<u8>>> {
        let mut string = Vec::new();
        loop {
            let rest = self.block_from(address.wrapping_add(string.len() as u64))?;
            let end = rest.iter().position(|&byte| byte == 0);
            string.extend_from_slice(&rest[..end.unwrap_or(rest.len())]);
            if string.len() > limit {
                return Ok(None);
            }
            if end.is_some() {
                return Ok(Some(string));
            }
        }
    }

    pub fn pointer(&mut self, address: u64) -> Result<u64> {
        let mut bytes = [0; 8];
        match self.block_from(address)?.first_chunk() {
            Some(whole) => bytes = *whole,
            None => self.call.read(address, &mut bytes)?,
        }
        Ok(u64::from_ne_bytes(bytes))
    }

    fn block_from(&mut self, address: u64) -> Result<&[u8]> {
        let offset = address % BLOCK_BYTES as u64;
        let start = address - offset;
        if self.start != Some(start) {
            self.start = None;
            self.call.read(start, &mut self.block)?;
            self.start = Some(start);
        }
        Ok(&self.block[offset as usize..])
    }
}
