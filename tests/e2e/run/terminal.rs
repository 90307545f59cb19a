//! A sandbox on a real terminal, played by tmux.

use super::{python, token};
use crate::kit::{self, Window};

#[test]
fn the_command_has_a_terminal_with_its_size_and_its_secrets_masked() {
    kit::sealed_as_both(|world| {
        let (window, secret) = (Window::open(world), token());
        world.write("key", &secret);
        window.enter("stty -g > before");
        let script = "trap 'stty size' WINCH; echo \"$(tty) $(stty size)\"; cat key; echo\n\
            until read -rsn1 -t 0.1 key; do :; done; echo \"got $key\"";
        window.start(script, "; stty -g | cmp - before; echo \"same: $?\"");
        window.shows("/dev/pts/0 50 200");
        window.shows("[REDACTED:");
        window.tmux(&["resize-window", "-x", "180", "-y", "40"]);
        window.shows("40 180");
        window.press("k");
        window.shows("got k");
        window.shows("same: 0");
        assert!(!window.screen().contains(&secret));
    });
}

#[test]
fn ctrl_z_suspends_and_ctrl_c_interrupts() {
    kit::sealed(|world| {
        let window = Window::open(world);
        for rest in ["", "| cat"] {
            window.start(
                "echo started; read -r line; echo \"read $line\"; sleep 50",
                rest,
            );
            window.shows("started");
            window.press("C-z");
            window.shows("Stopped");
            window.enter("clear; echo \"shell has $((6 * 7))\"; fg; echo \"status $?\"");
            window.shows("shell has 42");
            window.shows("egressd run");
            window.enter("again");
            window.shows("read again");
            window.press("C-c");
            kit::wait_until("the prompt is back", || {
                window.screen().trim_end().ends_with("ready>")
            });
            assert!(
                !rest.is_empty() || window.screen().contains("status 130"),
                "{}",
                window.screen()
            );
        }
    });
}

#[test]
fn in_a_pipeline_prompts_and_passwords_work() {
    kit::sealed(|world| {
        let window = Window::open(world);
        let script = "read -rp 'name: ' name; read -rsp 'word: ' word; echo >&2; echo go on >&2; echo \"$name $word $(cat)\"";
        window.start(script, "> answers; echo \"status $?\"");
        window.shows("name:");
        window.enter("visible");
        window.shows("word:");
        let echo_is = |wanted: &str| {
            let settings = format!(
                "stty -a < {}",
                window.tmux(&["display", "-p", "#{pane_tty}"])
            );
            kit::wait_until(wanted, || {
                world
                    .sh(&settings)
                    .ok()
                    .split_whitespace()
                    .any(|word| word == wanted)
            });
        };
        echo_is("-echo");
        window.enter("unseen");
        window.shows("go on");
        echo_is("echo");
        window.enter("rest");
        window.press("C-d");
        window.shows("status 0");
        assert_eq!(world.read("answers"), "visible unseen rest\n");
        let screen = window.screen();
        assert_eq!(
            (screen.matches("visible").count(), screen.contains("unseen")),
            (1, false),
            "{screen}"
        );
    });
}

#[test]
fn a_background_run_leaves_the_terminal_to_the_shell() {
    kit::sealed(|world| {
        let window = Window::open(world);
        window.start("echo started; until test -e go; do sleep 0.02; done", "&");
        window.shows("started");
        window.enter("touch go; wait $!; echo \"status $?\"");
        window.shows("status 0");
    });
}

#[test]
fn the_command_cannot_type_into_the_terminal() {
    kit::sealed(|world| {
        let window = Window::open(world);
        let typist = python(
            "import fcntl, termios\nfor c in b\"touch typed\\n\": fcntl.ioctl(0, termios.TIOCSTI, bytes([c]))",
        );
        window.start(&typist, "; echo \"status $?\"");
        window.shows("PermissionError");
        window.shows("status 1");
        assert!(!world.path("typed").exists());

        // Newer kernels can turn the request off for everyone; then it fails in another way.
        window.enter("clear; bash script; echo \"outside $?\" | tr a-z A-Z");
        window.shows("OUTSIDE");
        kit::wait_until("it has typed", || {
            world.path("typed").exists() || window.screen().contains("Input/output error")
        });
    });
}
