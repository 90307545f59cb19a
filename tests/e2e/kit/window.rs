//! A real terminal, played by tmux.

use super::{Cmd, World};

/// An interactive bash in a tmux window, which ends with this value.
pub(crate) struct Window<'w>(&'w World);

impl<'w> Window<'w> {
    pub(crate) fn open(world: &'w World) -> Self {
        Self::open_with(world, |tmux| tmux)
    }

    /// `prepare` can give the shell more variables.
    pub(crate) fn open_with(world: &'w World, prepare: impl FnOnce(Cmd) -> Cmd) -> Self {
        let window = Self(world);
        let tmux = prepare(world.cmd("tmux").args(["-S", "/tmp/tmux"]));
        tmux.args([
            "new-session",
            "-d",
            "-x",
            "200",
            "-y",
            "50",
            "PS1='ready> ' bash --norc",
        ])
        .ok();
        window.tmux(&["pipe-pane", "cat >> /tmp/tmux.log"]);
        window.shows("ready>");
        window
    }

    pub(crate) fn tmux(&self, arguments: &[&str]) -> String {
        self.0
            .cmd("tmux")
            .args(["-S", "/tmp/tmux"])
            .args(arguments)
            .ok()
    }

    pub(crate) fn enter(&self, line: &str) {
        self.tmux(&["send-keys", "-l", line]);
        self.press("Enter");
    }

    pub(crate) fn press(&self, key: &str) {
        self.tmux(&["send-keys", key]);
    }

    /// Runs `script` in a sandbox, with `rest` after it on the command line.
    pub(crate) fn start(&self, script: &str, rest: &str) {
        self.0.write("script", script);
        self.enter(&format!("clear; egressd run -- bash script {rest}"));
    }

    pub(crate) fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }

    #[track_caller]
    pub(crate) fn shows(&self, text: &str) {
        assert!(
            super::holds_within(super::PATIENCE, || self.screen().contains(text)),
            "no {text:?} in:\n{}",
            self.screen()
        );
    }
}

impl Drop for Window<'_> {
    fn drop(&mut self) {
        // Printed so that the kit finds a panic in it, also one that has left the screen.
        // The socket goes at once, so that the next window does not meet a server that is ending.
        self.0
            .sh("tmux -S /tmp/tmux kill-server; rm -f /tmp/tmux; cat /tmp/tmux.log")
            .run();
    }
}
