//! A signal interrupts what it would interrupt outside, and nothing else.

use super::{on_both_backends, python};

/// Python's handlers lack SA_RESTART, and through ctypes it does not try a call again.
const UNDER_A_TIMER: &str = r#"signal.signal(signal.SIGALRM, lambda *_: None)
def work(name):
    failures = 0
    for _ in range(1500):
        fd = c.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        failures += (fd < 0) + (c.close(fd) < 0) + (c.access(name, 0) < 0) + (c.unlink(name) < 0) + (c.mkdir(name, 0o700) < 0) + (c.rmdir(name) < 0)
    return failures
def timed(action):
    signal.setitimer(signal.ITIMER_REAL, 0.0003, 0.0003); outcome = action(); signal.setitimer(signal.ITIMER_REAL, 0)
    return outcome
def in_thread():
    found = []; thread = threading.Thread(target=lambda: found.append(work(b"b.o"))); thread.start()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM]); thread.join(); signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    return found[0]
if (child := os.fork()) == 0: os._exit(min(timed(lambda: work(b"c.o")), 99))
print(timed(lambda: work(b"a.o")), timed(in_thread), os.waitpid(child, 0)[1])
os.mkfifo("fifo"); pipe = os.pipe()
for wait in [lambda: c.read(pipe[0], b" ", 1), lambda: c.open(b"fifo", os.O_RDONLY), lambda: c.open(b"fifo", os.O_WRONLY)]:
    print(timed(wait), errno.errorcode[ctypes.get_errno()])"#;

#[test]
fn a_handler_without_sa_restart_meets_eintr_only_where_a_call_waits() {
    on_both_backends(|place| {
        let script = format!("{}; rm fifo", python(UNDER_A_TIMER));
        let expected = "0 0 0\n-1 EINTR\n-1 EINTR\n-1 EINTR";
        assert_eq!(place.host(&script), expected);
        assert_eq!(place.inside(&script).ok(), expected);
    });
}

const STOPPING_AND_DEBUGGING: &str = r#"def child(then):
    if (pid := os.fork()) == 0: then(); os._exit(7)
    return pid
pid = child(lambda: os.kill(os.getpid(), signal.SIGSTOP))
print(os.WSTOPSIG(os.waitpid(pid, os.WUNTRACED)[1])); time.sleep(0.05); print(os.waitpid(pid, os.WNOHANG))
os.kill(pid, signal.SIGCONT); print(os.WEXITSTATUS(os.waitpid(pid, 0)[1]))
pid = child(lambda: c.ptrace(0, 0, 0, 0) or os.kill(os.getpid(), signal.SIGUSR1))
print(os.WSTOPSIG(os.waitpid(pid, 0)[1]), c.ptrace(7, pid, 0, 0), os.WEXITSTATUS(os.waitpid(pid, 0)[1]))
ready = os.pipe(); pid = child(lambda: (os.write(ready[1], b" "), time.sleep(30))); os.read(ready[0], 1)
print(c.ptrace(16, pid, 0, 0), os.WSTOPSIG(os.waitpid(pid, 0)[1])); os.kill(pid, 9)"#;

#[test]
fn job_control_and_debuggers_work_on_such_a_program() {
    on_both_backends(|place| {
        let script = python(STOPPING_AND_DEBUGGING);
        assert_eq!(place.host(&script), "19\n(0, 0)\n7\n10 0 7\n0 19");
        assert_eq!(place.inside(&script).ok(), place.host(&script));
    });
}
