//! The commands that every policy refuses, unless `permit` lifts them.

pub(super) struct Builtin {
    pub(super) id: &'static str,
    /// One program under each of its names. Permitting one permits all.
    pub(super) names: &'static [&'static str],
    pub(super) why: &'static str,
}

const CANNOT_WORK: &str = "it runs a command as another user, which nothing in the sandbox may do";
const ASKS_THE_HOST: &str =
    "it asks a service outside the sandbox to run a command as another user";

pub(super) const ALL: &[Builtin] = &[
    Builtin {
        id: "builtin:sudo",
        names: &["sudo", "sudoedit", "sudo-rs", "sudo.ws"],
        why: CANNOT_WORK,
    },
    Builtin {
        id: "builtin:su",
        names: &["su", "su-rs"],
        why: CANNOT_WORK,
    },
    Builtin {
        id: "builtin:doas",
        names: &["doas"],
        why: CANNOT_WORK,
    },
    Builtin {
        id: "builtin:runuser",
        names: &["runuser"],
        why: CANNOT_WORK,
    },
    Builtin {
        id: "builtin:ksu",
        names: &["ksu"],
        why: CANNOT_WORK,
    },
    Builtin {
        id: "builtin:pkexec",
        names: &["pkexec"],
        why: CANNOT_WORK,
    },
    Builtin {
        id: "builtin:run0",
        names: &["run0"],
        why: ASKS_THE_HOST,
    },
];

impl Builtin {
    pub(super) fn is_named(&self, name: &str) -> bool {
        self.id == name || self.names.contains(&name)
    }
}

pub(super) fn named(name: &str) -> Option<&'static Builtin> {
    ALL.iter().find(|builtin| builtin.is_named(name))
}
