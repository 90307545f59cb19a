//! `egressd redact` and `egressd scan`, and the policy's `dlp` section as they use it.

use egressd_dlp::samples::{Encoding, Generator};

use crate::kit;

fn token(rule: &str) -> String {
    Generator::new(7).sample(rule).unwrap().secret
}

#[test]
fn redact_masks_every_format_and_changes_nothing_else() {
    kit::sealed(|world| {
        let samples = Generator::new(1).all();
        let input: String = samples
            .iter()
            .map(|sample| format!("a {} z\n", sample.text))
            .collect();
        let masked = samples.iter().fold(input.clone(), |text, sample| {
            text.replace(&sample.secret, &format!("[REDACTED:{}]", sample.rule))
        });
        assert_eq!(
            world.egressd(["redact"]).stdin(input).ok(),
            masked.trim_end()
        );
        world
            .sh("head -c 200000 /bin/sh >in; egressd redact <in | cmp - in")
            .ok();
    });
}

#[test]
fn redact_shows_a_prompt_at_once_and_masks_a_token_that_comes_in_halves() {
    kit::sealed(|world| {
        let secret = token("github-pat-classic");
        let filter = world.egressd(["redact", "--same-length"]).spawn();
        filter.send(format!("Token: {}", &secret[..25]));
        filter.wait_for_stdout("Token: ");
        filter.send(format!("{}\n", &secret[25..]));
        filter.wait_for_stdout(&format!("Token: {}\n", "*".repeat(secret.len())));
    });
}

#[test]
fn scan_names_file_line_and_rule_in_order_and_never_the_secret() {
    kit::sealed(|world| {
        let secret = token("npm-token");
        world.write("tree/clean.txt", "nothing\n");
        world
            .egressd(["scan", "tree"])
            .run()
            .exits(0)
            .says("0 findings in 1 file");
        world.write("tree/.env", format!("A=1\nB={secret}\n"));
        world.write(
            "tree/sub/b\x1b[2J.txt",
            Encoding::Base64.apply(secret.as_bytes()),
        );
        world.sh("ln -s .. tree/sub/loop; mkfifo tree/pipe").ok();

        let printed = world.sh("egressd scan tree; test $? = 1").ok();
        let lines: Vec<_> = printed
            .lines()
            .map(|line| line.rsplit_once(' ').unwrap().0)
            .collect();
        assert_eq!(
            lines,
            [
                "tree/.env:2:3: npm-token",
                "tree/sub/b\\u{1b}[2J.txt:1:1: npm-token (base64)"
            ]
        );
        assert!(
            !world
                .sh("egressd scan --json tree 2>&1; true")
                .ok()
                .contains(&secret[4..])
        );

        let found = world
            .sh("egressd scan --json; test $? = 1")
            .stdin(format!("\n\n{secret}"))
            .run()
            .json_lines();
        assert_eq!(
            (&found[0]["path"], &found[0]["line"], &found[0]["length"]),
            (&"-".into(), &3.into(), &40.into())
        );
        // With nothing on standard input, as in CI, it scans the current folder.
        world
            .sh("egressd scan </dev/null")
            .run()
            .exits(1)
            .says("2 findings");
    });
}

#[test]
fn scan_does_not_call_an_unreadable_file_clean() {
    kit::sealed(|world| {
        world.write("tree/locked", "text");
        world.egressd(["scan", "tree"]).run().exits(0);
        world.sh("chmod 0 tree/locked").ok();
        world
            .egressd(["scan", "tree"])
            .run()
            .exits(2)
            .says("cannot read tree/locked");
        world
            .egressd(["scan", "missing"])
            .run()
            .exits(2)
            .says("cannot read missing");
    });
}

#[test]
fn scan_draws_progress_on_a_terminal_only() {
    kit::sealed(|world| {
        let scan = "head -c 200000 /dev/zero | egressd scan";
        assert!(
            world
                .sh(&format!("TERM=xterm script -qec '{scan}' /dev/null"))
                .ok()
                .contains("] 0/1 files")
        );
        assert!(!world.sh(&format!("{scan} 2>&1")).ok().contains("0/1"));
    });
}

#[test]
fn the_command_that_scan_prints_exempts_that_key_alone() {
    kit::sealed(|world| {
        world.write("a.txt", token("stripe-key"));
        world.write("b.txt", token("npm-token"));
        let printed = world.sh("egressd scan a.txt 2>&1; test $? = 1").ok();
        world.write("p.yaml", "version: 1\n");
        let command = printed.split('`').nth(1).unwrap();
        world.sh(&format!("{command} --policy p.yaml")).ok();
        world
            .egressd(["scan", "--policy", "p.yaml", "a.txt"])
            .run()
            .exits(0);
        world
            .egressd(["scan", "--policy", "p.yaml", "b.txt"])
            .run()
            .exits(1);
    });
}

#[test]
fn the_policy_adds_rules_and_pii_and_a_host_exemption_does_not_cover_output() {
    kit::sealed(|world| {
        let input = format!("acme_k3x9qz7w 219-09-9999 {}", token("jwt"));
        let redact = |flags: &[&str]| {
            world
                .egressd(["redact"])
                .args(flags)
                .stdin(input.clone())
                .ok()
        };
        assert_eq!(redact(&[]), "acme_k3x9qz7w 219-09-9999 [REDACTED:jwt]");
        world.write(
            "p.yaml",
            "version: 1\ndlp:\n  pii: [ssn]\n  exempt: [{rule: jwt, hosts: [example.com]}]\n  \
             rules: [{id: acme, keywords: [acme_], regex: 'acme_[a-z0-9]{8}'}]\n",
        );
        assert_eq!(
            redact(&["--policy", "p.yaml"]),
            "[REDACTED:acme] [REDACTED:ssn] [REDACTED:jwt]"
        );
    });
}

#[test]
fn mistakes_in_the_dlp_section_are_shown_at_their_lines() {
    kit::sealed(|world| {
        let secret = token("github-pat-classic");
        world.write(
            "p.yaml",
            format!(
                "version: 1\ndlp:\n  rules:\n    - {{id: a, regex: 'a('}}\n  pii: [cards]\n  \
                 exempt:\n    - rule: jtw\n    - fingerprint: {secret}\n"
            ),
        );
        let printed = world
            .sh("egressd redact --policy p.yaml 2>&1 </dev/null; test $? = 2")
            .ok();
        for expected in [
            "p.yaml:4",
            "unclosed group",
            "p.yaml:5",
            "p.yaml:7",
            "p.yaml:8",
            "32 hex digits",
        ] {
            assert!(printed.contains(expected), "{printed}");
        }
        assert!(!printed.contains(&secret), "{printed}");
    });
}
