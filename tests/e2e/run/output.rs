//! The command's output, and the secrets in it.

use super::{token, under};
use crate::kit;

#[test]
fn each_mode_does_what_it_says() {
    kit::sealed_as_both(|world| {
        let secret = token();
        world.write("key", format!("before {secret} after\n"));
        let run = |mode, script| world.sandboxed(["--output", mode], script).run();

        let masked = world.sandboxed([], "cat key; cat key >&2").run();
        assert!(
            masked.ok().starts_with("before [REDACTED:github")
                && masked.stdout.ends_with("] after\n")
        );
        assert!(masked.stderr.starts_with(&masked.stdout));
        masked
            .says("on stdout, so the redirected output is changed; to keep it exact: --output off");

        let (off, reported) = (run("off", "cat key"), run("report", "cat key"));
        assert_eq!([&off.stdout, &reported.stdout], [&world.read("key"); 2]);
        assert_eq!(off.stderr, "");
        reported.says("left 1 secret");
        assert_eq!(
            under(world, "dlp: {output: off}", "cat key").run().stdout,
            off.stdout
        );

        let blocked = run("block", "cat key; sleep 30; touch went-on");
        assert_eq!(
            blocked.exits(126).says("ended the command").stdout,
            "before "
        );
        assert!(!world.path("went-on").exists());
        assert_eq!(
            run("block", "printf %s $(cut -d' ' -f2 key)")
                .exits(126)
                .stdout,
            ""
        );
        assert_eq!(run("block", "echo fine").ok(), "fine");
    });
}

#[test]
fn a_prompt_shows_at_once_and_a_token_in_two_writes_is_still_masked() {
    kit::sealed(|world| {
        let secret = token();
        let (start, rest) = secret.split_at(6);
        world.write("rest", rest);
        let command = world
            .sandboxed([], &format!("printf 'key: {start}'; read line; cat rest"))
            .spawn();
        command.wait_for_stdout(&format!("key: {start}"));
        command.send("\n");
        let shown = command.wait().ok();
        assert!(
            shown.contains("[REDACTED:") && !shown.contains(&rest[..8]),
            "{shown}"
        );
    });
}

#[test]
fn streams_stay_apart_in_order_and_exact() {
    kit::sealed(|world| {
        let apart = world.sandboxed([], "echo out; echo error >&2").run();
        assert_eq!((&*apart.stdout, &*apart.stderr), ("out\n", "error\n"));
        let merged = world.sh(
            "egressd run -- sh -c 'for i in 1 2 3; do echo o$i; echo e$i >&2; done' 2>&1 | xargs",
        );
        assert_eq!(merged.ok(), "o1 e1 o2 e2 o3 e3");

        let mut random = fastrand::Rng::with_seed(7);
        let bytes: Vec<u8> = std::iter::repeat_with(|| random.u8(..))
            .take(1 << 20)
            .collect();
        assert!(
            world
                .egressd(["run", "cat"])
                .stdin(bytes.clone())
                .run()
                .stdout_bytes
                == bytes
        );
    });
}

#[test]
fn a_reader_that_leaves_ends_the_command_and_a_full_disk_is_an_error() {
    kit::sealed(|world| {
        let early = world
            .sh("{ egressd run -- yes; echo $? >&2; } | head -1")
            .run();
        assert_eq!((&*early.stdout, &*early.stderr), ("y\n", "141\n"));
        world
            .sh("egressd run -- echo x > /dev/full")
            .run()
            .exits(125)
            .says("No space left");
    });
}

#[test]
fn a_pause_within_a_secret_does_not_let_it_into_a_pipe() {
    kit::sealed(|world| {
        let password = kit::random_text(24);
        world.write("start", format!("postgres://app:{password}"));
        let shown = world
            .sandboxed([], "cat start; sleep 0.5; echo @db/main")
            .ok();
        assert_eq!(shown, "postgres://app:[REDACTED:postgres-url]@db/main");
    });
}

#[test]
fn an_address_in_a_dotenv_file_is_no_secret() {
    kit::sealed(|world| {
        world.write(".env", "AUTH_URL=http://localhost:3000\n");
        assert_eq!(
            world.sandboxed([], "echo http://localhost:3000").ok(),
            "http://localhost:3000"
        );
    });
}

#[test]
fn binary_output_keeps_its_length_and_a_mask_in_it_gives_123() {
    kit::sealed(|world| {
        world.write("d/a.txt", "no secret\n".repeat(20_000));
        world.write("d/z.txt", "the last entry\n");
        let tar = "tar -c --sort=name d";
        world
            .sh(&format!(
                "egressd run -- {tar} > o.tar && {tar} | cmp - o.tar"
            ))
            .ok();

        let secret = token();
        world.write("d/b.bin", format!("\0\x01{secret}\0\x02"));
        world.write("d/c.txt", format!("key {secret}\n"));
        let whole = world.sh(tar).run().stdout;
        let expected = whole.replace(&secret, &"*".repeat(secret.len()));
        assert_ne!(whole, expected);
        let run = world.sandboxed([], tar).run();
        assert!(run.stdout == expected);
        run.exits(123).says("binary output").says("--output off");
        world.write("o.tar", &run.stdout);
        assert_eq!(world.sh("tar -xOf o.tar d/z.txt").ok(), "the last entry");
        let filtered = world.sh(&format!("{tar} | egressd redact")).run();
        assert!(filtered.exits(0).stdout == expected);

        let failed = world.sandboxed([], "cat d/b.bin; exit 7").run();
        failed.exits(7);
        // The label is already out when the stream turns out to be binary.
        let late = world
            .sandboxed([], r"cat d/c.txt; read go; printf '\0'")
            .spawn();
        late.wait_for_stdout("[REDACTED:");
        late.send("\n");
        late.wait().exits(123);
    });
}

#[test]
fn a_pause_before_the_at_sign_does_not_show_a_password_on_a_terminal() {
    kit::sealed(|world| {
        let password = format!("{}7q", kit::random_text(8));
        world.write("start", format!("postgres://app:{password}"));
        let script = "cat start; sleep 0.5; echo @db/main";
        let masked = "postgres://app:[REDACTED:postgres-url]@db/main";
        assert_eq!(world.sandboxed([], script).ok(), masked);

        let window = kit::Window::open(world);
        window.start(
            &format!("{script}; printf 'at http://db:5432...'; read"),
            "",
        );
        window.shows("at http://db:5432...");
        assert!(window.screen().contains(masked), "{}", window.screen());
        // What a person types is echoed key by key.
        let mut typed = String::from("docker://alpine:");
        window.tmux(&["send-keys", "-l", &typed]);
        for key in ["e", "d", "g", "e"] {
            window.press(key);
            typed += key;
            window.shows(&typed);
        }
    });
}
