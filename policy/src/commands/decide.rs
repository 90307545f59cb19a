//! Deciding on an exec.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::Commands;
use super::name::Name;
use super::rule::Rule;
use crate::decision::{Action, Decision, Remedy};

/// One program that an exec would start. A script counts as two: itself and its interpreter.
/// It has no `Debug`, since arguments may hold secrets.
#[derive(Clone, Default)]
pub struct Program {
    /// Each link by which it is reached, and then the file. No folder in them is a link.
    pub paths: Vec<PathBuf>,
    /// The names that it is installed under: where the sandbox cannot write, or in a folder on PATH.
    pub installed_names: Vec<String>,
    /// Names that the sandbox could have given it. They can stop it, but never allow it.
    pub other_names: Vec<String>,
    /// Without the program's own name.
    arguments: Vec<OsString>,
    joined: [OnceLock<String>; 2],
}

impl PartialEq for Program {
    fn eq(&self, other: &Self) -> bool {
        (&self.paths, &self.arguments) == (&other.paths, &other.arguments)
            && self
                .names(Matching::Possible)
                .eq(other.names(Matching::Possible))
    }
}

/// How sure a match must be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Matching {
    /// For a match that lets the program run: only its paths and installed names count.
    Certain,
    /// For a match that stops it: any of its names counts, in either case.
    Possible,
}

impl Program {
    /// With no name or path yet.
    pub fn with_arguments(arguments: Vec<OsString>) -> Self {
        Self {
            arguments,
            ..Self::default()
        }
    }

    /// An installed program, known by its name alone.
    pub fn named(name: &str, arguments: &[impl Into<OsString> + Clone]) -> Self {
        let mut program = Self::with_arguments(arguments.iter().cloned().map(Into::into).collect());
        program.installed_names.push(name.to_owned());
        program
    }

    pub fn arguments(&self) -> &[OsString] {
        &self.arguments
    }

    pub(super) fn names(&self, matching: Matching) -> impl Iterator<Item = &str> {
        let others = (self.other_names.iter()).filter(move |_| matching == Matching::Possible);
        (self.installed_names.iter().chain(others)).map(String::as_str)
    }

    pub(super) fn joined_arguments(&self, is_terminated: bool) -> &str {
        self.joined[usize::from(is_terminated)].get_or_init(|| {
            let words = self.arguments.iter().map(|word| word.to_string_lossy());
            match is_terminated {
                true => words.map(|word| word + "\0").collect(),
                false => words.collect::<Vec<_>>().join(" "),
            }
        })
    }

    /// How `commands.allow` could name it.
    fn entry(&self, workspace: &Path) -> String {
        match (self.installed_names.first(), self.paths.last()) {
            (Some(name), _) => name.clone(),
            (None, Some(path)) => match path.strip_prefix(workspace) {
                Ok(inside) => format!("./{}", inside.display()),
                Err(_) => path.display().to_string(),
            },
            (None, None) => self.other_names.first().cloned().unwrap_or_default(),
        }
    }
}

/// The `commands` section with its paths anchored at one workspace.
#[derive(Clone, Debug)]
pub struct CommandRules {
    section: Commands,
    own: Option<Box<Self>>,
    workspace: PathBuf,
}

impl Commands {
    /// `workspace` has no link in its path. Only rules that are paths look at the disk.
    pub fn at(&self, workspace: &Path) -> CommandRules {
        let mut section = self.clone();
        let lists = [&mut section.deny, &mut section.ask].into_iter();
        let rules = lists.chain(&mut section.allow).flatten();
        (rules.flat_map(Rule::names_mut)).for_each(|name| name.anchor(workspace));
        CommandRules {
            own: section.own.take().map(|own| Box::new(own.at(workspace))),
            section,
            workspace: workspace.to_owned(),
        }
    }
}

impl CommandRules {
    /// The first of the strictest decisions on the programs. An empty list is denied.
    pub fn decide(&self, programs: &[Program]) -> Decision<'_> {
        let decisions = programs
            .iter()
            .rev()
            .map(|program| self.decide_one(program));
        let own = self.own.iter().map(|own| {
            let mut decision = own.decide(programs);
            decision.reason = format!("in your own policy, {}", decision.reason).into();
            decision
        });
        (own.chain(decisions).max_by_key(|decision| decision.action))
            .unwrap_or_else(|| Decision::deny("default", "it is no command"))
    }

    /// The names in the rules that are not globs.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let builtin = self.section.builtin_denials().map(|name| -> &str { name });
        self.all_names().filter_map(Name::as_plain).chain(builtin)
    }

    /// The paths in the rules that are not globs.
    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.all_names().filter_map(Name::as_path)
    }

    fn all_names(&self) -> impl Iterator<Item = &Name> {
        let own = self.own.iter().flat_map(|own| own.section.rules());
        let selectors = self.section.rules().chain(own).flat_map(Rule::selectors);
        selectors.flat_map(|selector| &selector.names)
    }

    fn decide_one(&self, program: &Program) -> Decision<'_> {
        let has_name = |name: &&str| {
            program
                .names(Matching::Possible)
                .any(|own| own.eq_ignore_ascii_case(name))
        };
        let mut builtins = self.section.builtins();
        if let Some(builtin) = builtins.find(|builtin| builtin.names.iter().any(has_name)) {
            return Decision::deny(builtin.id, builtin.why)
                .lifted_by(|| Remedy::PermitCommand(builtin.names[0].into()));
        }
        let mut covering = self.section.rules().filter(|rule| rule.covers(program));
        let Some(rule) = covering.next() else {
            return self.by_default(program);
        };
        // A name that the sandbox chose must not turn a refusal into a question.
        let is_spoofable = rule.action == Action::Ask
            && self.section.unlisted() == Action::Deny
            && !covering
                .chain([rule])
                .any(|rule| rule.surely_names(program));
        match is_spoofable {
            true => self.by_default(program),
            false => by_rule(rule),
        }
    }

    fn by_default(&self, program: &Program) -> Decision<'_> {
        let action = self.section.unlisted();
        if action == Action::Allow {
            return Decision::new(action, "default", "no rule stops it");
        }
        let entry = program.entry(&self.workspace);
        let reason = match program.installed_names.is_empty() {
            true => format!("no rule allows {entry}, which as it is not installed needs its path"),
            false => format!("no rule allows {entry}"),
        };
        Decision::new(action, "default", reason).lifted_by(|| Remedy::AllowCommand(entry))
    }
}

impl Commands {
    /// In order of precedence.
    pub(super) fn rules(&self) -> impl Iterator<Item = &Rule> {
        (self.deny.iter().chain(&self.ask)).chain(self.allow.iter().flatten())
    }
}

fn by_rule(rule: &Rule) -> Decision<'_> {
    let listed = match rule.action {
        Action::Allow => "it is under commands.allow",
        Action::Ask => "it is under commands.ask",
        Action::Deny => "it is under commands.deny",
    };
    let decision = Decision::new(
        rule.action,
        &rule.id,
        rule.reason.as_deref().unwrap_or(listed),
    );
    match rule.is_preset {
        true => decision.lifted_by(|| Remedy::PermitCommand(rule.id.clone())),
        false => decision,
    }
}
