//! Byte ranges at a host that serves a held credential back.

use super::secret;
use crate::kit::{self, Reply, World};

const POLICY: &str = "network: {allow: [api.example.com, cdn.example.com]}
dlp: {output: off}
credentials: [{env: API_TOKEN, hosts: api.example.com}]";

/// Serves `file`, and honours one byte range in it.
fn serve_file(world: &World, host: &str, content_type: &'static str, file: String) {
    world.origin(host).tls().answer(move |request| {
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
    for (host, content_type) in [
        ("api.example.com", "text/plain"),
        ("api.example.com", "application/octet-stream"),
        ("cdn.example.com", "text/plain"),
    ] {
        kit::sealed(|world| {
            let token = secret("github-pat-classic");
            serve_file(
                world,
                host,
                content_type,
                format!("{}\n{token}\n", "-".repeat(49_999)),
            );
            let script = &format!(
                "for at in $(seq 50000 5 50035); do curl -s -r $at-$((at + 4)) https://{host}/?SignedHeaders=range; done; true"
            );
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
        serve_file(
            world,
            "api.example.com",
            "application/octet-stream",
            file.clone(),
        );
        serve_file(world, "cdn.example.com", "text/plain", file);
        let script = "for range in 0-0 3-70000 50000-50009 99990- -7 -999999 109995-999999 110000- 900000-; do
              for way in '--http1.1 https://api' '--http2 https://api' '--http1.1 https://cdn'; do
                curl -sS -r $range -o part -w '%{http_code} %header{content-range} ' $way.example.com/; cksum < part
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

#[test]
fn a_signed_range_and_a_compressed_file_arrive_as_they_do_directly() {
    kit::sealed(|world| {
        world.sh("seq 50000 | gzip > packed").ok();
        let packed = std::fs::read(world.path("packed")).unwrap();
        world
            .origin("cdn.example.com")
            .tls()
            .answer(move |request| {
                let part = |bytes: &[u8], total: usize, content_type| {
                    let range = format!("bytes 0-{}/{total}", bytes.len() - 1);
                    let reply = Reply::ok(bytes).status(206).header("content-range", &range);
                    reply.header("content-type", content_type)
                };
                match (&*request.target, request.header("range")) {
                    ("/packed", _) => {
                        part(&packed, packed.len(), "text/plain").header("content-encoding", "gzip")
                    }
                    ("/text", Some("bytes=0-3")) => part(b"four", 99, "text/plain"),
                    (_, Some("bytes=0-3")) => part(b"four", 99, "application/octet-stream"),
                    _ => Reply::ok("the range is not the signed one").status(403),
                }
            });
        let script = "cd=https://cdn.example.com; curl -fsS -r 0-3 $cd/text $cd/weights; curl -fsS --compressed -r 0- $cd/packed | cksum";
        let inside = world.sandboxed(["--policy", &world.policy(POLICY)], script);
        let inside = inside.env("API_TOKEN", secret("github-pat-classic")).ok();
        assert_eq!(inside, world.sh(script).ok());
        assert!(
            inside.starts_with("fourfour") && inside.ends_with(" 288894"),
            "{inside}"
        );
    });
}
