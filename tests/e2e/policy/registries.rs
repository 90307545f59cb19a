//! The presets of Go, uv, Maven, Gradle and Ruby, and of two more forges.

use super::says_allow;
use crate::kit::{self, Cmd, World};

fn using(world: &World, preset: &str) -> Cmd {
    world.egressd(["--policy", &world.policy(&format!("use: {preset}"))])
}

#[test]
fn each_tool_gets_the_hosts_of_its_own_configuration() {
    kit::sealed(|world| {
        world.write("~/.config/go/env", "GOPROXY=https://go.example|bare.example,direct\nGOSUMDB=name.example+key https://sums.example/db\n");
        world.write("~/.config/uv/uv.toml", "[[index]]\nurl = 'https://uv.example/simple'\ndefault = true\npublish-url = 'https://no.example'\n[pip]\nextra-index-url = ['https://extra.example']\n");
        world.write("~/.m2/settings.xml", "<settings><mirrors><!-- <mirror><url>https://no.example</url></mirror> -->\n<mirror><mirrorOf>*</mirrorOf><url> https://${env.TEAM}.example/m2 </url></mirror></mirrors>\n<profiles><profile><repositories><repository><url>http://repo.example:8081/r</url></repository></repositories></profile></profiles></settings>");
        world.write("~/.gradle/init.d/corp.gradle.kts", "// see https://no.example\nallprojects { repositories { maven(\"https://gradle.example/m2\") } } // https://no.example\n");
        world.write("~/.gemrc", ":sources:\n- https://gems.example/\n# - https://no.example\n:http_proxy: https://no.example\n");
        world.write("~/.bundle/config", "BUNDLE_MIRROR__ALL: \"https://bundle.example\"\nBUNDLE_OTHER: \"https://no.example\"\n");
        world.write("uv.toml", "index-url = 'https://no.example'");
        for (preset, hosts) in [
            ("go", &["go.example", "bare.example", "sums.example"][..]),
            ("uv", &["uv.example", "extra.example", "named.example"]),
            ("maven", &["acme.example", "repo.example:8081"]),
            ("gradle", &["gradle.example"]),
            ("ruby", &["gems.example", "bundle.example"]),
            ("huggingface", &["huggingface.co", "cdn-lfs.hf.co"]),
            ("bitbucket", &["bitbucket.org:22", "api.bitbucket.org"]),
        ] {
            let command = || {
                using(world, preset)
                    .env("TEAM", "acme")
                    .env("UV_INDEX", "corp=https://named.example/s")
            };
            for host in hosts {
                assert!(says_allow(command(), host), "{preset}: {host}");
            }
            assert!(!says_allow(command(), "no.example"), "{preset}");
        }
    });
}

#[test]
fn the_maven_preset_allows_the_repository_that_maven_dials() {
    kit::sealed(|world| {
        let fetch = "mvn -B -q none:none:1:none";
        let refused = world.sandboxed(["--summary", "/tmp/s.json"], fetch).run();
        let summary: serde_json::Value = serde_json::from_str(&world.read("/tmp/s.json")).unwrap();
        let host = summary["denied"][0]["host"]
            .as_str()
            .unwrap_or_else(|| panic!("{refused:?}"));
        assert!(says_allow(using(world, "maven"), host));
    });
}

#[test]
fn a_tool_with_no_settings_is_asked_for_its_defaults() {
    kit::sealed(|world| {
        for (preset, program, answer, hosts) in [
            (
                "go",
                "go",
                "https://p.example,direct\\ns.example",
                ["p.example", "s.example"],
            ),
            (
                "ruby",
                "ruby",
                "https://g.example/",
                ["g.example", "index.g.example"],
            ),
            (
                "gradle",
                "../.gradle/wrapper/dists/g-9/x/g-9/bin/gradle",
                "https://c.example/m2\\nhttps://p.example/m2",
                ["c.example", "p.example"],
            ),
        ] {
            world.mkdir("~/bin");
            world.write_with_mode(
                format!("~/bin/{program}").replace("bin/../", ""),
                format!("#!/bin/sh\nprintf '{answer}\\n'"),
                0o755,
            );
            let (binary, policy) = (
                world.sh("command -v egressd").ok(),
                world.policy(&format!("use: {preset}")),
            );
            for host in hosts {
                let command =
                    world
                        .cmd("env")
                        .args(["PATH=/srv/home/bin", &binary, "--policy", &policy]);
                assert!(says_allow(command, host), "{preset}: {host}");
            }
        }
    });
}
