//! What git itself sends.

use egressd_dlp::Engine;
use egressd_payload::{BodyScanner, Cause, DiskBudget, Head, Length, Stop};

use crate::kit::*;

/// A repository with one commit, and an empty remote.
fn repository(has_secret: bool, format: &str) -> Folder {
    let folder = Folder::new(has_secret);
    folder.sh(&format!(
        "git init -qb main --object-format={format}; git init -q --bare --object-format={format} .git/remote
         git add app; git commit -qm first"
    ));
    folder
}

/// Pushes, and returns what the remote was sent.
fn push(folder: &Folder) -> Vec<u8> {
    folder.sh("git push -q --receive-pack='tee .git/sent | git receive-pack' .git/remote main; cat .git/sent")
}

#[test]
fn a_committed_secret_is_found_and_its_file_is_named() {
    for format in ["sha1", "sha256"] {
        assert_clean(&Head::default(), &push(&repository(false, format)));
        let folder = repository(true, format);
        for body in [push(&folder), folder.sh("git bundle create -q - main")] {
            let placement = assert_caught(&Head::default(), &body);
            assert!(
                placement.location().starts_with("app/.env (blob "),
                "{}",
                placement.location()
            );
        }
    }
}

#[test]
fn a_commit_message_and_a_committed_archive_are_read() {
    let folder = repository(false, "sha1");
    folder.sh(&format!("git commit -q --allow-empty -m 'use {}'", token()));
    assert!(
        assert_caught(&Head::default(), &push(&folder))
            .location()
            .starts_with("commit ")
    );
    folder.write("a.zip", Folder::new(true).sh("zip -qr - app"));
    folder.sh("git add a.zip; git commit -qm zip");
    assert!(
        assert_caught(&Head::default(), &push(&folder))
            .location()
            .ends_with("> app/.env")
    );
}

#[test]
fn a_thin_pack_is_refused_and_if_tolerated_what_it_inserts_is_scanned() {
    let folder = repository(false, "sha1");
    push(&folder);
    folder.write("app/last", format!("{}more\n", prose(40)));
    folder.sh("git commit -qam second");
    for thin in [
        push(&folder),
        folder.sh("git bundle create -q - main~..main"),
    ] {
        assert_eq!(refusal(&Head::default(), &thin), Cause::ThinPack);
    }
    folder.write("app/last", format!("{}key {}\n", prose(40), token()));
    folder.sh("git commit -qam third");
    let judge = Always::pass().tolerant();
    assert_eq!(whole(&Head::default(), &judge, &push(&folder)), Ok(None));
    assert_eq!(judge.placements()[0].location(), "a changed git object");
}

/// Commits two versions of a file, of which the second has `value` after a prefix that both have.
fn two_versions(folder: &Folder, filler: &str, value: &str) {
    for rest in [&"<your token goes here> ".repeat(9), value] {
        folder.write("app/last", format!("{filler}key ghp_{rest}\n{}", prose(41)));
        folder.sh("git commit -qam change");
    }
}

#[test]
fn a_delta_that_comes_before_its_base_is_rebuilt() {
    let fetched = |value: &str| {
        let folder = repository(false, "sha1");
        two_versions(&folder, &prose(40), value);
        folder.sh(
            "printf 'main\n^main~\n' | git pack-objects -q --revs --thin --stdout > thin
             git index-pack --stdin --fix-thin whole.pack < thin > /dev/null; cat whole.pack",
        )
    };
    assert_clean(&Head::default(), &fetched("none"));
    let placement = assert_caught(&Head::default(), &fetched(&token()[4..]));
    assert!(
        placement.location().contains("last"),
        "{}",
        placement.location()
    );
}

#[test]
fn a_delta_against_a_base_too_large_for_memory_is_rebuilt() {
    let folder = repository(false, "sha1");
    two_versions(&folder, &prose(40).repeat(15_000), &token()[4..]);
    let (pack, judge) = (push(&folder), Always::block());
    assert!(folder.sh("cat app/last").len() > 16 << 20);
    let end = request(&Head::default(), &judge, &pack, 20_000).1;
    assert_eq!(end, Err(Stop::Blocked));
    assert!(judge.placements()[0].location().starts_with("app/last"));
}

#[test]
fn a_secret_whose_prefix_is_copied_from_a_base_in_the_pack_is_found() {
    let folder = repository(false, "sha1");
    // git keeps the larger version whole, so the one with the secret becomes the delta.
    for rest in [&token()[4..], &"<your token goes here> ".repeat(9)] {
        folder.write(
            "app/last",
            format!("{}key ghp_{rest}\n{}", prose(40), prose(41)),
        );
        folder.sh("git commit -qam change");
    }
    for bases in ["", "--delta-base-offset"] {
        let pack = folder.sh(&format!(
            "git pack-objects -q --all --stdout --compression=0 {bases}"
        ));
        assert!(!contains(&pack, token().as_bytes()) && contains(&pack, &token().as_bytes()[4..]));
        assert!(
            assert_caught(&Head::default(), &pack)
                .location()
                .starts_with("app/last")
        );
    }
}

#[test]
fn a_large_pack_takes_from_the_disk_budget_and_gives_it_back() {
    let folder = repository(false, "sha1");
    folder.write("app/large", prose(45_000));
    let pack = folder.sh(
        "git add app; git commit -qm large; git pack-objects -q --all --stdout --compression=0",
    );
    let send = |inspector: &BodyScanner| {
        run(
            inspector.request(&Head::default(), Length::Fixed, Always::block().boxed()),
            &pack,
            20_000,
        )
        .1
    };
    let with_disk = |bytes| {
        BodyScanner::new(
            Engine::default(),
            DiskBudget::new(std::env::temp_dir(), bytes),
        )
    };
    let enough_for_one = with_disk(pack.len() as u64);
    assert_eq!(
        [send(&enough_for_one), send(&enough_for_one)],
        [Ok(()), Ok(())]
    );
    assert!(
        matches!(send(&with_disk(1000)), Err(Stop::Unreadable(why)) if why.cause() == Cause::Limit("temporary files"))
    );
}
