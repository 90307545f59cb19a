//! The queue in which questions wait for an answer.

mod timer;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use egressd_audit::Recorder;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::Topic;
use crate::memory::{Memory, Standing};
use crate::question::{Answer, Interest, Question, Reply, ReplyError, Scope, Waiting};
use crate::record;
use crate::settings::Settings;

/// Past these limits, an action is denied without a question. One client cannot fill the queue.
pub(crate) const MAX_QUESTIONS_OF_A_CLIENT: usize = 64;
const MAX_QUESTIONS: usize = 1024;
const MAX_ACTIONS_OF_A_QUESTION: usize = 1024;
const MAX_TIMEOUT: Duration = Duration::from_secs(86_400);

/// What a queue tells those who listen to it.
#[derive(Clone, Copy, Debug)]
pub enum Notice<'n> {
    Asked(&'n Waiting),
    Settled(&'n Waiting, &'n Answer),
}

type Resume = Box<dyn FnOnce(Answer) + Send>;
type Listener = Arc<dyn Fn(Notice) + Send + Sync>;
type Publisher = Box<dyn Fn(&Waiting) -> bool + Send>;
type Keeper = Arc<dyn Fn(&Question, &Reply) -> Result<(), String> + Send + Sync>;

/// Cheap to clone. It costs no thread while nothing waits.
#[derive(Clone)]
pub struct ApprovalQueue(Arc<Shared>);

struct Shared {
    recorder: Recorder,
    state: Mutex<State>,
    changed: Condvar,
    ids: RandomState,
}

#[derive(Default)]
struct State {
    settings: Settings,
    held: Vec<PendingQuestion>,
    memory: Memory,
    listeners: Vec<Listener>,
    keeper: Option<Keeper>,
    publisher: Option<Publisher>,
    asked: u64,
    has_timer: bool,
    is_closed: bool,
}

struct PendingQuestion {
    waiting: Waiting,
    deadline: Instant,
    actions: Vec<Resume>,
    /// One entry for each action that waits for this question.
    interests: Vec<Interest>,
    presences: Vec<Interest>,
    /// Whether `waiting` has changed since it was asked or published.
    is_changed: bool,
}

impl ApprovalQueue {
    pub fn new(recorder: Recorder, settings: Settings) -> Self {
        Self(Arc::new(Shared {
            recorder,
            state: Mutex::new(State {
                settings,
                ..State::default()
            }),
            changed: Condvar::new(),
            ids: RandomState::new(),
        }))
    }

    /// Applies a new policy's settings. Waiting questions keep their deadline.
    pub fn reconfigure(&self, settings: Settings) {
        self.0.state.lock().settings = settings;
    }

    /// `listener` is called on the thread that asks or answers, and must not block.
    pub fn listen(&self, listener: impl Fn(Notice) + Send + Sync + 'static) {
        self.0.state.lock().listeners.push(Arc::new(listener));
    }

    /// `keeper` writes an answer for [`Scope::Always`] into the policy, or says why it cannot.
    pub fn keep_with(
        &self,
        keeper: impl Fn(&Question, &Reply) -> Result<(), String> + Send + Sync + 'static,
    ) {
        self.0.state.lock().keeper = Some(Arc::new(keeper));
    }

    /// `publisher` gets each question that has changed while it waits, until it says that it has taken it.
    /// It is called under the queue's lock, so never for one that is settled, and must not block.
    pub fn publish_changes_with(&self, publisher: impl Fn(&Waiting) -> bool + Send + 'static) {
        self.0.state.lock().publisher = Some(Box::new(publisher));
    }

    /// Never blocks. `resume` is called exactly once, on this thread if the answer is known
    /// already and else on another, and must not block for long.
    pub fn ask_then(&self, mut question: Question, resume: impl FnOnce(Answer) + Send + 'static) {
        let interest = std::mem::take(&mut question.interest);
        let presence = std::mem::take(&mut question.presence);
        let request = std::mem::take(&mut question.request);
        let mut state = self.0.state.lock();
        if let Some(answer) = state.standing_answer(&question) {
            drop(state);
            return resume(answer);
        }
        let twin = state.held.iter_mut().find(|held| {
            held.waiting.question.is_same(&question)
                && held.actions.len() < MAX_ACTIONS_OF_A_QUESTION
        });
        if let Some(held) = twin {
            held.waiting.count += 1;
            held.waiting.add_request(request);
            (held.waiting.has_left, held.is_changed) = (false, true);
            held.presences.push(presence);
            held.interests.push(interest);
            return held.actions.push(Box::new(resume));
        }
        if let Err(why) = self.make_room(&mut state, &question) {
            drop(state);
            let answer = Answer::new(false, why);
            record::answered(&self.0.recorder, None, &question, &answer, None);
            return resume(answer);
        }
        let (timeout, now) = (state.settings.timeout.min(MAX_TIMEOUT), SystemTime::now());
        let mut waiting = Waiting {
            id: self.new_id(&mut state),
            question,
            asked_at: now,
            expires_at: now + timeout,
            count: 1,
            requests: Vec::new(),
            has_more_requests: false,
            has_left: false,
        };
        waiting.add_request(request);
        record::asked(&self.0.recorder, &waiting.id, &waiting.question);
        state.held.push(PendingQuestion {
            waiting: waiting.clone(),
            deadline: Instant::now() + timeout,
            actions: vec![Box::new(resume)],
            interests: vec![interest],
            presences: vec![presence],
            is_changed: false,
        });
        self.0.changed.notify_all();
        let listeners = state.listeners.clone();
        drop(state);
        for listener in listeners {
            listener(Notice::Asked(&waiting));
        }
    }

    pub async fn ask(&self, question: Question) -> Answer {
        let (sender, answer) = tokio::sync::oneshot::channel();
        self.ask_then(question, move |answer| drop(sender.send(answer)));
        answer.await.unwrap_or_else(|_| ended())
    }

    /// Oldest first.
    pub fn waiting(&self) -> Vec<Waiting> {
        let state = self.0.state.lock();
        state.held.iter().map(|held| held.waiting.clone()).collect()
    }

    /// With [`Scope::Always`] this writes a file. A lasting answer also settles each other
    /// question that it covers.
    pub fn answer(&self, id: &str, reply: &Reply) -> Result<Waiting, ReplyError> {
        let waiting = self.waiting().into_iter().find(|waiting| waiting.id == id);
        let waiting = waiting.ok_or(ReplyError::Unknown)?;
        self.write_down(&waiting.question, reply)?;
        match self.take_answer(&[id], Some(&waiting.question), reply) {
            0 if reply.scope == Scope::Once => Err(ReplyError::Unknown),
            _ => Ok(waiting),
        }
    }

    /// Writes an answer for [`Scope::Always`] into the policy.
    pub fn write_down(&self, question: &Question, reply: &Reply) -> Result<(), ReplyError> {
        if reply.scope != Scope::Always {
            return Ok(());
        }
        let keeper = self.0.state.lock().keeper.clone();
        let keep = keeper.ok_or_else(|| ReplyError::NotKept("there is no file".into()))?;
        keep(question, reply).map_err(ReplyError::NotKept)
    }

    /// Settles the questions with these ids. A lasting reply is remembered for them and for `question`,
    /// which may have been asked elsewhere, and settles all that it covers. Says how many were settled.
    pub fn take_answer(&self, ids: &[&str], question: Option<&Question>, reply: &Reply) -> usize {
        let mut state = self.0.state.lock();
        let State { held, memory, .. } = &mut *state;
        let is_named = |held: &PendingQuestion| ids.contains(&held.waiting.id.as_str());
        let named = held.iter().filter(|held| is_named(held));
        let mut covered = Memory::default();
        for question in named.map(|held| &held.waiting.question).chain(question) {
            if reply.scope != Scope::Once {
                memory.keep(question, reply);
                covered.keep(question, reply);
            }
        }
        self.settle(state, &Answer::of(reply), Some(reply), |held| {
            is_named(held) || covered.recall(&held.waiting.question).is_some()
        })
    }

    /// Answers with `reply` each question about a host for which `is_meant(client, target)` is true. A
    /// lasting reply replaces earlier answers about those hosts. Returns how many questions were answered.
    pub fn answer_hosts(&self, reply: &Reply, is_meant: impl Fn(&str, &str) -> bool) -> usize {
        let is_about = |held: &PendingQuestion| {
            let question = &held.waiting.question;
            question.topic == Topic::Network && is_meant(&question.client, &question.target)
        };
        let mut state = self.0.state.lock();
        let State { held, memory, .. } = &mut *state;
        if reply.scope != Scope::Once {
            memory.forget_hosts(&is_meant);
            for held in held.iter().filter(|held| is_about(held)) {
                memory.keep(&held.waiting.question, reply);
            }
        }
        self.settle(state, &Answer::of(reply), Some(reply), is_about)
    }

    /// The answers for the run that hold just now.
    pub fn standing(&self) -> Vec<Standing> {
        self.0.state.lock().memory.standing()
    }

    /// Forgets the answer with this [`Standing::id`], and says whether there was one.
    pub fn revoke(&self, id: &str) -> bool {
        self.0.state.lock().memory.revoke(id)
    }

    /// Forgets each answer about a host for which `is_meant(client, target)` is true.
    pub fn forget_hosts(&self, is_meant: impl Fn(&str, &str) -> bool) {
        self.0.state.lock().memory.forget_hosts(is_meant);
    }

    /// Lets a policy that was read at `read_at` take over: answers that were written into its file before
    /// then hold only as long as it lists them.
    pub fn forget_written(&self, read_at: Instant) {
        self.0.state.lock().memory.forget_written(read_at);
    }

    /// Denies the waiting questions of a session or client that is gone, and forgets its answers.
    pub fn dismiss(&self, client: &str) {
        let mut state = self.0.state.lock();
        state.memory.forget(client);
        self.settle(state, &ended(), None, |held| {
            held.waiting.question.client == client
        });
    }

    /// Denies the waiting questions of a session's command that has ended.
    pub fn withdraw(&self, client: &str) {
        let answer = Answer::new(false, "it needs approval, and the command ended first");
        self.settle(self.0.state.lock(), &answer, None, |held| {
            held.waiting.question.client == client
        });
    }

    /// Denies every waiting question, and every later one.
    pub fn close(&self) {
        let mut state = self.0.state.lock();
        state.is_closed = true;
        self.settle(state, &ended(), None, |_| true);
    }

    fn make_room(&self, state: &mut State, question: &Question) -> Result<(), &'static str> {
        let of_client = |held: &&PendingQuestion| held.waiting.question.client == question.client;
        if state.is_closed {
            return Err("it needs approval, and the run is ending");
        }
        if !state.settings.has_channel {
            return Err("it needs approval, and there is no channel to ask through");
        }
        if state.held.len() >= MAX_QUESTIONS
            || state.held.iter().filter(of_client).count() >= MAX_QUESTIONS_OF_A_CLIENT
        {
            return Err("it needs approval, and too many questions are waiting");
        }
        if !state.has_timer {
            let queue = self.clone();
            std::thread::Builder::new()
                .name("approvals".into())
                .spawn(move || queue.keep_time())
                .map_err(|_| "it needs approval, and no thread can be started to wait for it")?;
            state.has_timer = true;
        }
        Ok(())
    }

    fn new_id(&self, state: &mut State) -> String {
        loop {
            state.asked += 1;
            let id = format!("{:08x}", self.0.ids.hash_one(state.asked) as u32);
            if state.held.iter().all(|held| held.waiting.id != id) {
                return id;
            }
        }
    }

    /// The answer is recorded in the audit log before any action resumes.
    fn settle(
        &self,
        mut state: MutexGuard<State>,
        answer: &Answer,
        reply: Option<&Reply>,
        is_meant: impl Fn(&PendingQuestion) -> bool,
    ) -> usize {
        let settled: Vec<_> = state.held.extract_if(.., |held| is_meant(held)).collect();
        let (count, listeners) = (settled.len(), state.listeners.clone());
        self.0.changed.notify_all();
        drop(state);
        for PendingQuestion {
            waiting, actions, ..
        } in settled
        {
            let id = Some(waiting.id.as_str());
            record::answered(&self.0.recorder, id, &waiting.question, answer, reply);
            for listener in &listeners {
                listener(Notice::Settled(&waiting, answer));
            }
            for resume in actions {
                resume(answer.clone());
            }
        }
        count
    }
}

impl State {
    fn standing_answer(&self, question: &Question) -> Option<Answer> {
        match self.memory.recall(question) {
            Some((true, until)) => {
                Some(Answer::new(true, "a person approved it for this run").until(until))
            }
            Some((false, _)) => Some(Answer::new(false, "a person refused approval for this run")),
            None => self
                .settings
                .grants(question)
                .then(|| Answer::new(true, "the policy lists it as approved")),
        }
    }
}

impl Answer {
    fn of(reply: &Reply) -> Self {
        match reply.is_allowed {
            true => Self::new(true, "a person approved it").until(reply.until),
            false => Self::new(false, "a person refused approval"),
        }
    }
}

fn ended() -> Answer {
    Answer::new(false, "it needs approval, and the run ended first")
}
