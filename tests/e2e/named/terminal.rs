//! `attach` and `exec` on a real terminal.

use super::Detached;
use crate::kit::{self, Window};

#[test]
fn a_detached_run_survives_its_terminal_and_is_redrawn_in_the_next() {
    kit::sealed(|world| {
        let _run = Detached(world);
        world.write("notes", "written before\n");
        let window = Window::open(world);
        window.enter("egressd run --name n --detach -- vi notes");
        window.shows("n is running");
        drop(window);

        let window = Window::open(world);
        window.enter("egressd attach n");
        window.shows("written before");
        window.enter("otyped while attached");
        window.press("Escape");
        window.shows("typed while attached");
        window.press("C-]");
        window.shows("detached from n");
        window.enter("clear; egressd attach n; echo status $?");
        window.shows("typed while attached");
        window.tmux(&["resize-window", "-x", "90", "-y", "30"]);
        kit::wait_until("vim has the new size", || {
            window.enter(":set columns?");
            window.screen().contains("columns=90")
        });
        window.enter(":w | cq");
        window.shows("status 1");
        window.shows("1 changed");
        assert_eq!(
            world.read("notes"),
            "written before\ntyped while attached\n\n"
        );
    });
}

#[test]
fn exec_gives_a_shell_with_job_control_beside_the_agent() {
    kit::sealed(|world| {
        let run = Detached::start(world, [], "exec sleep 7006");
        let window = Window::open(world);
        window.enter("egressd exec n -- env PS1='inner> ' bash --norc; echo status $?");
        window.shows("\ninner>");
        window.enter("pgrep -a sleep; stty size");
        window.shows("sleep 7006");
        window.shows("50 200");
        window.enter("sleep 7007");
        kit::wait_until("it sleeps", || {
            run.exec("pgrep -fx 'sleep 7007'").run().code == 0
        });
        window.press("C-c");
        window.tmux(&["resize-window", "-x", "90", "-y", "30"]);
        kit::wait_until("the shell has the new size", || {
            window.enter("stty size");
            window.screen().contains("30 90")
        });
        window.enter("exit 3");
        window.shows("status 3");
        window.enter("stty -a | grep -o ' icanon'");
        window.shows("\n icanon");
    });
}

#[test]
fn a_program_that_asks_where_the_cursor_is_gets_an_answer_with_nobody_attached() {
    kit::sealed(|world| {
        let script = r"stty raw -echo; printf 'ab\033[6n'; head -c 6 > answer; sleep 600";
        let _run = Detached::start(world, [], script);
        kit::wait_until("it has one", || {
            std::fs::read(world.path("answer")).is_ok_and(|it| it == b"\x1b[1;3R")
        });
    });
}
