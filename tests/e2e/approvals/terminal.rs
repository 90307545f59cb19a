//! Questions on the terminal of `run`.

use std::time::Duration;

use super::{ASK_ABOUT_ALL, answer, question_where};
use crate::kit::{self, Window, World};

/// Longer than the silence that the prompt waits for.
const READING_TIME: Duration = Duration::from_millis(900);

fn window(world: &World) -> Window<'_> {
    world.write("~/.config/egressd/policy.yaml", ASK_ABOUT_ALL);
    let window = Window::open(world);
    window.enter("stty -g > before");
    window
}

const THEN_COMPARE: &str = "; stty -g | cmp - before; echo \"same: $?\"";

#[test]
fn the_person_answers_there_and_the_command_neither_reads_nor_forges_the_answer() {
    kit::sealed(|world| {
        let origin = world.http("example.com");
        let window = window(world);
        // The command asks the terminal for a report, and prints an answer of its own.
        let script = "curl -sS http://example.com & printf '\\e[c\\e[6ny\\n'; wait; echo; echo next; \
                      until [[ $line = *done ]]; do read line; echo \"read $line\" >> lines; done";
        window.start(script, THEN_COMPARE);
        window.shows("the agent wants to reach example.com:80");
        // The prompt ignores keys until there has been a silence, and echoes those that count.
        kit::wait_until("the prompt takes a key", || {
            window.tmux(&["send-keys", "BSpace", "y"]);
            kit::holds_within(READING_TIME, || window.screen().contains("skip: y"))
        });
        assert_eq!(origin.connections(), 0);
        window.enter("es");
        window.shows("hello from example.com");
        window.shows("next");
        window.enter("done");
        window.shows("same: 0");
        assert!(!world.read("lines").contains("yes"));
        assert!(
            world
                .audit_log()
                .iter()
                .any(|event| event.to_string().contains("on the terminal"))
        );
    });
}

#[test]
fn a_question_that_outlives_its_command_gives_the_terminal_back() {
    kit::sealed(|world| {
        let window = window(world);
        for streams in ["", "</dev/null >/dev/null 2>&1"] {
            window.start(
                "curl -sS http://example.com & until test -e go; do sleep 0.02; done",
                &format!("{streams}{THEN_COMPARE}"),
            );
            window.shows("Allow it?");
            world.write("go", "");
            window.shows("same: 0");
            window.enter("rm go; clear");
            kit::wait_until("a clear screen", || !window.screen().contains("same"));
        }
    });
}

#[test]
fn a_command_that_owns_the_terminal_keeps_it() {
    kit::sealed(|world| {
        let _origin = world.http("example.com");
        let window = window(world);
        window.start(
            "stty -icanon; curl -sS http://example.com & read -rn1 key; echo \" got $key\"; wait",
            THEN_COMPARE,
        );
        question_where(world, |_| true);
        window.press("y");
        window.shows("got y");
        assert!(!window.screen().contains("egressd:"));
        answer(world, "example.com:80", "allow").ok();
        window.shows("same: 0");
    });
}

#[test]
fn a_question_under_a_full_screen_command_rings_and_shows_in_the_title() {
    kit::sealed(|world| {
        let _origin = world.http("example.com");
        let window = window(world);
        let title = || window.tmux(&["display-message", "-p", "#{pane_title}"]);
        let before = title();
        // It stops in the middle of a sequence, and then sets a title of its own.
        window.start(
            "stty -icanon; printf '\\e[3'; curl -sS http://example.com & read -rsn1; \
             printf '\\e]2;mine\\a' ; echo titled; wait; read -rsn1; curl http://example.org & read -rsn1",
            THEN_COMPARE,
        );
        let id = question_where(world, |_| true)["id"].clone();
        let how = format!("egressd approve allow {}", id.as_str().unwrap());
        kit::wait_until("the title", || {
            title() == format!("{how} ? reach example.com:80")
        });
        let notification =
            format!("\x1b]9;{how} ? The agent waits to reach example.com:80\x07\x07");
        kit::wait_until("the bell", || {
            world.read("/tmp/tmux.log").contains(&notification)
        });
        window.press("k");
        window.shows("titled");
        kit::wait_until("the title again", || title().starts_with(&how));
        assert!(!window.screen().contains("approve"));

        world.sh(&how).ok();
        window.shows("hello from example.com");
        kit::wait_until("the earlier title", || title() == before);
        window.press("k");
        kit::wait_until("another question", || title().ends_with("example.org:80"));
        window.press("k");
        window.shows("same: 0");
        assert_eq!(title(), before);
    });
}
