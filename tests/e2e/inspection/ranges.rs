//! Byte ranges at a host that serves a held credential back.

use super::secret;
use crate::kit::{self, Reply, World};

const POLICY: &str = "network: {allow: api.example.com}
dlp: {output: off}
credentials: [{env: API_TOKEN, hosts: api.example.com}]";

/// Serves `file`, and honours one byte range in it.
fn serve_file(world: &World, content_type: &'static str, file: String) {
    world
        .origin("api.example.com")
        .tls()
        .answer(move |request| {
            let total = file.len();
            let range = request
                .header("range")
                .and_then(|range| range.strip_prefix("bytes=")?.split_once('-'));
            let (first, last) = match range {
                None => return Reply::ok(file.clone()).header("content-type", content_type),
                Some(("", length)) => (total.saturating_sub(length.parse().unwrap()), total - 1),
                Some((first, last)) => (
                    first.parse().unwrap(),
                    last.parse().unwrap_or(total).min(total - 1),
                ),
            };
            if first >= total {
                return Reply::ok("")
                    .status(416)
                    .header("content-range", &format!("bytes */{total}"));
            }
            let part = Reply::ok(&file[first..=last])
                .status(206)
                .header("content-type", content_type);
            part.header("content-range", &format!("bytes {first}-{last}/{total}"))
        });
}

#[test]
fn a_held_credential_cannot_be_read_in_pieces() {
    for content_type in ["text/plain", "application/octet-stream"] {
        kit::sealed(|world| {
            let token = secret("github-pat-classic");
            serve_file(
                world,
                content_type,
                format!("{}\n{token}\n", "-".repeat(49_999)),
            );
            let script = "for at in $(seq 50000 5 50035); do curl -s -r $at-$((at + 4)) https://api.example.com/; done; true";
            assert_eq!(world.sh(script).ok(), token);
            let inside = world.sandboxed(["--policy", &world.policy(POLICY)], script);
            let seen = inside.env("API_TOKEN", &token).run().stdout;
            assert!(seen.bytes().all(|byte| byte == b'*'), "{seen}");
        });
    }
}

#[test]
fn a_range_of_an_ordinary_file_is_what_it_is_directly() {
    kit::sealed(|world| {
        let file: String = (0..20_000).map(|line| format!("{line:04}\n")).collect();
        serve_file(world, "application/octet-stream", file);
        let script = "for range in 0-0 3-70000 50000-50009 99990- -7 -999999 109995-999999 110000- 900000-; do
              for version in --http1.1 --http2; do
                curl -sS $version -r $range -o part -w '%{http_code} %header{content-range} ' https://api.example.com/; cksum < part
              done
            done";
        let inside = world.sandboxed(["--policy", &world.policy(POLICY)], script);
        let inside = inside.env("API_TOKEN", secret("github-pat-classic")).ok();
        assert_eq!(inside, world.sh(script).ok());
        assert!(
            inside.contains("206 bytes 50000-50009/110000")
                && inside.contains("416 bytes */110000")
        );
    });
}
