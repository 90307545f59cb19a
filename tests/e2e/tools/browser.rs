//! Headless Chromium loads a page, runs its script, and lets the script fetch.

use std::fs;
use std::path::Path;

use crate::kit::{self, Reply, World};

const HOST: &str = "www.example.com";
const PAGE: &str = "<body><script>
    const request = new XMLHttpRequest();
    request.open('GET', '/words', false);
    request.send();
    document.body.append(request.responseText.toUpperCase());
</script>";

#[test]
fn headless_chromium_renders_an_allowed_page() {
    if !Path::new("/etc/chromium").exists() {
        return kit::skip("Debian's chromium package is not installed");
    }
    kit::sealed(|world| {
        world
            .origin(HOST)
            .tls()
            .answer(|request| match &*request.target {
                "/" => Reply::ok(PAGE).header("content-type", "text/html"),
                _ => Reply::ok("fetched by script"),
            });
        trust_test_ca(world);
        let script = format!(
            "chromium --headless --disable-gpu --no-first-run --disable-background-networking \
             --disable-component-update --disable-sync --dump-dom https://{HOST}/"
        );
        // Before ABI 9, the supervisor has a hand in the messages between its processes.
        for abi in ["--landlock-abi=9", "--landlock-abi=2"] {
            let browser = world.sandboxed([abi, "--allow", HOST], &script).run();
            assert!(browser.ok().contains("FETCHED BY SCRIPT"), "{browser:?}");
        }
    });
}

/// Chromium ignores the system bundle, and takes further roots from a managed policy.
fn trust_test_ca(world: &World) {
    let flags = rustix::mount::MountFlags::empty();
    rustix::mount::mount("tmpfs", "/etc/chromium", "tmpfs", flags, c"mode=755").unwrap();
    let pem = world.ca.pem();
    let der: String = pem.lines().filter(|line| !line.starts_with('-')).collect();
    let policy = serde_json::json!({"CACertificates": [der]});
    fs::create_dir_all("/etc/chromium/policies/managed").unwrap();
    fs::write(
        "/etc/chromium/policies/managed/a-test-root.json",
        policy.to_string(),
    )
    .unwrap();
}
