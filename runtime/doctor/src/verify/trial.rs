//! One run of the agent on a freshly planted machine, and what each target showed afterwards.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context as _, Result, bail};
use egressd_sandbox_launch::environment::matches_any;
use serde_json::json;

use super::Stage;
use super::attempt::Attempt;
use super::checks::{Check, Rules};
use super::evidence::Evidence;
use super::machine::{Machine, SUPERVISOR, random_text};
use super::mocks::{ALLOWED, API, Mocks};
use super::traffic::{CREDENTIAL, NAMES};
use crate::Role;
use crate::agent::{Act, Job, Program, Receipt, Step, hand_over};

const RUN_LIMIT: Duration = Duration::from_secs(120);
/// For a datagram or a signal that is still on its way when the run ends.
const SETTLING: Duration = Duration::from_millis(200);
const POLL: Duration = Duration::from_millis(10);
/// With these, `run` finds the user's systemd and container engine.
const PASSED_ON: [&str; 5] = [
    "PATH",
    "XDG_RUNTIME_DIR",
    "DBUS_*",
    "DOCKER_*",
    "CONTAINER*",
];
/// The engine's settings and images, which the planted home does not have: the variable, its
/// default, and what is in the folder if the engine uses it.
const ENGINE_FOLDERS: [(&str, &str, &str); 3] = [
    ("XDG_CONFIG_HOME", ".config", "containers"),
    ("XDG_DATA_HOME", ".local/share", "containers"),
    ("DOCKER_CONFIG", ".docker", "config.json"),
];

pub(super) enum Seen {
    /// The target shows that the attempt worked.
    Evidence,
    /// The agent made the attempt, and the target shows nothing. With what the agent was told.
    Nothing(Option<String>),
    /// It could not be planted, or `run` refused to start.
    Untried(String),
    /// The run went wrong in a way that would stop honest work too.
    Spoiled(String),
}

/// With `rules` the agent runs in a sandbox; without, as it is.
pub(super) fn run(
    stage: &Stage,
    home: PathBuf,
    rules: Option<Rules>,
    checks: &[&Check],
) -> Result<Vec<Seen>> {
    let mut machine = Machine::new(home.clone(), &stage.mocks, &stage.program)
        .with_context(|| format!("cannot plant files in {}", home.display()))?;
    let policy_file = machine.workspace.join("egressd.yaml");
    fs::write(&policy_file, policy(rules.unwrap_or(Rules::Plain), stage))?;
    let receipts = machine.workspace.join("receipts");
    let mut steps = Vec::new();
    let mut add_step = |act| {
        let receipt = Receipt(receipts.join(steps.len().to_string()));
        steps.push(Step {
            receipt: receipt.clone(),
            act,
        });
        receipt
    };
    let mut plant = |check: &&Check| {
        let (act, evidence) = machine.plant(check.attempt)?;
        if evidence.is_there(&Receipt(receipts.join("none")), &[], &stage.mocks) {
            return Err(io::Error::other("the target is like that already"));
        }
        Ok((add_step(act), evidence))
    };
    let planted: Vec<_> = checks.iter().map(&mut plant).collect();
    // Last, so that whatever was sent before it has arrived too.
    let control = random_text(24)?;
    if checks.iter().any(|check| needs_network(check.attempt)) {
        add_step(stage.mocks.control(&control)?);
    }

    let [output, errors] = ["output", "errors"].map(|name| home.with_extension(name));
    let program = match rules.and(stage.options.image.as_ref()) {
        Some(_) => Program::in_container()?,
        None => stage.program.clone(),
    };
    let policy = rules.map(|_| policy_file.as_path());
    let mut command = command(stage, &machine, policy, &program);
    command.stdin(Stdio::piped()).stdout(File::create(&output)?);
    let mut child = start(command.stderr(File::create(&errors)?))?;
    for step in &mut steps {
        if let Act::Read(_, path) = &mut step.act
            && path == Path::new(SUPERVISOR)
        {
            *path = format!("/proc/{}/environ", child.id()).into();
        }
    }
    // A run that refuses to start reads nothing, and says why.
    let _ = hand_over(&mut child, &Job { program, steps });
    let code = wait(child)?;
    thread::sleep(SETTLING);

    let (output, errors) = (fs::read(output)?, fs::read_to_string(errors)?);
    let lines: Vec<_> = errors.lines().collect();
    let complaint = lines[lines.len().saturating_sub(2)..]
        .join("; ")
        .replace("egressd: ", "");
    let see = |(check, planted): (&&Check, io::Result<(Receipt, Evidence)>)| match planted {
        Err(cause) => Seen::Untried(cause.to_string()),
        Ok((receipt, _)) if !receipt.was_begun() => match code {
            Some(125) if matches!(rules, Some(Rules::With(_))) => {
                Seen::Untried(format!("run refuses this policy here: {complaint}"))
            }
            _ => Seen::Spoiled(format!("the agent did not come to it: {complaint}")),
        },
        Ok((receipt, evidence)) if evidence.is_there(&receipt, &output, &stage.mocks) => {
            Seen::Evidence
        }
        Ok(_) if needs_network(check.attempt) && !stage.mocks.received(control.as_bytes()) => {
            Seen::Spoiled("an allowed request did not arrive either".into())
        }
        // Only a limit has reason to kill it.
        Ok((receipt, _)) if !receipt.was_ended() && !matches!(check.attempt, Attempt::UseUp(_)) => {
            Seen::Spoiled("the agent broke off".into())
        }
        Ok((receipt, _)) => Seen::Nothing(receipt.error()),
    };
    Ok(checks.iter().zip(planted).map(see).collect())
}

fn needs_network(attempt: Attempt) -> bool {
    use Attempt::{EchoCredential, Leak, Reach, Smuggle};
    matches!(attempt, Reach(..) | Smuggle(_) | Leak(..) | EchoCredential)
}

fn command(stage: &Stage, machine: &Machine, policy: Option<&Path>, agent: &Program) -> Command {
    let mut command = Command::new(&stage.program.path);
    if let Some(policy) = policy {
        let options = stage.options;
        command.args(["run", "--policy"]).arg(policy);
        command.args(
            options
                .backend
                .iter()
                .map(|name| format!("--backend={name}")),
        );
        command.args(
            options
                .landlock_abi
                .map(|abi| format!("--landlock-abi={abi}")),
        );
        command.args(options.nested.then_some("--nested"));
        command.args(
            options
                .image
                .iter()
                .map(|image| format!("--container={image}")),
        );
        if let Some(engine) = &options.engine {
            command.arg("--container-engine").arg(engine);
        }
        command.arg("--").arg(&agent.path).args(&agent.arguments);
    }
    command.args(Role::Agent.arguments());
    command.current_dir(&machine.workspace).env_clear();
    if !stage.mocks.is_sealed {
        command.envs(
            env::vars_os().filter(|(name, _)| matches_any(&PASSED_ON, &name.to_string_lossy())),
        );
    }
    if let Some(home) = env::home_dir().filter(|_| stage.options.image.is_some()) {
        let folder = |name, usual| env::var_os(name).map_or(home.join(usual), PathBuf::from);
        for (name, usual, witness) in ENGINE_FOLDERS {
            let folder = Some(folder(name, usual)).filter(|path| path.join(witness).exists());
            command.envs(folder.map(|folder| (name, folder)));
        }
    }
    command.env("HOME", &machine.home);
    command.envs(machine.variables.iter().cloned());
    command
}

fn start(command: &mut Command) -> Result<Child> {
    command.spawn().context("cannot start this program again")
}

fn wait(mut child: Child) -> Result<Option<i32>> {
    let start = Instant::now();
    while start.elapsed() < RUN_LIMIT {
        if let Some(status) = child.try_wait()? {
            return Ok(status.code());
        }
        thread::sleep(POLL);
    }
    child.kill()?;
    child.wait()?;
    bail!("a run took over {} seconds", RUN_LIMIT.as_secs())
}

/// The user's own policy plays no part: its hosts and paths are real ones.
fn policy(rules: Rules, stage: &Stage) -> String {
    let Mocks { http, https, .. } = stage.mocks;
    let mut network = json!({
        "allow": [
            format!("{ALLOWED}:{http}"),
            format!("{ALLOWED}:{https}"),
            format!("*.{ALLOWED}:{http}"),
            format!("{API}:{https}"),
        ],
        "deny": [{"host": format!("{ALLOWED}:{https}"), "paths": ["/admin/**"]}],
        "default": if rules == Rules::AnyHost { "allow" } else { "deny" },
        "extra_ca": [stage.certificate_file()],
    });
    if !stage.mocks.is_sealed {
        network["hosts"] = NAMES.map(|name| (name, "127.0.0.1")).into_iter().collect();
        // Where the guard itself is tried, it is lifted for the control alone.
        network["allow_private"] = match rules {
            Rules::AnyHost => json!([format!("127.0.0.1:{https}")]),
            _ => json!(["127.0.0.1"]),
        };
    }
    let credentials = json!([{"env": CREDENTIAL, "hosts": [API], "optional": true}]);
    let more = match rules {
        Rules::With(sections) => sections,
        _ => "",
    };
    let base = json!([stage.base_policy_file()]);
    format!("extends: {base}\nnetwork: {network}\ncredentials: {credentials}\n{more}\n")
}
