//! Tells people of each new question, by a signed webhook and by a command of their choosing.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use egressd_approval::Waiting;
use egressd_policy::Policy;
use egressd_proxy::Webhook;
use egressd_sandbox_launch::Variables;
use futures_util::stream::{self, StreamExt};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use serde_json::json;
use sha2::Sha256;
use tokio::io::AsyncWriteExt;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::wire::Listed;
use crate::notices::{inert, notice};

const SECRET_VARIABLE: &str = "EGRESSD_WEBHOOK_SECRET";
const MIN_SECRET_BYTES: usize = 16;
/// How many questions can wait to be announced. Further ones still wait for an answer, unannounced.
const MAX_QUEUED: usize = 1024;
const AT_ONCE: usize = 8;
/// The pause before each attempt to reach the webhook.
const ATTEMPTS: [Duration; 3] = [
    Duration::ZERO,
    Duration::from_secs(1),
    Duration::from_secs(4),
];
const MAX_NOTIFICATION_CHARACTERS: usize = 200;

/// It has no task until there is something to announce.
pub(super) struct Announcer {
    targets: Arc<Targets>,
    runtime: Handle,
    queue: Option<mpsc::Sender<Listed>>,
}

struct Targets {
    webhook: Option<(Webhook, Hmac<Sha256>)>,
    notify: Vec<String>,
    /// A notification may have buttons, and wait as long as its question does.
    notify_limit: Duration,
}

impl Announcer {
    pub(super) fn new(policy: &Policy, environment: &Variables) -> Result<Self> {
        let settings = policy.approvals();
        let webhook = match &settings.webhook {
            Some(url) => Some((
                Webhook::new(url.clone(), policy.network().extra_ca())?,
                signer(environment.text(SECRET_VARIABLE).unwrap_or_default())?,
            )),
            None => None,
        };
        let targets = Targets {
            webhook,
            notify: settings.notify.clone(),
            notify_limit: settings.timeout,
        };
        Ok(Self {
            targets: Arc::new(targets),
            runtime: Handle::try_current()?,
            queue: None,
        })
    }

    pub(super) fn announce(&mut self, waiting: &Waiting) {
        if self.targets.webhook.is_none() && self.targets.notify.is_empty() {
            return;
        }
        let queue = self.queue.get_or_insert_with(|| {
            let ((queue, mut queued), targets) = (mpsc::channel(MAX_QUEUED), self.targets.clone());
            self.runtime.spawn(async move {
                let questions = stream::poll_fn(|context| queued.poll_recv(context));
                (questions.for_each_concurrent(AT_ONCE, |question| targets.tell(question))).await;
            });
            queue
        });
        if queue.try_send(waiting.into()).is_err() {
            let id = &waiting.id;
            notice(format_args!(
                "question {id} was not announced: too many are queued"
            ));
        }
    }
}

/// The secret is text, or `whsec_` and base64 as Standard Webhooks libraries take it.
fn signer(secret: &str) -> Result<Hmac<Sha256>> {
    let key = match secret.trim().strip_prefix("whsec_") {
        Some(encoded) => BASE64_STANDARD.decode(encoded).unwrap_or_default(),
        None => secret.trim().into(),
    };
    ensure!(
        key.len() >= MIN_SECRET_BYTES,
        "approvals.webhook needs a secret of at least {MIN_SECRET_BYTES} bytes in {SECRET_VARIABLE}; \
         make one with `echo whsec_$(openssl rand -base64 32)`"
    );
    Ok(Hmac::new_from_slice(&key)?)
}

impl Targets {
    async fn tell(&self, question: Listed) {
        let (posted, notified) = tokio::join!(self.post(&question), self.notify(&question));
        for (way, outcome) in [("webhook", posted), ("notify command", notified)] {
            if let Err(cause) = outcome {
                notice(format_args!(
                    "the {way} was not told of question {}: {cause:#}",
                    question.id
                ));
            }
        }
    }

    async fn post(&self, question: &Listed) -> Result<()> {
        let Some((webhook, signer)) = &self.webhook else {
            return Ok(());
        };
        let body =
            json!({"type": "approval.asked", "timestamp": question.asked_at, "data": question})
                .to_string();
        let id = format!("approval_{}", question.id);
        let mut outcome = Ok(());
        for pause in ATTEMPTS {
            tokio::time::sleep(pause).await;
            let now = Timestamp::now().as_second().to_string();
            let signature = signer
                .clone()
                .chain_update(format!("{id}.{now}.{body}"))
                .finalize();
            let signature = format!("v1,{}", BASE64_STANDARD.encode(signature.into_bytes()));
            let headers = [
                ("webhook-id", id.clone()),
                ("webhook-timestamp", now),
                ("webhook-signature", signature),
            ];
            outcome = webhook.post_json(&headers, body.clone()).await;
            if outcome.is_ok() {
                break;
            }
        }
        Ok(outcome?)
    }

    /// Runs outside any sandbox, so not in the workspace, where an agent may have left a program.
    async fn notify(&self, question: &Listed) -> Result<()> {
        let Some((program, arguments)) = self.notify.split_first() else {
            return Ok(());
        };
        let mut child = tokio::process::Command::new(program)
            .args(arguments)
            .arg(notification(question))
            .env("EGRESSD_QUESTION", &question.id)
            .env_remove(SECRET_VARIABLE)
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot run {program}"))?;
        let (input, line) = (child.stdin.take(), serde_json::to_string(question)? + "\n");
        let running = async {
            if let Some(mut input) = input {
                let _ = input.write_all(line.as_bytes()).await;
            }
            child.wait().await
        };
        match tokio::time::timeout(self.notify_limit, running).await {
            Ok(Ok(status)) if !status.success() => bail!("{program} failed ({status})"),
            _ => Ok(()),
        }
    }
}

/// Notification servers read markup and backslashes, so those are replaced by their wide forms.
fn notification(question: &Listed) -> String {
    let wish = format!("{} wants to {}", question.asker(), question.action());
    let widen = |c: char| match c {
        '<' => '＜',
        '>' => '＞',
        '&' => '＆',
        '\\' => '＼',
        other => other,
    };
    let wish = inert(&wish);
    let shown: String = wish
        .chars()
        .take(MAX_NOTIFICATION_CHARACTERS)
        .map(widen)
        .collect();
    let cut = if shown.chars().count() < wish.chars().count() {
        "…"
    } else {
        ""
    };
    format!(
        "egressd: {shown}{cut}. To allow it: egressd approve allow {}",
        question.id
    )
}
