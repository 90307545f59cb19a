//! The `private-home` preset.

use crate::kit::{self, Host};

#[test]
fn other_projects_and_documents_are_hidden_while_tools_and_dotfiles_work() {
    kit::sealed(|world| {
        for file in [
            "~/Documents/tax",
            "~/notes.txt",
            "~/code/other/main.c",
            "~/dotfiles/private",
            "~/shared/list",
        ] {
            world.write(file, "private\n");
        }
        let workspace = world.mkdir("~/code/this");
        world.write("~/dotfiles/gitconfig", "[user]\nname = Dot\n");
        for tool in ["sdk", "linked"] {
            world.write(format!("~/{tool}/lib/data"), format!("{tool}\n"));
            world.write_with_mode(
                format!("~/{tool}/bin/{tool}"),
                format!("#!/bin/sh\ncat ~/{tool}/lib/data"),
                0o755,
            );
        }
        world.sh("mkdir -p ~/.local/bin; ln -s ~/linked/bin/linked ~/.local/bin; ln -s dotfiles/gitconfig ~/.gitconfig").ok();
        let path = format!(
            "{}:/srv/home/sdk/bin:/srv/home/.local/bin",
            world.sh("echo $PATH").ok()
        );
        let script = "touch made; sdk; linked; git config user.name
            cat ~/Documents/tax ~/notes.txt ../other/main.c ~/dotfiles/private ~/shared/list 2>/dev/null | wc -l";
        for (flags, seen) in [
            (&[][..], 5),
            (&["--use", "private-home"], 0),
            (&["--use", "private-home", "--expose", "~/shared"], 1),
        ] {
            let flags = || flags.iter().copied();
            for command in [
                world.sandboxed(flags(), script),
                world.sandboxed_on(Host::Docker, flags(), script),
            ] {
                assert_eq!(
                    command.cwd(&workspace).env("PATH", &path).ok(),
                    format!("sdk\nlinked\nDot\n{seen}")
                );
            }
        }
        assert!(workspace.join("made").exists());
    });
}
