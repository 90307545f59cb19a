//! File rules hold through links, braces, and what the host changes during a run.

use super::under;
use crate::kit;

#[test]
fn what_takes_the_place_of_a_deleted_read_only_file_is_set_aside() {
    kit::sealed(|world| {
        world.write("~/.netrc", "old");
        let file = ".vscode/tasks.json";
        let anew = "mv .vscode ~/old && mkdir .vscode";
        for (change, script, is_kept) in [
            (
                format!("rm {file}"),
                format!("echo planted > {file}"),
                false,
            ),
            (anew.to_owned(), format!("echo planted > {file}"), false),
            (format!("rm {file}"), format!("echo own > {file}"), true),
            (
                format!("echo edited > x && mv x {file}"),
                "true".to_owned(),
                true,
            ),
        ] {
            world
                .sh("rm -rf .vscode ~/old && mkdir .vscode && echo own > .vscode/tasks.json")
                .ok();
            let wait_for_masks = "for n in 1 2; do read _; \
                while test -s ~/.netrc; do sleep 0.02; done; echo masked $n; done";
            let run = world
                .sandboxed([], &format!("echo ready; {wait_for_masks}; {script}"))
                .spawn();
            run.wait_for_stdout("ready");
            world.sh(&change).ok();
            // The launcher checks its mounts in turn. Between masking one file and masking it
            // again it has checked all the others, and so has seen the change.
            for masked in ["masked 1", "masked 2"] {
                world.sh("echo new > ~/next && mv ~/next ~/.netrc").ok();
                run.send("\n");
                run.wait_for_stdout(masked);
            }
            let output = run.wait();
            assert_eq!(
                output.exits(0).stderr.contains("set aside"),
                !is_kept,
                "{change}: {output:?}"
            );
            assert_eq!(world.path(file).exists(), is_kept, "{change}");
        }
    });
}

#[test]
fn the_targets_of_links_in_a_hidden_folder_are_hidden() {
    kit::sealed_as_both(|world| {
        for name in ["id", "aws/sso/token", "secret"] {
            world.write(format!("~/dotfiles/{name}"), "planted\n");
        }
        world.write("~/dotfiles/hosts", "known\n");
        world.write("~/dotfiles/vimrc", "plain\n");
        let links = "mkdir -p ~/.ssh ~/.aws/a ~/.docker private && ln -s ../dotfiles/id ~/.ssh/id \
            && ln -s ~/dotfiles/hosts ~/.ssh/known_hosts && ln -s ~/dotfiles/aws ~/.aws/a/b && ln -s ~/dotfiles/secret private/ \
            && ln -s /usr/bin/cat ~ ~/project /dev/null ~/.docker/";
        world.sh(links).ok();
        let script = "grep -r planted ~/dotfiles | wc -l; cat ~/.ssh/known_hosts ~/dotfiles/vimrc; touch made";
        assert_eq!(world.sh(script).ok(), "3\nknown\nplain");
        assert_eq!(
            under(world, "filesystem: {hide: private}", script).ok(),
            "0\nknown\nplain"
        );
        let policy = "filesystem: {expose: ~/dotfiles/id}";
        assert_eq!(under(world, policy, "cat ~/dotfiles/id").ok(), "planted");
    });
}

#[test]
fn braces_may_span_folders() {
    kit::sealed(|world| {
        for name in ["a/b/x.key", "c/x.key", "d/x.key", "~/outside"] {
            world.write(name, format!("{name}\n"));
        }
        let policy = "filesystem: {hide: ['{a/b,c}/*.key', '{~/outside,none}']}";
        assert_eq!(
            under(world, policy, "cat a/b/* c/* d/* ~/outside").ok(),
            "d/x.key"
        );
    });
}
