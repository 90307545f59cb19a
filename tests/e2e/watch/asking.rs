//! `ask` holds one operation, and nothing else.

use super::{DENIED, under, with_fuse};
use crate::approvals::{answer, question_goes, question_where};
use crate::kit;

const ASK: &str = "watch: {ask: '**/*.txt'}";

#[test]
fn a_waiting_operation_blocks_nothing_in_its_folder() {
    kit::sealed(with_fuse(|world| {
        world.sh("mkdir sub && touch a.txt b.txt c.txt d.txt").ok();
        let script = "rm a.txt & mv b.txt sub/ & mkdir e.txt & touch f.txt & ln -s x g.txt & cat c.txt & echo x > d.txt & \
            read _; touch free && mv free sub/free && ls > /dev/null && mkdir other && echo unhindered; wait";
        let run = under(world, ASK, script).spawn();
        let targets = [
            "delete a.txt",
            "rename b.txt to sub/b.txt",
            "create e.txt",
            "create f.txt",
            "create g.txt",
            "read c.txt",
            "write d.txt",
        ];
        for target in targets {
            question_where(world, |question| question["target"] == target);
        }
        run.send("\n");
        run.wait_for_stdout("unhindered");
        assert_eq!(world.sh("echo *.txt").ok(), "a.txt b.txt c.txt d.txt");
        for target in targets {
            answer(world, target, "allow").ok();
        }
        let output = run.wait();
        assert!(!output.stderr.contains("cannot"), "{output:?}");
        assert_eq!(
            world.sh("echo *.txt sub/*.txt; cat d.txt").ok(),
            "c.txt d.txt e.txt f.txt g.txt sub/b.txt\nx"
        );
    }));
}

#[test]
fn an_answer_holds_once_or_for_the_run_and_a_refusal_is_counted() {
    kit::sealed_as_both(with_fuse(|world| {
        world.write("a.txt", "text\n");
        let run = under(
            world,
            ASK,
            "cat a.txt; echo once; cat a.txt; cat a.txt; rm a.txt",
        )
        .spawn();
        answer(world, "read a.txt", "allow").ok();
        run.wait_for_stdout("once");
        answer(world, "read a.txt", "allow --for run").ok();
        answer(world, "delete a.txt", "deny").ok();
        let output = run.wait();
        output.fails_with(DENIED).says("refused `delete a.txt`");
        assert_eq!(output.stdout, "text\nonce\ntext\ntext\n");
        assert!(world.path("a.txt").exists());
    }));
}

#[test]
fn a_waiting_process_can_be_ended_and_silence_denies() {
    kit::sealed(with_fuse(|world| {
        world.write("a.txt", "text\n");
        let run = under(
            world,
            ASK,
            "cat a.txt & rm a.txt & read _; kill $!; wait $!; echo $?",
        )
        .spawn();
        for target in ["read a.txt", "delete a.txt"] {
            question_where(world, |question| question["target"] == target);
        }
        run.send("\n");
        assert_eq!(run.wait().ok(), "143");

        let policy = world.policy(&format!(
            "filesystem: {{{ASK}}}\napprovals: {{timeout: 1s}}"
        ));
        world
            .sandboxed(["--policy", &policy], "rm a.txt")
            .run()
            .fails_with(DENIED);
        assert!(world.path("a.txt").exists());
    }));
}

#[test]
fn an_approval_is_for_the_file_that_was_asked_about() {
    kit::sealed(with_fuse(|world| {
        world.write("plain/a.txt", "text\n");
        let keys = "watch: {ask: {paths: '**/*.txt', operations: read}}";
        let run = under(
            world,
            keys,
            "cat plain/a.txt & read _; mv plain moved && echo moved; wait $!",
        )
        .spawn();
        question_where(world, |question| question["target"] == "read plain/a.txt");
        run.send("\n");
        run.wait_for_stdout("moved");
        answer(world, "read plain/a.txt", "allow").ok();
        assert_eq!(run.wait().fails_with(DENIED).stdout, "moved\n");
    }));
}

#[test]
fn a_program_that_waits_to_be_read_holds_up_no_other() {
    kit::sealed(with_fuse(|world| {
        world.sh("cp /usr/bin/echo tool.txt").ok();
        let run = under(
            world,
            ASK,
            "./tool.txt ran & read _; /usr/bin/echo other; wait",
        )
        .spawn();
        question_where(world, |question| question["target"] == "read tool.txt");
        run.send("\n");
        run.wait_for_stdout("other");
        answer(world, "read tool.txt", "allow").ok();
        assert_eq!(run.wait().ok(), "other\nran");
    }));
}

#[test]
fn the_question_of_a_killed_process_goes_and_no_other() {
    kit::sealed(with_fuse(|world| {
        world.write("a.txt", "text\n");
        let script = "cat a.txt & rm a.txt & read _; kill -KILL $!; wait";
        let run = under(world, ASK, script).spawn();
        for target in ["read a.txt", "delete a.txt"] {
            question_where(world, |question| question["target"] == target);
        }
        run.send("\n");
        question_goes(world, "delete a.txt");
        answer(world, "read a.txt", "allow").ok();
        assert_eq!(run.wait().ok(), "text");
    }));
}
