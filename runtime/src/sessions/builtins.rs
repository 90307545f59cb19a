//! The commands that change the session itself, as a shell's own would. They start no process.

use egressd_policy::Policy;

use super::session::{Session, Variables, check_variables, is_variable_name};
use super::store::Store;

pub(super) enum Failure {
    Usage(String),
    Denied(String),
}

pub(super) fn is_builtin(program: &str) -> bool {
    matches!(program, "cd" | "pwd" | "export" | "unset")
}

/// Gives what it prints.
pub(super) fn run(
    (session, store): (&Session, &Store),
    policy: &Policy,
    program: &str,
    arguments: &[String],
) -> Result<String, Failure> {
    let workspace = &session.workspace;
    let (mut folder, mut changes) = (None, Variables::new());
    let is_assignment = |word: &String| {
        word.split_once('=')
            .is_some_and(|(name, _)| is_variable_name(name))
    };
    match (program, arguments) {
        ("pwd", []) => return Ok(workspace.show(&session.folder()) + "\n"),
        ("cd", []) => folder = Some(workspace.path.clone()),
        ("cd", [path]) => {
            folder = Some(
                workspace
                    .folder(&session.folder(), path)
                    .map_err(Failure::Usage)?,
            )
        }
        ("export", [_, ..]) if arguments.iter().all(is_assignment) => {
            let pairs = arguments.iter().filter_map(|word| word.split_once('='));
            changes.extend(pairs.map(|(name, value)| (name.into(), Some(value.into()))));
        }
        ("unset", [_, ..]) if arguments.iter().all(|name| is_variable_name(name)) => {
            changes.extend(arguments.iter().map(|name| (name.clone(), None)));
        }
        _ => {
            let usage = "write `cd [DIR]`, `pwd`, `export NAME=VALUE...` or `unset NAME...`";
            return Err(Failure::Usage(usage.into()));
        }
    }
    check_variables(policy, &changes).map_err(Failure::Denied)?;
    session
        .change(folder, changes, store)
        .map_err(Failure::Usage)?;
    Ok(String::new())
}
