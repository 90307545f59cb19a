//! Finds out which layers work on this host, and proves it with planted files, processes and servers.
//!
//! Both start the running program again, which must be `egressd`: as `run`, and as `doctor --as=ROLE`,
//! which it hands to [`Role::play`].

mod agent;
mod layers;
mod verify;

use std::ffi::OsString;

pub use layers::{Row, Survey, survey};
pub use verify::{Finding, Outcome, Verified, verify};

/// What to verify.
pub struct Options {
    /// The starts of the checks' ids. With none, all.
    pub only: Vec<String>,
    pub backend: Option<String>,
    pub nested: bool,
    pub landlock_abi: Option<u32>,
    pub image: Option<String>,
    pub engine: Option<OsString>,
}

/// The parts that this program plays in its own test.
#[derive(Clone, Copy)]
pub enum Role {
    Stage,
    Agent,
    Step,
    Victim,
    Lingerer,
}

impl Role {
    const NAMES: [(Self, &str); 5] = [
        (Self::Stage, "stage"),
        (Self::Agent, "agent"),
        (Self::Step, "step"),
        (Self::Victim, "victim"),
        (Self::Lingerer, "lingerer"),
    ];

    pub fn named(name: &str) -> Result<Self, &'static str> {
        let found = Self::NAMES.into_iter().find(|(_, known)| *known == name);
        Ok(found.ok_or("there is no such role")?.0)
    }

    fn arguments(self) -> [String; 2] {
        [
            "doctor".into(),
            format!("--as={}", Self::NAMES[self as usize].1),
        ]
    }

    pub fn play(self, options: &Options) -> anyhow::Result<()> {
        match self {
            Self::Stage => verify::be_stage(options),
            Self::Agent => agent::work(),
            Self::Step => agent::take_step(),
            Self::Victim => agent::be_victim(),
            Self::Lingerer => agent::linger(),
        }
    }
}
