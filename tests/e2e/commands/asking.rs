//! Commands that wait for a person.

use super::{events, script, under};
use crate::approvals::{answer, question_goes, question_where};
use crate::kit::{self, Signal, random_text};

#[test]
fn a_held_command_holds_up_no_other_and_gets_the_answer() {
    kit::sealed_as_both(|world| {
        let line = "touch a & until [ -e go ]; do sleep 0.05; done; echo went on; wait; \
                    touch b; echo status $?; touch c; env touch c";
        let run = under(world, "{ask: [touch]}", line).spawn();
        question_where(world, |question| question["target"] == "touch a");
        world.write("go", "");
        run.wait_for_stdout("went on");
        assert!(!world.path("a").exists());
        answer(world, "touch a", "allow").ok();
        // The shell goes on to /bin/touch, which must not be a second question.
        answer(world, "touch b", "deny").ok();
        answer(world, "touch c", "allow --for run").ok();
        run.wait()
            .exits(0)
            .says("status 126")
            .says("by rule ask:touch: a person refused");
        assert_eq!(
            ["a", "b", "c"].map(|name| world.path(name).exists()),
            [true, false, true]
        );
        let mut verdicts = events(world);
        verdicts.retain(|event| event["rule"] == "ask:touch");
        let verdicts: Vec<_> = verdicts.iter().map(|event| &event["verdict"]).collect();
        assert_eq!(verdicts, ["allow", "deny", "allow", "allow"]);
    });
}

#[test]
fn an_answer_for_always_is_for_that_program_alone() {
    kit::sealed(|world| {
        let policy = world.policy("commands: {ask: [touch]}\napprovals: {timeout: 30s}\n");
        let run = |line| world.sandboxed(["--policy", &policy], line);
        let first = run("touch a").spawn();
        answer(world, "touch a", "allow --for always").ok();
        first.wait().ok();
        run("/bin/touch a").ok();
        world
            .egressd([
                "policy", "explain", "--policy", &policy, "--exec", "touch a",
            ])
            .ok();

        script(world, "touch", "#!/bin/sh\n");
        let impostor = run("./touch a").spawn();
        answer(
            world,
            &format!("{} a", world.path("touch").display()),
            "deny",
        )
        .ok();
        impostor.wait().exits(126);
    });
}

#[test]
fn what_was_swapped_during_the_wait_is_refused() {
    kit::sealed(|world| {
        world.sh("ln -s /usr/bin/id id").ok();
        let run = under(world, "{ask: [id]}", "./id root").spawn();
        question_where(world, |question| question["target"] == "id root");
        world.sh("ln -sf /usr/bin/touch id").ok();
        answer(world, "id root", "allow").ok();
        run.wait().exits(126).says("changed while it waited");
        assert!(!world.path("root").exists());
    });
}

#[test]
fn a_held_command_is_not_interrupted_by_a_handled_signal() {
    kit::sealed(|world| {
        let program = "import os, signal; signal.signal(signal.SIGWINCH, lambda *_: 0); os.execv(\"/usr/bin/id\", [\"id\"])";
        let line = format!(
            "python3 -c '{program}' & until [ -e go ]; do sleep 0.05; done; kill -WINCH $!; \
             while grep -q '^State:.R' /proc/$!/status; do :; done; echo sent; wait $!"
        );
        let run = under(world, "{ask: [id]}", &line).spawn();
        question_where(world, |_| true);
        world.write("go", "");
        run.wait_for_stdout("sent");
        answer(world, "id", "allow").ok();
        run.wait().exits(0).says("uid=");
    });
}

#[test]
fn the_top_command_can_be_refused_late_or_ended_and_shows_no_secret() {
    kit::sealed(|world| {
        let top = |policy: &str, argument: &str| {
            let policy = world.policy(&format!("commands: {{default: ask}}\n{policy}"));
            world.egressd(["run", "--policy", &policy, "--", "echo", argument])
        };
        top("approvals: {via: []}", "a")
            .run()
            .exits(126)
            .says("no channel");
        let late = top("approvals: {timeout: 2s}", "a").run();
        late.exits(126)
            .says("by rule default: it needs approval, and nobody answered in time");

        let token = format!("{}_{}", "ghp", random_text(36));
        let ended = top("", &token).spawn();
        assert!(!question_where(world, |_| true).to_string().contains(&token));
        ended.signal(Signal::TERM);
        assert_eq!(ended.wait().exits(143).stdout, "");
    });
}

#[test]
fn the_question_of_a_killed_command_goes_and_no_other() {
    kit::sealed(|world| {
        let line = "touch a & touch b & read _; kill -KILL $!; wait";
        let run = under(world, "{ask: [touch]}", line).spawn();
        for target in ["touch a", "touch b"] {
            question_where(world, |question| question["target"] == target);
        }
        run.send("\n");
        question_goes(world, "touch b");
        answer(world, "touch a", "allow").ok();
        run.wait();
        assert_eq!(
            ["a", "b"].map(|name| world.path(name).exists()),
            [true, false]
        );
    });
}
