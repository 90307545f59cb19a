//! Everyday tools work inside `egressd run`, with no setting but the hosts that they may reach.
//!
//! The tools trust the test CA as they would a public one, so these tests hold whether or not
//! `run` inspects their TLS.

mod browser;
mod database;
mod editor;
mod git;
mod git_refs;
mod packages;
mod runtimes;

use crate::kit;

#[test]
fn curl_fetches_with_and_without_the_proxy_variables() {
    kit::sealed_as_both(|world| {
        let (plain, secure) = (world.http("example.com"), world.https("example.com"));
        let script = "for way in --http1.1 --http2 '--noproxy *'; do set -f
                          curl -fsS $way http://example.com/ https://example.com/ || exit
                      done";
        let pages = world.sandboxed(["--allow", "example.com"], script).ok();
        assert_eq!(pages, "hello from example.com".repeat(6));
        assert_eq!((plain.requests().len(), secure.requests().len()), (3, 3));
    });
}
