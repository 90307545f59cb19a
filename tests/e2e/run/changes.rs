//! File rules hold through links and braces.

use super::under;
use crate::kit;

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
