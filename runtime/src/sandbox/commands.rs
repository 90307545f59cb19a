//! Enforces the `commands` section: each exec is judged and recorded before it happens.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use egressd_approval::{Question, Topic};
use egressd_audit::{Event, Kind, Verdict};
use egressd_policy::{Action, CommandRules, Decision, Denial, Policy, Program};
use egressd_sandbox_launch::environment::Environment;
use egressd_sandbox_launch::files::Layout;
use egressd_supervisor::{Call, Errno, Examiner, Exec, Refuser, Unjudged};
use parking_lot::Mutex;

use super::summary::quoted;
use super::{Journal, nesting};
use crate::notices::inert;

/// A shell that is refused one folder's `sudo` tries the next folder's. Within this time, that is
/// the same attempt: it gets no second line, event or question.
const SAME_ATTEMPT: Duration = Duration::from_secs(1);
const MAX_ATTEMPTS_KEPT: usize = 256;

/// `environment` is the sandbox's.
pub(crate) fn examiner(policy: &Policy, layout: &Layout, environment: &Environment) -> Examiner {
    Examiner::new(
        policy.commands().at(layout.workspace()),
        layout.mounts().clone(),
        environment.get("PATH").unwrap_or("/usr/bin:/bin".as_ref()),
    )
}

/// The decision on a command whose program cannot be told.
pub(crate) fn opaque(why: &str) -> Denial {
    Denial::deny("unreadable", why.to_owned())
}

/// A person is shown what the program is, and not what its caller calls it. An interpreter is
/// mentioned only if a rule asks about it. `line` masks secrets.
pub fn question(
    rules: &CommandRules,
    exec: &Exec,
    rule: &str,
    line: &dyn Fn(&[OsString]) -> String,
) -> Question {
    let is_asked =
        |program: &&Program| rules.decide(std::slice::from_ref(program)).action == Action::Ask;
    let inner = exec.programs.iter().skip(1).filter(is_asked);
    let commands: Vec<_> = (exec.programs.iter().take(1).chain(inner))
        .map(|program| [&[true_name(program)], program.arguments()].concat())
        .collect();
    let join = |line: &dyn Fn(&[OsString]) -> String| {
        let lines: Vec<_> = commands.iter().map(|words| line(words)).collect();
        lines.join(" ; ")
    };
    let shown = join(line);
    let exact = join(&|words| {
        let words: Vec<_> = words
            .iter()
            .map(|word| quoted(&word.to_string_lossy()))
            .collect();
        words.join(" ")
    });
    let question = Question::new(Topic::Command, &shown, rule);
    match shown == exact && !shown.contains(char::REPLACEMENT_CHARACTER) {
        true => question,
        false => question.exactly(format!("{commands:?}").as_bytes()),
    }
}

/// The name of an installed program that is called by it, and else the path of the file.
fn true_name(program: &Program) -> OsString {
    let (installed, others) = (&program.installed_names, &program.other_names);
    // The last of the others is its argv[0].
    match (others.last().or(installed.first()), program.paths.last()) {
        (Some(name), _) if installed.contains(name) => name.into(),
        (_, Some(path)) => path.into(),
        _ => format!("(no path) {}", others.join(" as ")).into(),
    }
}

pub(super) fn handler(examiner: Examiner, journal: Journal) -> impl FnMut(Call) + Send {
    let gate = Arc::new(Gate {
        examiner,
        journal,
        refuser: Refuser::default(),
        refused: Mutex::default(),
        hasher: RandomState::new(),
    });
    move |call| match gate.examiner.examine(&call) {
        Ok(exec) => gate.judge(call, exec),
        Err(Unjudged::Fails(errno)) => call.fail(errno),
        Err(Unjudged::Opaque(why)) => {
            let path = call.memory().path(call.arguments()[0]);
            let argv = [path.map_or("?".into(), OsString::from)];
            let attempt = gate.attempt(&call, &argv, &argv[0]);
            gate.conclude(call, &attempt, &opaque(why));
        }
    }
}

struct Gate {
    examiner: Examiner,
    journal: Journal,
    refuser: Refuser,
    /// The marks of the latest attempts that were refused, oldest first.
    refused: Mutex<VecDeque<(u64, Instant)>>,
    hasher: RandomState,
}

/// An exec as it is recorded. Nothing in it is a secret.
struct Attempt {
    journal: Journal,
    line: String,
    program: String,
    folder: Option<String>,
    /// The same for each try of one thread at one command.
    mark: u64,
}

impl Gate {
    fn judge(self: &Arc<Self>, call: Call, exec: Exec) {
        let rules = self.examiner.rules();
        let decision = rules.decide(&exec.programs);
        if !self.examiner.is_nested()
            && let Some(program) = nesting::needed_by(&exec)
        {
            self.journal.needed_nesting(program);
        }
        if let Some(file) = exec
            .programs
            .last()
            .and_then(|program| program.paths.last())
            && decision.action != Action::Deny
        {
            self.journal.note_program(file);
        }
        let attempt = self.attempt(&call, &exec.argv, exec.file.as_ref());
        if decision.action != Action::Ask || self.was_just_refused(&attempt) {
            return self.conclude(call, &attempt, &decision);
        }
        let line = |words: &[OsString]| self.journal.command_line(words);
        let question = question(rules, &exec, &decision.rule, &line).asked_while(call.watcher());
        let (gate, decision) = (self.clone(), decision.into_owned());
        attempt.journal.clone().ask_then(question, move |answer| {
            use Action::{Allow, Deny};
            // A wait leaves ample time to swap a link or an argument.
            let now = answer.is_allowed.then(|| gate.examiner.examine(&call));
            let (action, reason) = match now {
                None => (Deny, &*answer.reason),
                Some(Ok(now)) if now == exec => (Allow, &*answer.reason),
                Some(Err(Unjudged::Fails(Errno::SRCH))) => (Deny, "it was ended while it waited"),
                Some(_) => (Deny, "it was changed while it waited"),
            };
            gate.conclude(
                call,
                &attempt,
                &decision.answered(action, reason.to_owned()),
            );
        });
    }

    fn attempt(&self, call: &Call, argv: &[OsString], file: &OsStr) -> Attempt {
        let redacted = |path: &OsStr| self.journal.redacted(&path.to_string_lossy());
        Attempt {
            journal: self.journal.for_caller(call),
            line: self.journal.command_line(argv),
            program: redacted(file),
            folder: call.folder().ok().map(|folder| redacted(folder.as_ref())),
            mark: self.hasher.hash_one((call.thread(), file, argv.get(1..))),
        }
    }

    /// Lets the call go on only if `decision` allows it and the log takes it.
    fn conclude(&self, call: Call, attempt: &Attempt, decision: &Decision) {
        if decision.action != Action::Allow {
            return self.refuse(call, attempt, decision);
        }
        if let Err(cause) = self.journal.health() {
            let unrecorded = Decision::deny("audit", cause.to_string());
            return self.refuse(call, attempt, &unrecorded);
        }
        self.record(
            attempt,
            Verdict::Allow,
            &decision.rule,
            &decision.reason,
            None,
        );
        call.proceed();
    }

    fn refuse(&self, call: Call, attempt: &Attempt, decision: &Decision) {
        if self.was_just_refused(attempt) {
            return call.fail(Errno::PERM);
        }
        let mut refused = self.refused.lock();
        if refused.len() == MAX_ATTEMPTS_KEPT {
            refused.pop_front();
        }
        refused.push_back((attempt.mark, Instant::now()));
        drop(refused);
        let (rule, reason) = (&decision.rule, self.journal.redacted(&decision.reason));
        let remedy =
            (decision.remedy.as_ref()).map(|remedy| self.journal.redacted(&remedy.to_string()));
        self.record(attempt, Verdict::Deny, rule, &reason, remedy.as_deref());
        let line = format!(
            "egressd: `{:.200}` is denied by rule {rule}: {reason}",
            attempt.line
        );
        self.refuser.refuse(call, &inert(&line));
    }

    fn was_just_refused(&self, attempt: &Attempt) -> bool {
        let refused = self.refused.lock();
        let mut recent =
            (refused.iter().rev()).take_while(|(_, time)| time.elapsed() < SAME_ATTEMPT);
        recent.any(|&(mark, _)| mark == attempt.mark)
    }

    fn record(
        &self,
        attempt: &Attempt,
        verdict: Verdict,
        rule: &str,
        reason: &str,
        remedy: Option<&str>,
    ) {
        let details = [
            ("program", attempt.program.as_str().into()),
            ("folder", attempt.folder.as_deref().into()),
        ];
        let event = Event::new(Kind::Command, verdict).target(&attempt.line);
        (attempt.journal).record(&event.rule(rule).reason(reason).details(&details), remedy);
    }
}
