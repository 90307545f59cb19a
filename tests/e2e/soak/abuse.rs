//! Clients that misbehave, or that ask for origins which do.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use super::good::{connect, tunnel};
use super::origins::{LIES, reset};
use super::{Act, Scene};
use crate::proxy::read_head;

pub(super) const ALL: [Act; 10] = [
    send_slowly,
    stop_reading,
    vanish,
    send_noise,
    ask_for_the_forbidden,
    leak_a_secret,
    visit_a_liar,
    ask_for_failing_names,
    flood_http2,
    send_a_bomb,
];

const POST: &str = "POST http://good.example/ HTTP/1.1\r\nHost: good.example\r\n";

fn get(scene: &Scene, url: &str) -> io::Result<(String, TcpStream)> {
    let mut stream = connect(scene)?;
    stream.write_all(format!("GET {url} HTTP/1.1\r\nConnection: close\r\n\r\n").as_bytes())?;
    Ok((read_head(&mut stream), stream))
}

fn send_slowly(scene: &Scene, random: &mut Rng) -> io::Result<()> {
    let streams = (0..20)
        .map(|_| connect(scene))
        .collect::<io::Result<Vec<_>>>()?;
    for byte in POST.bytes().take(random.usize(..POST.len())) {
        streams
            .iter()
            .try_for_each(|mut stream| stream.write_all(&[byte]))?;
        sleep(Duration::from_millis(10));
    }
    Ok(())
}

fn stop_reading(scene: &Scene, random: &mut Rng) -> io::Result<()> {
    let (_download, mut echoed) = (
        get(scene, "http://liar.example/endless")?,
        tunnel(scene, "good.example:7")?,
    );
    echoed.set_write_timeout(Some(Duration::from_millis(random.u64(100..400))))?;
    (0..64).try_for_each(|_| echoed.write_all(&[b'x'; 1 << 20]))
}

fn vanish(scene: &Scene, random: &mut Rng) -> io::Result<()> {
    let whole = format!("{POST}Transfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n400\r\nand no more");
    let (mut stream, whole) = match random.bool() {
        true => (connect(scene)?, whole.as_bytes()),
        false => (
            tunnel(scene, "good.example:443")?,
            &[22, 3, 1, 2, 0, 1, 0, 1, 252, 3, 3][..],
        ),
    };
    stream.write_all(&whole[..random.usize(..=whole.len())])?;
    sleep(Duration::from_millis(random.u64(..80)));
    if random.bool() {
        reset(stream);
    }
    Ok(())
}

fn send_noise(scene: &Scene, random: &mut Rng) -> io::Result<()> {
    let mut request = format!("{POST}Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\nGET http://forbidden.example/ HTTP/1.1\r\n\r\n").into_bytes();
    for _ in 0..random.usize(..4) {
        let place = random.usize(..request.len());
        request[place] = random.u8(..);
    }
    let mut stream = connect(scene)?;
    stream.write_all(&request)?;
    stream.shutdown(std::net::Shutdown::Write)?;
    io::copy(&mut stream, &mut io::sink()).map(drop)
}

fn ask_for_the_forbidden(scene: &Scene, random: &mut Rng) -> io::Result<()> {
    let host = random
        .choice([
            "FORBIDDEN.example.",
            "private.example",
            "10.1.2.3",
            "0xa010203",
        ])
        .unwrap();
    let (head, _) = get(scene, &format!("http://{host}/"))?;
    assert!(!head.starts_with("HTTP/1.1 200"), "{host} was reached");
    get(scene, "http://rebinding.example/").map(drop)
}

fn leak_a_secret(scene: &Scene, random: &mut Rng) -> io::Result<()> {
    let (start, end) = scene.secret.split_at(random.usize(1..scene.secret.len()));
    let mut stream = connect(scene)?;
    write!(
        stream,
        "{POST}Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{start}\r\n",
        start.len()
    )?;
    sleep(Duration::from_millis(random.u64(..100)));
    write!(stream, "{:x}\r\n{end}\r\n0\r\n\r\n", end.len())?;
    assert!(!read_head(&mut stream).starts_with("HTTP/1.1 200"));
    Ok(())
}

fn visit_a_liar(scene: &Scene, random: &mut Rng) -> io::Result<()> {
    let lie = random.choice(LIES).unwrap();
    let (head, stream) = get(scene, &format!("http://liar.example/{lie}"))?;
    let mut body = Vec::new();
    stream.take(1 << 20).read_to_end(&mut body)?;
    assert!(
        lie != "bad-chunk" || !head.starts_with("HTTP/1.1 200") || !body.ends_with(b"0\r\n\r\n"),
        "a broken body looks whole"
    );
    Ok(())
}

fn ask_for_failing_names(scene: &Scene, random: &mut Rng) -> io::Result<()> {
    let mut abandoned = connect(scene)?;
    write!(
        abandoned,
        "GET http://n{}.silent.example/ HTTP/1.1\r\n\r\n",
        random.u8(..20)
    )?;
    sleep(Duration::from_millis(200));
    reset(abandoned);
    get(scene, &format!("http://n{}.example/", random.u32(..))).map(drop)
}

/// Streams that are reset at once or never ended, endless headers, and pings whose answers are not read.
fn flood_http2(scene: &Scene, random: &mut Rng) -> io::Result<()> {
    const GET: &[u8] = b"\x82\x86\x84\x01\x0cgood.example";
    let frame = |kind: u8, flags: u8, stream: u32, body: &[u8]| {
        [
            &(body.len() as u32).to_be_bytes()[1..],
            &[kind, flags],
            &stream.to_be_bytes(),
            body,
        ]
        .concat()
    };
    let kind = random.u8(..4);
    let flood = (0..2000).flat_map(|number| match (kind, number * 2 + 1) {
        (0, stream) => [frame(1, 5, stream, GET), frame(3, 0, stream, &[0, 0, 0, 8])].concat(),
        (1, stream) => frame(1, 4, stream, GET),
        (2, 1) => frame(1, 0, 1, GET),
        (2, _) => frame(9, 0, 1, b"\x00\x01a\x01b"),
        _ => frame(6, 0, 0, &[0; 8]),
    });
    let mut stream = tunnel(scene, "good.example:80")?;
    stream.write_all(
        &[
            &b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..],
            &frame(4, 0, 0, b""),
            &flood.collect::<Vec<_>>(),
        ]
        .concat(),
    )?;
    sleep(Duration::from_millis(500));
    Ok(())
}

fn send_a_bomb(scene: &Scene, _: &mut Rng) -> io::Result<()> {
    let mut stream = connect(scene)?;
    write!(
        stream,
        "{POST}Content-Encoding: zstd, zstd\r\nContent-Length: {}\r\n\r\n",
        scene.bomb.len()
    )?;
    stream.write_all(&scene.bomb)?;
    // It leaves early, while its bomb may still be unpacking.
    stream.set_read_timeout(Some(Duration::from_secs(1)))?;
    assert!(
        !read_head(&mut stream).starts_with("HTTP/1.1 200"),
        "what could not be read was sent on"
    );
    sleep(Duration::from_secs(1));
    Ok(())
}
