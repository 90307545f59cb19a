//! What a file call asks for, in one form for all its variants.

use egressd_sandbox_launch::SYS_RENAMEAT;
use egressd_supervisor::Call;
use libc::{AT_REMOVEDIR, AT_SYMLINK_NOFOLLOW};
use rustix::fs::{OFlags, RenameFlags, ResolveFlags};
use rustix::io::{Errno, Result};

/// A descriptor of the caller's, and the address of a path that starts there.
pub(super) type Operand = (i32, u64);

#[derive(Clone, Copy)]
pub(super) struct Open {
    pub(super) at: Operand,
    pub(super) flags: OFlags,
    pub(super) mode: u32,
    pub(super) resolve: ResolveFlags,
}

#[derive(Clone, Copy)]
pub(super) enum Request {
    Open(Open),
    MakeFolder(Operand, u32),
    MakeNode(Operand, u32),
    /// With the address of its target.
    Symlink(Operand, u64),
    Link([Operand; 2], i32),
    Remove {
        at: Operand,
        is_folder: bool,
    },
    Rename([Operand; 2], RenameFlags),
    Metadata,
    Lookup {
        at: Operand,
        follows: bool,
        wants: Wanted,
    },
}

/// Addresses are those of the caller's buffers.
#[derive(Clone, Copy)]
pub(super) enum Wanted {
    Stat(u64),
    Statx(u64, u32),
    Access(u32),
    Target(u64, i32),
    Reading(OFlags),
}

pub(super) fn decode(call: &Call) -> Result<Request> {
    let [a, b, c, d, e, _] = call.arguments();
    let (first, second) = ((a as i32, b), (c as i32, d));
    let lookup = |at, flags: u64, wants| Request::Lookup {
        at,
        follows: flags as i32 & AT_SYMLINK_NOFOLLOW == 0,
        wants,
    };
    let no_follow = AT_SYMLINK_NOFOLLOW as u64;
    #[cfg(target_arch = "x86_64")]
    let [here, there] = [(libc::AT_FDCWD, a), (libc::AT_FDCWD, b)];
    Ok(match call.number() {
        libc::SYS_openat => open(first, [c, d, 0]),
        libc::SYS_openat2 => {
            let mut how = [[0; 8]; 3];
            call.read(c, how.as_flattened_mut())?;
            open(first, how.map(u64::from_ne_bytes))
        }
        libc::SYS_mkdirat => Request::MakeFolder(first, c as u32),
        libc::SYS_mknodat => Request::MakeNode(first, c as u32),
        libc::SYS_symlinkat => Request::Symlink((b as i32, c), a),
        libc::SYS_linkat => Request::Link([first, second], e as i32),
        libc::SYS_unlinkat if c as i32 & !AT_REMOVEDIR != 0 => return Err(Errno::INVAL),
        libc::SYS_unlinkat => Request::Remove {
            at: first,
            is_folder: c as i32 != 0,
        },
        SYS_RENAMEAT => Request::Rename([first, second], RenameFlags::empty()),
        libc::SYS_renameat2 => {
            Request::Rename([first, second], RenameFlags::from_bits_retain(e as u32))
        }
        libc::SYS_newfstatat => lookup(first, d, Wanted::Stat(c)),
        libc::SYS_statx => lookup(first, c, Wanted::Statx(e, d as u32)),
        libc::SYS_faccessat => lookup(first, 0, Wanted::Access(c as u32)),
        libc::SYS_faccessat2 => lookup(first, d, Wanted::Access(c as u32)),
        libc::SYS_readlinkat => lookup(first, no_follow, Wanted::Target(c, d as i32)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_open => open(here, [b, c, 0]),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_creat => open(
            here,
            [
                (libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC) as u64,
                b,
                0,
            ],
        ),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_mkdir => Request::MakeFolder(here, b as u32),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_mknod => Request::MakeNode(here, b as u32),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_symlink => Request::Symlink(there, a),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_link => Request::Link([here, there], 0),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_unlink => Request::Remove {
            at: here,
            is_folder: false,
        },
        #[cfg(target_arch = "x86_64")]
        libc::SYS_rmdir => Request::Remove {
            at: here,
            is_folder: true,
        },
        #[cfg(target_arch = "x86_64")]
        libc::SYS_rename => Request::Rename([here, there], RenameFlags::empty()),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_stat => lookup(here, 0, Wanted::Stat(b)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_lstat => lookup(here, no_follow, Wanted::Stat(b)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_access => lookup(here, 0, Wanted::Access(b as u32)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_readlink => lookup(here, no_follow, Wanted::Target(b, c as i32)),
        _ => Request::Metadata,
    })
}

fn open(at: Operand, [flags, mode, resolve]: [u64; 3]) -> Request {
    let flags = OFlags::from_bits_retain(flags as u32);
    let changes = OFlags::WRONLY | OFlags::RDWR | OFlags::CREATE | OFlags::TRUNC;
    match flags.intersects(changes) && !flags.contains(OFlags::PATH) {
        true => Request::Open(Open {
            at,
            flags,
            mode: mode as u32,
            resolve: ResolveFlags::from_bits_retain(resolve),
        }),
        false => Request::Lookup {
            at,
            follows: !flags.contains(OFlags::NOFOLLOW),
            wants: Wanted::Reading(flags),
        },
    }
}
