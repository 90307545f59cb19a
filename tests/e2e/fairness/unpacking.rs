//! The memory of decoders, and the time on the threads that run them.

use std::io::Write;
use std::net::TcpStream;

use super::*;
use crate::kit;

const UPLOADS: usize = 40;
const CHUNKED: &str = "Transfer-Encoding: chunked\r\n";
const GZIP: &str = "Content-Encoding: gzip\r\n";
/// It fills its window of 32 MiB, and lacks its end.
const UNFINISHED_ZSTD: &str = "head -c 33M /dev/zero | zstd --long=25 | head -c -8";

fn chunk(bytes: &[u8]) -> Vec<u8> {
    [format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()
}

fn begin_uploads(gateway: &Gateway, start: &[u8]) -> Vec<TcpStream> {
    let begin = |_| begin_post(gateway, "greedy", CHUNKED, &chunk(start));
    let uploads = (0..UPLOADS).map(begin).collect();
    kit::wait_until("most uploads wait", || {
        metric(gateway, "unpacking_waiting") >= UPLOADS * 3 / 4
    });
    uploads
}

#[test]
fn unfinished_zstd_streams_and_packs_stay_within_the_budget() {
    kit::sealed(|world| {
        world.http(HOST);
        // One blob that is said to have 8 MiB, of which 4 come. gzip's own header makes way for zlib's.
        let blob = output_of(world, "head -c 4M /dev/zero | gzip -n | head -c -12");
        let pack = [
            b"PACK\0\0\0\x02\0\0\0\x01\xb0\x80\x80\x20\x78\x9c",
            &blob[10..],
        ]
        .concat();
        let whole = output_of(world, "seq 100000 | zstd --long=25");
        for start in [output_of(world, UNFINISHED_ZSTD), pack] {
            let gateway = serve(world, "128MiB", "");
            let _uploads = begin_uploads(&gateway, &start);
            let body = [chunk(&whole), chunk(b"")].concat();
            assert_served(begin_post(&gateway, "quiet", CHUNKED, &body));
            assert!((8 * MIB..64 * MIB).contains(&metric(&gateway, "memory_held_bytes")));
            assert!(resident(gateway.process.pid()) < 128 * MIB);
            assert_eq!(gateway.admin_get("/readyz").0, 200);
        }
    });
}

#[test]
fn uploads_that_had_to_wait_arrive_whole_and_leave_nothing_held() {
    kit::sealed(|world| {
        let origin = world.http(HOST);
        let gateway = serve(world, "128MiB", "");
        let whole = output_of(world, "seq 50000 | zstd --long=25");
        let (start, end) = whole.split_at(whole.len() - 8);
        let mut uploads = begin_uploads(&gateway, start);
        for upload in &mut uploads {
            (upload.write_all(&[chunk(end), chunk(b"")].concat())).unwrap();
        }
        uploads.into_iter().for_each(assert_served);
        let requests = origin.requests();
        assert!(requests.len() == UPLOADS && requests.iter().all(|it| it.body == whole));
        kit::wait_until("only idle upstream connections are held", || {
            metric(&gateway, "memory_held_bytes") == metric(&gateway, "descriptors_held") << 15
        });
    });
}

#[test]
fn a_sandbox_cannot_fill_the_machine_with_unfinished_streams() {
    kit::sealed(|world| {
        let origin = world.http(HOST);
        world.write("start", output_of(world, UNFINISHED_ZSTD));
        let script = format!(
            "for n in $(seq {UPLOADS}); do
                (cat start; sleep 100) | curl -sS -H Expect: -T - http://{HOST}/up &
             done
             until test -e go; do sleep 0.1; done
             seq 100 | gzip | curl -sS -H 'Content-Encoding: gzip' --data-binary @- http://{HOST}/
             sleep 100"
        );
        let run = world.sandboxed(["--allow", HOST], &script).spawn();
        kit::wait_until("all have begun", || origin.requests().len() == UPLOADS);
        // This one is unpacked after each of those has had its turn.
        world.write("go", "");
        run.wait_for_stdout("hello from");
        assert!((32 * MIB..400 * MIB).contains(&resident(run.pid())));
    });
}

#[test]
fn a_small_body_is_unpacked_ahead_of_another_clients_bombs() {
    kit::sealed(|world| {
        let origin = world.http(HOST);
        let gateway = serve(world, "2GiB", "");
        let bomb = output_of(world, "head -c 100M /dev/zero | gzip");
        let small = output_of(world, "seq 1000 | gzip");
        let count = UPLOADS + 4 * std::thread::available_parallelism().unwrap().get();
        let send = |_| post(&gateway, "greedy", GZIP, &bomb);
        let _bombs: Vec<_> = (0..count).map(send).collect();
        kit::wait_until("all have been read", || {
            metric(&gateway, "bytes_total{direction=\"up\"}") == count * bomb.len()
        });
        let before = origin.requests().len();
        assert_served(post(&gateway, "quiet", GZIP, &small));
        let requests = origin.requests();
        let place = requests.iter().position(|it| it.target == "/quiet");
        assert!(place.unwrap() - before < (count - before) / 2, "{place:?}");
    });
}

#[test]
fn a_window_that_can_never_fit_is_refused_with_the_remedy() {
    kit::sealed(|world| {
        let origin = world.http(HOST);
        let body = output_of(world, "seq 1000 | zstd --long=25");
        let gateway = serve(world, "32MiB", "");
        let (status, text) = response(&mut post(&gateway, "quiet", "", &body));
        assert!(status == 503 && text.contains("--memory-budget"), "{text}");
        assert_eq!(origin.requests().len(), 0);
        assert_served(post(&serve(world, "64MiB", ""), "quiet", "", &body));
    });
}
