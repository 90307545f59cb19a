//! What readers take from a meter, and what happens when it refuses.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use egressd_payload::{Cause, Head, Length, Meter, Resource, Sender, metered};

use crate::kit::*;

const MIB: usize = 1 << 20;

struct Ration {
    most: usize,
    pauses: usize,
    held: AtomicUsize,
    paused: AtomicUsize,
}

fn ration(most: usize, pauses: usize) -> Arc<Ration> {
    let (held, paused) = Default::default();
    Arc::new(Ration {
        most,
        pauses,
        held,
        paused,
    })
}

impl Meter for Ration {
    fn take(&self, _: Resource, amount: usize) -> bool {
        let add = |held| Some(held + amount).filter(|&held| held <= self.most);
        self.held.fetch_update(Relaxed, Relaxed, add).is_ok()
    }

    fn give_back(&self, _: Resource, amount: usize) {
        self.held.fetch_sub(amount, Relaxed);
    }

    fn pause(&self) -> bool {
        self.paused.fetch_add(1, Relaxed) < self.pauses
    }
}

#[test]
fn what_an_unfinished_body_holds_is_taken_and_given_back() {
    let folder = Folder::new(false);
    let pack = "git init -q; head -c 3M /dev/zero | git hash-object -w --stdin | git pack-objects -q --stdout";
    for (script, least) in [
        ("cat app/last | zstd --long=25", 32 * MIB),
        ("xz -6 < app/last", 8 * MIB),
        ("bzip2 < app/last", 3 * MIB),
        ("seq 999999 | brotli -q 2 -w 22", 2 * MIB),
        (pack, 2 * MIB),
    ] {
        let (body, meter) = (folder.sh(script), ration(usize::MAX, usize::MAX));
        let coding: &[u8] = if script.contains("brotli") {
            b"br"
        } else {
            b""
        };
        let head = Head::default().content_encoding(coding);
        let mut filter = inspector().request(&head, Length::Free, Always::block().boxed());
        metered(meter.clone(), || {
            feed(&mut *filter, &body[..body.len() - 30])
        });
        assert!(meter.held.load(Relaxed) >= least, "{script}");
        drop(filter);
        assert_eq!(meter.held.load(Relaxed), 0);
    }

    let meter = ration(usize::MAX, usize::MAX);
    let mut filter = inspector().websocket(Sender::Server, Always::block().boxed());
    let frame = [&b"\x81\x7f\0\0\0\0\0\x20\0\0"[..], &vec![b' '; MIB]].concat();
    metered(meter.clone(), || feed(&mut *filter, &frame));
    assert_eq!(meter.held.load(Relaxed), MIB);
}

#[test]
fn a_refused_decoder_never_lets_its_data_pass_unread() {
    // The second is found by its mark, and would be let through if it were merely damaged.
    for script in ["xz < app/.env", "echo '#!/bin/sh'; xz < app/.env"] {
        let body = Folder::new(true).sh(script);
        assert_caught(&Head::default(), &body);
        let cause = metered(ration(MIB, usize::MAX), || refusal(&Head::default(), &body));
        assert_eq!(cause, Cause::NoRoom(Resource::Memory));
    }
}

#[test]
fn long_work_pauses_and_can_be_ended() {
    let body = Folder::new(false).sh("head -c 8M /dev/zero | gzip");
    let meter = ration(usize::MAX, usize::MAX);
    let end = metered(meter.clone(), || {
        whole(&Head::default(), &Always::block(), &body)
    });
    assert!(end == Ok(None) && meter.paused.load(Relaxed) >= 256);
    let cause = metered(ration(usize::MAX, 9), || refusal(&Head::default(), &body));
    assert_eq!(cause, Cause::Abandoned);
}
