//! pip, uv, npm, pnpm and cargo install from a registry named in the user's own configuration.

use std::collections::HashMap;
use std::fs;
use std::process::Command;

use serde_json::json;

use crate::kit::{self, Origin, Reply, SYSTEM_BUNDLE, World};

const HOST: &str = "registry.example.com";

/// Serves each (target, content type, body); a target must be spelled exactly.
fn registry<const N: usize>(world: &World, files: [(&str, &'static str, Vec<u8>); N]) -> Origin {
    let files: HashMap<_, _> = (files.into_iter())
        .map(|(target, kind, body)| (target.to_owned(), (kind, body)))
        .collect();
    let origin = world.origin(HOST).tls();
    origin.answer(move |request| match files.get(&request.target) {
        Some(_) if request.method == "HEAD" => Reply::ok(""),
        Some((kind, body)) => Reply::ok(body.clone()).header("content-type", kind),
        None => Reply::ok("").status(404),
    })
}

/// Writes `files`, runs `pack` to make `archive` of them, and gives its bytes and SHA-256.
fn archive(world: &World, files: &[(&str, &str)], pack: &str) -> (Vec<u8>, String) {
    let folder = world.mkdir("/srv/package");
    for (name, text) in files {
        world.write(folder.join(name), text);
    }
    let script = format!("{pack} && sha256sum archive | cut -c-64");
    let digest = world.sh(&script).cwd(&folder).ok();
    (fs::read(folder.join("archive")).unwrap(), digest)
}

#[test]
fn pip_installs_into_a_virtual_environment_and_uvx_runs_a_tool() {
    kit::sealed(|world| {
        let files = [
            ("greet.py", "WORDS = 'hello from pip'\n"),
            (
                "greet-1.0.dist-info/METADATA",
                "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n",
            ),
            (
                "greet-1.0.dist-info/WHEEL",
                "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            ),
            ("greet-1.0.dist-info/RECORD", ""),
        ];
        let (wheel, digest) = archive(world, &files, "python3 -m zipfile -c archive greet*");
        let link = "/greet-1.0-py3-none-any.whl";
        let index = format!(
            r#"<!DOCTYPE html><a href="{link}#sha256={digest}">{}</a>"#,
            &link[1..]
        );
        registry(
            world,
            [
                ("/simple/greet/", "text/html", index.into()),
                (link, "application/octet-stream", wheel),
            ],
        );
        let config = format!("[global]\nindex-url = https://{HOST}/simple\n");
        world.write("~/.config/pip/pip.conf", config);

        let script = "python3 -m venv .venv && .venv/bin/pip install -q greet \
                      && .venv/bin/python -c 'import greet; print(greet.WORDS)'";
        let install = world.sandboxed(["--allow", HOST], script).run();
        assert_eq!(install.ok(), "hello from pip");
        // pip warns when it cannot write to its cache.
        assert!(!install.stderr.contains("WARNING"), "{install:?}");

        let config = format!("index-url = 'https://{HOST}/simple'");
        world.write("~/.config/uv/uv.toml", config);
        let uvx = world.python().replace("bin/python", "bin/uvx");
        let script = format!("{uvx} -q --from greet python -c 'import greet; print(greet.WORDS)'");
        assert_eq!(
            world.sandboxed(["--use", "uv"], &script).ok(),
            "hello from pip"
        );
        assert!(!world.path("~/.local/share/uv").exists());
    });
}

#[test]
fn npm_and_pnpm_install_a_scoped_package() {
    kit::sealed(|world| {
        let files = [
            (
                "package/package.json",
                r#"{"name": "@acme/greet", "version": "1.0.0"}"#,
            ),
            ("package/index.js", "module.exports = 'hello from npm';\n"),
        ];
        let (tarball, _) = archive(world, &files, "tar -czf archive package");
        let link = "/@acme/greet/-/greet-1.0.0.tgz";
        let listing = json!({
            "name": "@acme/greet",
            "dist-tags": {"latest": "1.0.0"},
            "versions": {"1.0.0": {
                "name": "@acme/greet",
                "version": "1.0.0",
                "dist": {"tarball": format!("https://{HOST}{link}")},
            }},
        });
        registry(
            world,
            [
                (
                    "/@acme%2Fgreet",
                    "application/json",
                    listing.to_string().into(),
                ),
                (
                    "/@acme%2fgreet",
                    "application/json",
                    listing.to_string().into(),
                ),
                (link, "application/octet-stream", tarball),
            ],
        );
        world.write("~/.npmrc", format!("registry=https://{HOST}/\n"));
        world.write("package.json", "{}");

        let script = "npm install --no-audit @acme/greet >&2 && node -p 'require(\"@acme/greet\")'";
        let install = world.sandboxed(["--allow", HOST], script);
        // Node has its own list of roots.
        let install = install.env("NODE_EXTRA_CA_CERTS", SYSTEM_BUNDLE);
        assert_eq!(install.ok(), "hello from npm");

        let again = format!("rm -r node_modules package-lock.json && {script}");
        let contained = world.sandboxed_on(kit::Host::Docker, ["--allow", HOST], &again);
        assert_eq!(contained.ok(), "hello from npm");

        let tools = concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/node");
        let pnpm = world.share(tools, "node").join("node_modules/.bin/pnpm");
        let script = format!(
            "rm -r node_modules && {} install >&2 && node -p 'require(\"@acme/greet\")'",
            pnpm.display()
        );
        let install = world.sandboxed(["--use", "npm"], &script).run();
        assert_eq!(install.ok(), "hello from npm");
        assert!(!install.stderr.contains("certificate"), "{install:?}");
        assert!(!world.path("~/.local/share/pnpm").exists());
    });
}

#[test]
fn cargo_fetches_builds_and_runs() {
    kit::sealed(|world| {
        let manifest =
            |name| format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");
        let files = [
            ("greet-1.0.0/Cargo.toml", &*manifest("greet")),
            (
                "greet-1.0.0/src/lib.rs",
                r#"pub const WORDS: &str = "hello from cargo";"#,
            ),
        ];
        let (package, digest) = archive(world, &files, "tar -czf archive greet-1.0.0");
        let config = json!({"dl": format!("https://{HOST}/files")});
        let entry =
            json!({"name": "greet", "vers": "1.0.0", "deps": [], "features": {}, "cksum": digest});
        registry(
            world,
            [
                (
                    "/config.json",
                    "application/json",
                    config.to_string().into(),
                ),
                ("/gr/ee/greet", "text/plain", entry.to_string().into()),
                ("/files/greet/1.0.0/download", "application/gzip", package),
            ],
        );
        let config = format!("[registries.acme]\nindex = 'sparse+https://{HOST}/'\n");
        world.write("~/.cargo/config.toml", config);
        let dependency = "[dependencies]\ngreet = { version = '1', registry = 'acme' }\n";
        world.write("Cargo.toml", manifest("app") + dependency);
        world.write(
            "src/main.rs",
            r#"fn main() { println!("{}", greet::WORDS); }"#,
        );

        let sysroot = Command::new("rustc").arg("--print=sysroot").output();
        let sysroot = String::from_utf8(sysroot.unwrap().stdout).unwrap();
        let toolchain = world.share(sysroot.trim(), "rust");
        let script = format!("PATH={}/bin:$PATH cargo run", toolchain.display());
        let run = world.sandboxed(["--allow", HOST], &script).run();
        assert_eq!(run.ok(), "hello from cargo");
        assert!(!run.stderr.contains("warning"), "{run:?}");
    });
}
