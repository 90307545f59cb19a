//! The instructions of a seccomp filter, and rules that look at a call's arguments, as data. The
//! first rule that fits decides.

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, SECCOMP_RET_ALLOW,
    SECCOMP_RET_ERRNO, SECCOMP_RET_USER_NOTIF, c_long, sock_filter,
};

// Offsets in struct seccomp_data.
pub(super) const NUMBER: u32 = 0;
pub(super) const ARCH: u32 = 4;
const FIRST_ARGUMENT: u32 = 16;
/// Leaves the flags out of a socket's type.
pub(super) const SOCKET_TYPE_MASK: i32 = 0xf;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Allow,
    Fail(i32),
    /// Succeeds, and does nothing.
    Pretend,
    Broker,
}

/// About the low half of an argument, which is all that the kernel reads of an int.
pub(super) struct Test {
    argument: u32,
    mask: u32,
    value: u32,
    is_equal: bool,
}

impl Test {
    pub(super) fn masked(argument: u32, mask: i32, value: i32) -> Self {
        Self {
            argument,
            mask: mask as u32,
            value: value as u32,
            is_equal: true,
        }
    }

    pub(super) fn is(argument: u32, value: i32) -> Self {
        Self::masked(argument, !0, value)
    }

    pub(super) fn has_any(argument: u32, bits: i32) -> Self {
        Self {
            is_equal: false,
            ..Self::masked(argument, bits, 0)
        }
    }

    pub(super) fn is_not(argument: u32, value: i32) -> Self {
        Self {
            is_equal: false,
            ..Self::is(argument, value)
        }
    }
}

pub(super) struct Rule {
    pub(super) call: c_long,
    tests: Vec<Test>,
    pub(super) action: Action,
}

impl Rule {
    pub(super) fn new<const N: usize>(call: c_long, tests: [Test; N], action: Action) -> Self {
        Self {
            call,
            tests: tests.into(),
            action,
        }
    }

    /// A process that closed its memory to the supervisor could connect nowhere.
    pub(super) fn stay_dumpable() -> Self {
        let undumpable = [Test::is(0, libc::PR_SET_DUMPABLE), Test::is(1, 0)];
        Self::new(libc::SYS_prctl, undumpable, Action::Pretend)
    }

    /// Expects the call's number to be loaded, and leaves it so.
    pub(super) fn assemble(&self) -> Vec<sock_filter> {
        const STEPS_PER_TEST: usize = 3;
        let mut body = Vec::new();
        for (index, test) in self.tests.iter().enumerate() {
            let past_action = ((self.tests.len() - index - 1) * STEPS_PER_TEST + 1) as u8;
            let (if_equal, otherwise) = match test.is_equal {
                true => (0, past_action),
                false => (past_action, 0),
            };
            let mask = sock_filter {
                code: (BPF_ALU | BPF_AND | BPF_K) as u16,
                ..give(test.mask)
            };
            body.extend([
                load_argument(test.argument),
                mask,
                jump(BPF_JEQ, test.value, if_equal, otherwise),
            ]);
        }
        body.push(match self.action {
            Action::Allow => give(SECCOMP_RET_ALLOW),
            Action::Fail(errno) => fail(errno),
            Action::Pretend => fail(0),
            Action::Broker => give(SECCOMP_RET_USER_NOTIF),
        });
        body.extend((!self.tests.is_empty()).then(|| load(NUMBER)));
        body.insert(0, jump(BPF_JEQ, self.call as u32, 0, body.len() as u8));
        body
    }
}

/// Does `then` if the loaded word is one of `values`, and otherwise goes on after it.
pub(super) fn if_one_of(values: &[u32], then: &[sock_filter]) -> Vec<sock_filter> {
    let past = |left| if left == 0 { then.len() as u8 } else { 0 };
    let tests = values.iter().rev().enumerate().rev();
    let tests = tests.map(|(left, &value)| jump(BPF_JEQ, value, left as u8, past(left)));
    tests.chain(then.iter().copied()).collect()
}

pub(super) fn load(offset: u32) -> sock_filter {
    sock_filter {
        code: (BPF_LD | BPF_W | BPF_ABS) as u16,
        jt: 0,
        jf: 0,
        k: offset,
    }
}

/// Its low half, which comes first.
pub(super) fn load_argument(index: u32) -> sock_filter {
    load(FIRST_ARGUMENT + 8 * index)
}

pub(super) fn jump(test: u32, value: u32, if_true: u8, if_false: u8) -> sock_filter {
    sock_filter {
        code: (BPF_JMP | test | BPF_K) as u16,
        jt: if_true,
        jf: if_false,
        k: value,
    }
}

pub(super) fn give(action: u32) -> sock_filter {
    sock_filter {
        code: (BPF_RET | BPF_K) as u16,
        jt: 0,
        jf: 0,
        k: action,
    }
}

pub(super) fn fail(errno: i32) -> sock_filter {
    give(SECCOMP_RET_ERRNO | errno as u32)
}
