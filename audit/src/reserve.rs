//! The room that egressd's other writers leave for the log on the state folder's disk.

use std::os::fd::BorrowedFd;

/// Equal to the size of the events that can wait in memory.
const RESERVED_BYTES: u64 = 64 << 20;
/// On a small disk, the reserve is at most the disk's size divided by this.
const SMALL_DISK_SHARE: u64 = 4;

/// Whether `bytes` more fit on the file system of `file`, with room to spare for the log.
pub fn leaves_room_for_log(file: BorrowedFd<'_>, bytes: u64) -> bool {
    match rustix::fs::fstatvfs(file) {
        Ok(disk) if disk.f_blocks > 0 => {
            let [size, free] =
                [disk.f_blocks, disk.f_bavail].map(|blocks| blocks.saturating_mul(disk.f_frsize));
            free.saturating_sub(bytes) >= RESERVED_BYTES.min(size / SMALL_DISK_SHARE)
        }
        // The file system has no size, or does not report it.
        _ => true,
    }
}
