//! Which variables the command gets, and what becomes of the secrets in the others.

use super::{token, under};
use crate::kit::{self, random_text};

#[test]
fn secrets_and_loader_variables_are_withheld() {
    kit::sealed_as_both(|world| {
        let variables = [
            ("T_SERVICE_TOKEN", random_text(24)),
            ("T_INNOCENT_NAME", token()),
            ("T_PLAIN", "1".into()),
            ("T_OTHER", "2".into()),
            ("LD_LIBRARY_PATH", "/nowhere".into()),
        ];
        let names = |policy| {
            let command = under(
                world,
                policy,
                "env | grep -oE '^(T|LD)_[A-Z_]+' | sort | xargs",
            );
            variables
                .iter()
                .fold(command, |command, (name, value)| command.env(name, value))
                .ok()
        };
        assert_eq!(names("version: 1"), "T_OTHER T_PLAIN");
        assert_eq!(
            names("env: {allow: ['*']}"),
            "LD_LIBRARY_PATH T_INNOCENT_NAME T_OTHER T_PLAIN T_SERVICE_TOKEN"
        );
        assert_eq!(
            names("env: {allow: ['T_*'], deny: ['*_O*', '*NAME'], set: {T_SET: 1}}"),
            "T_PLAIN T_SERVICE_TOKEN T_SET"
        );
        assert_eq!(names("env: {only: [PATH, T_PLAIN, '*TOKEN']}"), "T_PLAIN");
    });
}

#[test]
fn withheld_and_dotenv_secrets_are_masked_wherever_they_turn_up() {
    kit::sealed(|world| {
        let [withheld, in_file, ordinary] = [(); 3].map(|()| random_text(24));
        world.write(
            ".env.staging",
            format!("export API_KEY=\"{in_file}\"\r\nBUILD_ID={ordinary}\r\n"),
        );
        world.write("notes", format!("{withheld} {in_file} {ordinary}"));
        let run = world
            .sandboxed([], "cat notes")
            .env("DEPLOY_SECRET", &withheld)
            .run();
        assert_eq!(
            run.ok(),
            format!("[REDACTED:known-value] [REDACTED:known-value] {ordinary}")
        );
        run.says("API_KEY, DEPLOY_SECRET");
        assert!(world.sandboxed([], "cat notes").ok().starts_with(&withheld));
    });
}

#[test]
fn the_supervisor_cannot_be_read_from_inside() {
    kit::sealed_as_both(|world| {
        let secret = random_text(24);
        let script = "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' '\\n' | grep -c ^MY_TOKEN=; \
            ls /proc/1/fd/ /proc/1/root/ >/dev/null 2>&1 && echo open; true";
        assert_ne!(
            world
                .sh(script)
                .env("MY_TOKEN", &secret)
                .ok()
                .lines()
                .next(),
            Some("0")
        );
        assert_eq!(
            world.sandboxed([], script).env("MY_TOKEN", &secret).ok(),
            "0"
        );
    });
}

#[test]
fn every_file_that_kubeconfig_lists_is_hidden() {
    kit::sealed(|world| {
        let files = ["~/a", "~/b"].map(|name| world.write(name, "planted").display().to_string());
        assert_eq!(world.sandboxed([], "cat ~/a ~/b").ok(), "plantedplanted");
        let shown = world
            .sandboxed([], "cat ~/a ~/b")
            .env("KUBECONFIG", files.join(":"))
            .run();
        assert_eq!(shown.stdout, "");
    });
}

#[test]
fn the_recorded_command_has_no_login_and_no_query() {
    kit::sealed(|world| {
        let secret = kit::random_text(20);
        let (login, script) = (
            format!("bob:{secret}"),
            format!("get 'https://a.example/?code={secret}' now"),
        );
        world
            .egressd(["run", "--", "true", "-u", &login, &script])
            .ok();
        let recorded = world.audit_log()[0]["target"].to_string();
        assert!(
            recorded.contains("a.example/?…")
                && recorded.contains("now")
                && !recorded.contains(&secret),
            "{recorded}"
        );
    });
}
