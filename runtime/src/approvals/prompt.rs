//! Asks on the terminal of `run`, or raises an alert there while the command owns it.

use std::io::IsTerminal;
use std::sync::{OnceLock, mpsc};
use std::time::{Duration, Instant};

use egressd_approval::{Notice, Reply, ReplyError, Scope};
use egressd_policy::Channel;
use egressd_sandbox_launch::{Alert, TtyGuard, Typed};

use super::Approvals;
use super::caller::user_named;
use super::wire::Listed;
use crate::notices::{inert, notice};

/// Questions that wait for their turn on the terminal. Further ones wait for another channel.
const MAX_QUEUED: usize = 64;
const LOOK_INTERVAL: Duration = Duration::from_millis(20);
const RENEWAL: Duration = Duration::from_millis(500);
const CHOICES: &str = "Allow it? [y] once  [r] for this run  [a] always  [n] no  [s] skip: ";

impl Approvals {
    pub fn ask_on_terminal(&self) {
        if self.accepts(Channel::Approve).is_ok() || std::fs::File::open("/dev/tty").is_ok() {
            self.offer(Channel::Terminal);
        }
        let (approvals, queue) = (self.clone(), OnceLock::new());
        self.queue.listen(move |notice| {
            let Notice::Asked(waiting) = notice else {
                return;
            };
            let queue = queue.get_or_init(|| {
                let (queue, questions) = mpsc::sync_channel::<Listed>(MAX_QUEUED);
                let approvals = approvals.clone();
                let ask_each = move || {
                    questions
                        .iter()
                        .for_each(|question| approvals.put(&question))
                };
                let _ = std::thread::Builder::new()
                    .name("prompt".into())
                    .spawn(ask_each);
                queue
            });
            let _ = queue.try_send(waiting.into());
        });
    }

    fn put(&self, question: &Listed) {
        let is_waiting = || {
            self.queue
                .waiting()
                .iter()
                .any(|waiting| waiting.id == question.id)
        };
        let may_prompt = self.accepts(Channel::Terminal).is_ok();
        if TtyGuard::is_owned_by_command() && is_waiting() {
            // A line would spoil the screen of a command that has the terminal.
            if !std::io::stderr().is_terminal() {
                self.tell(question);
            }
            self.alert(question, || is_waiting() && TtyGuard::is_owned_by_command());
        }
        match (may_prompt && is_waiting()).then(TtyGuard::take).flatten() {
            Some(terminal) => self.converse(terminal, question, is_waiting),
            None if is_waiting() => self.tell(question),
            None => {}
        }
    }

    fn tell(&self, question: &Listed) {
        if self.accepts(Channel::Approve).is_ok() {
            notice(format_args!(
                "waiting for approval to {}; to give it: egressd approve allow {}",
                inert(&question.action()),
                question.id
            ));
        }
    }

    fn alert(&self, question: &Listed, goes_on: impl Fn() -> bool) {
        let how = match self.accepts(Channel::Approve) {
            Ok(()) => format!("egressd approve allow {}", question.id),
            Err(_) => "egressd asks".to_owned(),
        };
        let action = inert(&question.action()).into_owned();
        // Tabs and status lines show only the start of a title.
        let title = format!("{how} ? {action}");
        let message = format!("{how} ? The agent waits to {action}");
        let Some(alert) = Alert::raise(&title, &message) else {
            return;
        };
        let mut renewed = Instant::now();
        while goes_on() {
            std::thread::sleep(LOOK_INTERVAL);
            if renewed.elapsed() > RENEWAL {
                alert.renew();
                renewed = Instant::now();
            }
        }
    }

    fn converse(&self, mut terminal: TtyGuard, question: &Listed, is_waiting: impl Fn() -> bool) {
        let by = format!(
            "{}, on the terminal",
            user_named(rustix::process::getuid().as_raw())
        );
        let mut text = format!(
            "egressd: the agent wants to {}\n  (question {}, rule {})\n",
            inert(&question.action()),
            question.id,
            inert(&question.rule)
        );
        loop {
            let typed = terminal.ask(&(text + CHOICES), &is_waiting);
            let reply = match &typed {
                Typed::Line(line) => match line.trim().to_lowercase().as_str() {
                    "y" | "yes" => Some(Reply::allow(Scope::Once, &by)),
                    "r" | "run" => Some(Reply::allow(Scope::Run, &by)),
                    "a" | "always" => Some(Reply::allow(Scope::Always, &by)),
                    "n" | "no" => Some(Reply::deny(Scope::Once, &by)),
                    "s" | "skip" => return,
                    _ => None,
                },
                Typed::Interrupt => Some(Reply::deny(Scope::Once, &by)),
                Typed::Nothing => {
                    return terminal.say("\negressd: the question no longer waits here\n");
                }
            };
            text = match reply.map(|reply| self.queue.answer(&question.id, &reply)) {
                Some(Ok(_) | Err(ReplyError::Unknown)) => return,
                Some(Err(cause)) => format!(
                    "egressd: {}\n",
                    inert(&cause.to_string().replace('\n', " "))
                ),
                None => String::new(),
            };
        }
    }
}
