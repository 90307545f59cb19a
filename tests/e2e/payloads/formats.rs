//! Ordinary formats, as their own tools write them: a clean file passes unchanged, and a secret is stopped.

use crate::inspection::secret;
use crate::kit::{self, World};

const HOST: &str = "files.example.com";
const DENIAL: &str = "holds a secret (github-pat-classic)";

const DEB: &str = "mkdir -p root/DEBIAN; chmod 755 root/DEBIAN; cp settings root
    printf 'Package: a\\nVersion: 1\\nArchitecture: all\\nMaintainer: a\\nDescription: a\\n' \
    > root/DEBIAN/control; dpkg-deb -b root a.deb > /dev/null; cat a.deb";
/// The string's length is written as a letter, right in front of the token.
const MESSAGEPACK: &str = r#"PYTHON -c 'import msgpack, sys
sys.stdout.buffer.write(msgpack.packb({"GH": open("value").read().ljust(ord("a"))}))'"#;
/// A soft line break falls inside the token.
const MAIL: &str = r#"PYTHON -c 'import email.message, sys
mail = email.message.EmailMessage()
mail.set_content("word " * 12 + open("value").read(), cte="quoted-printable")
sys.stdout.buffer.write(bytes(mail))'"#;

/// Uploads what each script prints, first with a harmless value and then with a token.
fn assert_read(world: &World, scripts: &[&str]) {
    let (origin, python) = (world.http(HOST), world.python());
    let gateway = world.serve(["--allow", HOST, "--memory-budget", "256MiB"]);
    let upload = |script: &str, value: &str| {
        let notes = "a line of notes about GH=ghp_\n".repeat(50);
        world.write("settings", format!("{notes}GH={value}\n{notes}"));
        world.write("value", value);
        let body = world.sh(&script.replace("PYTHON", &python)).run();
        world.write("body", &body.exits(0).stdout_bytes);
        let url = format!("http://{HOST}/up");
        (gateway.curl(["-T", "body", &url]).ok(), body.stdout_bytes)
    };
    for (number, script) in scripts.iter().enumerate() {
        let (answer, sent) = upload(script, "nothing");
        assert!(answer.starts_with("hello"), "{script}: {answer}");
        assert!(origin.requests()[number].body == sent, "{script}");
        let (answer, _) = upload(script, &secret("github-pat-classic"));
        assert!(answer.contains(DENIAL), "{script}: {answer}");
    }
    assert_eq!(origin.requests().len(), scripts.len());
}

#[test]
fn files_in_every_ordinary_format_are_read() {
    kit::sealed(|world| {
        let scripts = [
            "xz -9 < settings",
            "bzip2 < settings",
            "lz4 < settings",
            "cat settings | zstd --long=27",
            "xz -fk settings; zip -q - settings.xz",
            DEB,
            MESSAGEPACK,
            MAIL,
        ];
        assert_read(world, &scripts);
    });
}

#[test]
fn a_very_compressible_file_is_read_to_its_end() {
    kit::sealed(|world| {
        let script = "(head -c 300M /dev/zero; cat settings) | zstd --long=27";
        assert_read(world, &[script]);
    });
}

#[test]
fn prometheus_writes_its_samples_unless_a_label_holds_a_secret() {
    kit::sealed(|world| {
        let (clean, leaky) = (world.http(HOST), world.http("other.example.com"));
        let gateway = world.serve(["--allow", "*.example.com"]);
        let writer = |host: &str, value: &str| {
            serde_json::json!({
                "url": format!("http://{host}/write"),
                "proxy_url": gateway.url,
                "queue_config": {"batch_send_deadline": "100ms"},
                "metadata_config": {"send": false},
                "write_relabel_configs": [{"target_label": "note", "replacement": value}],
            })
        };
        let settings = serde_json::json!({
            "global": {"scrape_interval": "200ms"},
            "scrape_configs": [{"job_name": "egressd", "static_configs": [{"targets": [gateway.admin]}]}],
            "remote_write": [
                writer(HOST, "nothing"),
                writer("other.example.com", &secret("github-pat-classic")),
            ],
        });
        world.write("prometheus.yml", settings.to_string());
        let flags = [
            "--storage.tsdb.path=samples",
            "--config.file=prometheus.yml",
        ];
        let prometheus = world.cmd("prometheus").args(flags);
        let prometheus = prometheus
            .arg("--web.listen-address=127.0.0.1:9090")
            .spawn();
        prometheus.wait_for_stderr(DENIAL);
        kit::wait_until("samples arrive", || !clean.requests().is_empty());
        let encoding = clean.requests()[0].headers["content-encoding"].clone();
        assert!(encoding == "snappy" && leaky.requests().is_empty());
    });
}

#[test]
fn the_summary_does_not_call_an_unreadable_file_a_secret() {
    kit::sealed(|world| {
        world.http(HOST);
        let script =
            format!("echo hello | zip -q -P word | curl -sS -o answer -T - http://{HOST}/");
        let run = world.sandboxed(["--allow", HOST], &script).run();
        run.says("blocked 1 unreadable body going to files.example.com");
        assert!(!run.stderr.contains("secret"), "{}", run.stderr);
    });
}
