//! `ask` rules, and the ways in which a person answers them.

mod abandoned;
mod announcing;
mod keeping;
mod network;
mod terminal;

use serde_json::Value;

use crate::kit::{self, Output, World};

const ASK_ABOUT_ALL: &str = "network: {default: ask}\n";

/// Waits until `wanted` holds for a waiting question, and gives that.
#[track_caller]
pub(crate) fn question_where(world: &World, wanted: impl Fn(&Value) -> bool) -> Value {
    let mut found = None;
    kit::wait_until("a question", || {
        let waiting = world.egressd(["approve", "list", "--json"]).run();
        found = waiting.json_lines().into_iter().find(&wanted);
        found.is_some()
    });
    found.unwrap()
}

/// Answers the question about `target`, once it is asked. `words` are like `allow --for run`.
#[track_caller]
pub(crate) fn answer(world: &World, target: &str, words: &str) -> Output {
    let question = question_where(world, |question| question["target"] == target);
    let command = world.egressd(["approve"]).args(words.split(' '));
    command.arg(question["id"].as_str().unwrap()).run()
}

/// Waits until no question about `target` is left.
#[track_caller]
pub(crate) fn question_goes(world: &World, target: &str) {
    kit::wait_until("the question has gone", || {
        let waiting = world.egressd(["approve", "list", "--json"]).run();
        (waiting.json_lines().iter()).all(|question| question["target"] != target)
    });
}
