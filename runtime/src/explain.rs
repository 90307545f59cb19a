//! What a policy would decide on a host, a path, a command or a tool call that someone typed, as far
//! as that needs no DNS. Nothing is done or recorded.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use egressd_approval::Topic;
use egressd_file_policy::FilePolicy;
use egressd_policy::{
    Action, Decision, Expectation, FileOperation, OwnAddresses, Policy, RefChange, RefUpdate,
    Target, Verdict,
};
use egressd_sandbox_launch::files::{Layout, real_path};
use egressd_supervisor::Unjudged;

use crate::locations::Locations;
use crate::sandbox::command_line::command_line;
use crate::sandbox::{Options, commands, environment, files};

type Owned = Decision<'static>;

pub struct Explainer<'p> {
    global: &'p Policy,
    client: Option<&'p str>,
    /// The client's, if there is one.
    pub policy: &'p Policy,
}

impl<'p> Explainer<'p> {
    pub fn new(global: &'p Policy, client: Option<&'p str>) -> Result<Self> {
        let policy = match client {
            Some(name) => (global.clients().named(name).map(|it| it.policy()))
                .or_else(|| Some(global.roles().named(name)?.policy()))
                .with_context(|| format!("there is no client or role {name:?}"))?,
            None => global,
        };
        Ok(Self {
            global,
            client,
            policy,
        })
    }

    /// A request if there is a `path`, and else a connection.
    pub fn network(&self, target: &Target, method: &str, path: Option<&str>) -> Owned {
        let network = self.policy.network();
        let decided = match path {
            Some(path) => network.decide_request(target, method, path),
            None => network.decide(target),
        };
        let request = path.map(|path| (method, path));
        let (action, reason, permit) = match decided {
            Verdict::Deny(denial) => return denial,
            Verdict::Allow(permit) => (Action::Allow, permit.reason(), permit),
            Verdict::Ask(held) if self.is_granted(Topic::Network, &held.subject(request)) => (
                Action::Allow,
                "it is listed under approvals.granted",
                held.approved(),
            ),
            Verdict::Ask(held) => (
                Action::Ask,
                "it waits until a person answers",
                held.approved(),
            ),
        };
        let fixed = network.static_addresses(&target.host).unwrap_or_default();
        let cleared = network.clear_all(&permit, fixed, &OwnAddresses::default());
        (cleared.err()).unwrap_or_else(|| Decision::new(action, permit.rule().to_string(), reason))
    }

    /// A push that changes the ref `name` in the repository at `path`.
    pub fn push(
        &self,
        target: &Target,
        path: Option<&str>,
        name: &str,
        change: Option<RefChange>,
    ) -> Result<Owned> {
        let update = RefUpdate::new(name.as_bytes(), change.unwrap_or(RefChange::Update))
            .with_context(|| {
                format!("{name:?} is not a ref's full name, such as refs/heads/main")
            })?;
        let repository = path.unwrap_or_default().trim_end_matches('/');
        let path = format!("{repository}/git-receive-pack");
        let request = self.network(target, "POST", Some(&path));
        let rules = self.policy.network().push_rules(target, "POST", &path);
        let Some(decision) = rules.and_then(|rules| rules.decide(&update)) else {
            return Ok(request);
        };
        let subject = RefUpdate::subject(target, &path, [&update]);
        let decision = self.unless_granted(decision, Topic::Network, &subject);
        let is_request_stricter =
            request.action > decision.action || request.action == Action::Deny;
        Ok(if is_request_stricter {
            request
        } else {
            decision
        })
    }

    /// Also gives the path with its links resolved.
    pub fn file(
        &self,
        layout: &Layout,
        path: &Path,
        operation: FileOperation,
    ) -> Result<(Owned, PathBuf)> {
        let in_home = path.strip_prefix("~").ok().zip(layout.environment().home());
        let path = in_home.map_or(path.into(), |(rest, home)| home.join(rest));
        let path = real_path(&std::path::absolute(path)?);
        let operations = match operation {
            FileOperation::Write if !path.exists() => vec![FileOperation::Create, operation],
            FileOperation::Read if path.is_dir() => vec![FileOperation::List],
            _ => vec![operation],
        };
        let rules = FilePolicy::new(layout, self.policy.filesystem())?;
        let relative = path.strip_prefix(layout.workspace()).unwrap_or(&path);
        let actions = format!("{} {}", operations[0].as_str(), relative.display());
        let mut decision = rules.decide(&operations, &path);
        decision.remedy = None;
        let decision = self.unless_granted(decision, Topic::File, &actions);
        Ok((decision, path))
    }

    /// For one command that starts in `folder`, split into words as a shell would. Also gives the
    /// file that it names.
    pub fn command(&self, layout: &Layout, folder: &Path, line: &str) -> Result<(Owned, PathBuf)> {
        let words = shlex::split(line).filter(|words| !words.is_empty());
        let words = words.context("the command is empty, or has an open quote")?;
        if let Some(operator) = words
            .iter()
            .find(|word| matches!(&***word, "&&" | "||" | "|"))
            && !line.contains(['\'', '"', '\\'])
        {
            bail!("`{operator}` joins several commands; ask about each by itself");
        }
        let rules = crate::engine::from_policy(self.policy)?;
        let environment =
            environment::build(layout.environment(), self.policy, layout, &rules, |_| {});
        let examiner = commands::examiner(self.policy, layout, &environment);
        let exec = match examiner.foresee(words.iter().map(Into::into).collect(), folder) {
            Ok(exec) => exec,
            Err(Unjudged::Opaque(why)) => return Ok((commands::opaque(why), (&words[0]).into())),
            Err(Unjudged::Fails(cause)) => bail!("{:?} cannot be run: {cause}", words[0]),
        };
        let decision = examiner.rules().decide(&exec.programs);
        let line = |words: &[OsString]| command_line(&rules, words);
        let decision =
            match commands::question(examiner.rules(), &exec, &decision.rule, &line).covers {
                Some(actions) => self.unless_granted(decision, Topic::Command, &actions),
                None => decision.into_owned(),
            };
        Ok((decision, exec.file))
    }

    /// `arguments` are a JSON object.
    pub fn tool(&self, server: Option<&str>, tool: &str, arguments: &str) -> Result<Owned> {
        let rules = self.policy.mcp();
        ensure!(
            server.is_some() || rules.servers().next().is_none(),
            "the policy has rules for certain MCP servers; say which is meant, with --server"
        );
        let server = server.unwrap_or_default();
        let decision = egressd_mcp::decide_call(rules, server, tool, arguments)
            .map_err(|fault| anyhow!("the arguments {fault}"))?;
        let actions = rules.extent_of_answer(server, tool, &decision.rule);
        Ok(self.unless_granted(decision, Topic::Tool, &actions))
    }

    fn is_granted(&self, topic: Topic, actions: &str) -> bool {
        self.global.approvals().grants(topic, actions, self.client)
    }

    fn unless_granted(&self, decision: Decision, topic: Topic, actions: &str) -> Owned {
        match decision.action == Action::Ask && self.is_granted(topic, actions) {
            true => decision
                .into_owned()
                .answered(Action::Allow, "the policy lists it as approved"),
            false => decision.into_owned(),
        }
    }
}

/// The decision on one of the policy's own tests.
pub fn try_test(policy: &Policy, locations: &Locations, test: &Expectation) -> Result<Owned> {
    let explainer = Explainer::new(policy, test.client.as_deref())?;
    if let Some(line) = &test.command {
        let layout = layout_here(policy, locations)?;
        return Ok(explainer.command(&layout, layout.workspace(), line)?.0);
    }
    let (target, path) = parse_target(&test.target)?;
    if let Some(name) = &test.r#ref {
        return explainer.push(&target, path, name, test.change);
    }
    let method = test.method.as_deref();
    Ok(explainer.network(
        &target,
        method.unwrap_or("GET"),
        path.or(method.map(|_| "/")),
    ))
}

/// The layout of a sandbox in the current folder.
pub fn layout_here(policy: &Policy, locations: &Locations) -> Result<Layout> {
    let options = Options {
        workspace: locations.workspace()?,
        create_nothing: true,
        ..Options::default()
    };
    files::layout(policy, &options, locations)
}

/// The target, and its path if it was given as an HTTP URL.
pub fn parse_target(text: &str) -> Result<(Target, Option<&str>)> {
    let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
    let (default_port, is_http) = match scheme.to_ascii_lowercase().as_str() {
        "" => (Some(443), rest.contains('/')),
        "https" | "wss" => (Some(443), true),
        "http" | "ws" => (Some(80), true),
        "ssh" => (Some(22), false),
        "git" => (Some(9418), false),
        "postgres" | "postgresql" => (Some(5432), false),
        _ => (None, false),
    };
    let (authority, path) = rest.split_at(rest.find(['/', '\\', '?', '#']).unwrap_or(rest.len()));
    let host_and_port = authority.rsplit('@').next().unwrap_or(authority);
    let target = Target::parse(host_and_port, default_port)
        .with_context(|| format!("{host_and_port:?} is not a host and port"))?;
    Ok((target, is_http.then_some(path)))
}
