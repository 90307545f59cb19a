use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use egressd_audit::{Log, Options};
use tempfile::TempDir;

use crate::queue::MAX_QUESTIONS_OF_A_CLIENT;
use crate::{Answer, ApprovalQueue, Question, Reply, ReplyError, Scope, Settings, Topic};

struct Office {
    queue: ApprovalQueue,
    _log: Log,
    _state: TempDir,
}

fn office(change: impl FnOnce(&mut Settings)) -> Office {
    let state = tempfile::tempdir().unwrap();
    let log = Log::open(state.path(), Options::default()).unwrap();
    let mut settings = Settings::default();
    change(&mut settings);
    Office {
        queue: ApprovalQueue::new(log.recorder().clone(), settings),
        _log: log,
        _state: state,
    }
}

impl Office {
    fn ask(&self, question: Question) -> Receiver<Answer> {
        let (sender, answer) = channel();
        self.queue
            .ask_then(question, move |answer| drop(sender.send(answer)));
        answer
    }

    fn answer_first(&self, reply: &Reply) -> Result<(), ReplyError> {
        let first = &self.queue.waiting()[0];
        self.queue.answer(&first.id, reply).map(drop)
    }
}

fn push() -> Question {
    Question::new(Topic::Command, "git push", "ask:git")
}

#[test]
fn identical_questions_share_one_answer_which_holds_once() {
    let office = office(|_| ());
    let answers = [office.ask(push()), office.ask(push())];
    assert_eq!(office.queue.waiting()[0].count, 2);
    office.answer_first(&Reply::allow(Scope::Once, "")).unwrap();
    assert!(answers.iter().all(|each| each.recv().unwrap().is_allowed));
    assert!(office.ask(push()).try_recv().is_err());
}

#[test]
fn an_answer_for_the_run_stays_with_its_client() {
    let office = office(|_| ());
    let _held = office.ask(push().client("a"));
    office.answer_first(&Reply::allow(Scope::Run, "")).unwrap();
    assert!(office.ask(push().client("a")).recv().unwrap().is_allowed);
    assert!(office.ask(push().client("b")).try_recv().is_err());
    office.queue.dismiss("a");
    assert!(office.ask(push().client("a")).try_recv().is_err());
}

#[test]
fn actions_that_only_look_alike_are_separate_questions() {
    let grant = egressd_policy::Grant {
        topic: Topic::Command,
        actions: "git push".into(),
        client: None,
    };
    let office = office(|settings| settings.granted = vec![grant.clone()]);
    assert!(office.ask(push()).recv().unwrap().is_allowed);
    let long = |end| Question::new(Topic::Command, &format!("{}{end}", "é".repeat(5000)), "");
    let questions = [
        push().exactly(b"1"),
        push().exactly(b"2"),
        long('a'),
        long('b'),
    ];
    let answers = questions.map(|question| office.ask(question));
    office.answer_first(&Reply::allow(Scope::Run, "")).unwrap();
    assert!(answers[0].recv().unwrap().is_allowed);
    assert_eq!(office.queue.waiting().len(), 3);
}

#[test]
fn a_lasting_answer_settles_all_that_it_covers() {
    let office = office(|_| ());
    let call = |text| Question::new(Topic::Tool, text, "").covering("write");
    let answers = [office.ask(call("write a")), office.ask(call("write b"))];
    office.answer_first(&Reply::deny(Scope::Run, "")).unwrap();
    assert!(answers.iter().all(|each| !each.recv().unwrap().is_allowed));
}

#[test]
fn an_answer_that_cannot_be_kept_leaves_the_question_waiting() {
    let office = office(|_| ());
    office.queue.keep_with(|_, _| Err("read-only".into()));
    let _held = office.ask(push());
    let refused = office.answer_first(&Reply::allow(Scope::Always, ""));
    assert_eq!(refused, Err(ReplyError::NotKept("read-only".into())));
    assert_eq!(office.queue.waiting().len(), 1);
}

#[test]
fn silence_no_channel_and_the_end_all_deny() {
    let hurried = office(|settings| settings.timeout = Duration::from_millis(10));
    for _ in 0..2 {
        assert!(
            hurried
                .ask(push())
                .recv()
                .unwrap()
                .reason
                .contains("in time")
        );
    }
    let alone = office(|settings| settings.has_channel = false);
    assert!(!alone.ask(push()).recv().unwrap().is_allowed);
    let ending = office(|_| ());
    let held = ending.ask(push());
    ending.queue.close();
    assert!(!held.recv().unwrap().is_allowed);
    assert!(!ending.ask(push()).recv().unwrap().is_allowed);
}

#[test]
fn one_client_cannot_fill_the_queue() {
    let office = office(|_| ());
    let numbered = |number: usize| Question::new(Topic::File, &number.to_string(), "");
    for number in 0..MAX_QUESTIONS_OF_A_CLIENT {
        assert!(office.ask(numbered(number)).try_recv().is_err());
    }
    assert!(!office.ask(push()).recv().unwrap().is_allowed);
    assert!(office.ask(push().client("other")).try_recv().is_err());
}

#[test]
fn a_question_goes_once_none_of_its_actions_waits() {
    let office = office(|_| ());
    let ask = |target, action: &Arc<()>| {
        let action = Arc::downgrade(action);
        let question = Question::new(Topic::File, target, "");
        office.ask(question.asked_while(move || action.strong_count() > 0))
    };
    let (staying, leaving) = (Arc::new(()), Arc::new(()));
    let _held = [
        ask("shared", &leaving),
        ask("shared", &staying),
        office.ask(push()),
    ];
    let alone = ask("alone", &leaving);
    drop(leaving);
    let answer = alone.recv().unwrap();
    assert!(!answer.is_allowed && answer.reason.contains("cancelled"));
    let left = office.queue.waiting();
    let left = Vec::from_iter(left.iter().map(|waiting| &waiting.question.target));
    assert_eq!(left, ["shared", "git push"]);
}
