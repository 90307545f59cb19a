//! Keeps dash, the usual /bin/sh, from failing an exec because one of its children has just ended.
//!
//! Until the dispatcher has received a call, a signal interrupts it, and the kernel tries it again
//! only if the handler has SA_RESTART. dash catches SIGCHLD without that, and dies of the EINTR in
//! `job & exec program`. It waits in sigsuspend, which the flag leaves alone, so it is given the flag.

use rustix::io::Result;

use crate::Call;

/// In the kernel's struct sigaction, after the handler.
const FLAGS_OFFSET: u64 = 8;

/// The handler for [`Calls::ChildSignal`](egressd_sandbox_launch::Calls::ChildSignal).
pub fn restart_for_dash(call: Call) {
    let program = std::fs::read_link(format!("/proc/{}/exe", call.thread()));
    if program.is_ok_and(|path| path.ends_with("dash")) {
        let _ = add_flag(&call);
    }
    call.proceed();
}

fn add_flag(call: &Call) -> Result<()> {
    let (address, mut flags) = (call.arguments()[1].wrapping_add(FLAGS_OFFSET), [0; 8]);
    call.read(address, &mut flags)?;
    let flags = u64::from_ne_bytes(flags) | libc::SA_RESTART as u64;
    call.write(address, &flags.to_ne_bytes())
}
