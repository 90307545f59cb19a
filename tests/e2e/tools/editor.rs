//! A full-screen editor, with tmux as the terminal outside the sandbox and inside it.

use crate::kit::{self, World};

/// The one window of a tmux server that the test started.
struct Terminal<'a>(&'a World);

impl<'a> Terminal<'a> {
    fn start(world: &'a World, command: &str) -> Self {
        let terminal = Self(world);
        // The shell stays, so that the last screen can be read.
        let script = format!("unset TMUX; {command}; echo \"ended with $?\"; cat");
        terminal.tmux(&["new-session", "-d", "-x", "80", "-y", "24", &script]);
        terminal
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        self.0.cmd("tmux").args(arguments).ok()
    }

    fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    #[track_caller]
    fn wait_for(&self, wanted: impl Fn(&str) -> bool) {
        let mut shown = String::new();
        kit::wait_until("the screen is as expected", || {
            let screen = self.tmux(&["capture-pane", "-p"]);
            if screen != shown {
                println!("{screen}\n{}", "=".repeat(80));
                shown = screen;
            }
            wanted(&shown)
        });
    }
}

/// How many rows the editor marks as past the end of the file.
fn empty_rows(screen: &str) -> usize {
    screen.lines().filter(|row| row.starts_with('~')).count()
}

#[test]
fn an_editor_draws_resizes_and_saves_in_the_users_terminal() {
    kit::sealed_as_both(|world| {
        world.write("notes.txt", "first\n");
        let terminal = Terminal::start(world, "egressd run -- vi -n -u NONE notes.txt");
        terminal.wait_for(|screen| screen.starts_with("first") && empty_rows(screen) == 22);
        terminal.tmux(&["resize-window", "-x", "100", "-y", "40"]);
        terminal.wait_for(|screen| empty_rows(screen) == 38);
        // Keys arrive one by one, with no newline to release them.
        terminal.press(&["o", "second"]);
        terminal.wait_for(|screen| screen.starts_with("first\nsecond"));
        terminal.press(&["Escape", ":wq", "Enter"]);
        terminal.wait_for(|screen| screen.contains("ended with 0"));
        assert_eq!(world.read("notes.txt"), "first\nsecond\n");
    });
}

#[test]
fn tmux_itself_runs_an_editor_inside_the_sandbox() {
    kit::sealed(|world| {
        let terminal = Terminal::start(
            world,
            "egressd run -- tmux new-session 'vi -n -u NONE notes.txt'",
        );
        terminal.wait_for(|screen| empty_rows(screen) == 21);
        terminal.press(&["i", "nested"]);
        terminal.wait_for(|screen| screen.starts_with("nested"));
        terminal.press(&["Escape", ":wq", "Enter"]);
        terminal.wait_for(|screen| screen.contains("ended with 0"));
        assert_eq!(world.read("notes.txt"), "nested\n");
    });
}
