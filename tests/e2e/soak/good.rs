//! Clients that behave. Being turned away is an error; a wrong byte is a panic.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use fastrand::Rng;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::{Act, Scene};
use crate::proxy::read_head;

pub(super) const ALL: [Act; 4] = [plain, inspected, relayed, socks];

pub(crate) fn trusting(authority: &str) -> Arc<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_slice(authority.as_bytes()).unwrap())
        .unwrap();
    let config =
        ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    Arc::new(
        config
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth(),
    )
}

fn expect_200(stream: &mut impl Read) -> io::Result<String> {
    let head = read_head(stream);
    match head.starts_with("HTTP/1.1 200") {
        true => Ok(head),
        false => Err(io::Error::other(format!("the answer was {head:?}"))),
    }
}

pub(super) fn connect(scene: &Scene) -> io::Result<TcpStream> {
    scene.world.connect(scene.gateway.address)
}

pub(super) fn tunnel(scene: &Scene, target: &str) -> io::Result<TcpStream> {
    let mut stream = connect(scene)?;
    stream.write_all(format!("CONNECT {target} HTTP/1.1\r\n\r\n").as_bytes())?;
    expect_200(&mut stream).map(|_| stream)
}

fn numbers(random: &mut Rng, most: usize) -> Vec<u8> {
    (0..random.usize(1..most))
        .flat_map(|_| format!("{} ", random.u16(..)).into_bytes())
        .collect()
}

/// The origin sends each body back.
fn post_several(mut stream: impl Read + Write, url: &str, random: &mut Rng) -> io::Result<()> {
    for _ in 0..random.usize(1..4) {
        let sent = numbers(random, 2000);
        let head = format!(
            "POST {url} HTTP/1.1\r\nHost: good.example\r\nContent-Length: {}\r\n\r\n",
            sent.len()
        );
        stream.write_all(&[head.as_bytes(), &sent].concat())?;
        let head = expect_200(&mut stream)?.to_lowercase();
        assert!(
            head.contains(&format!("content-length: {}\r", sent.len())),
            "{head}"
        );
        expect(&mut stream, &sent)?;
    }
    Ok(())
}

fn expect(stream: &mut impl Read, sent: &[u8]) -> io::Result<()> {
    let mut returned = vec![0; sent.len()];
    stream.read_exact(&mut returned)?;
    assert!(returned == sent, "a wrong byte");
    Ok(())
}

fn echo(stream: &TcpStream, sent: &[u8]) -> io::Result<()> {
    std::thread::scope(|threads| {
        threads.spawn(|| (&*stream).write_all(sent));
        expect(&mut &*stream, sent)
    })
}

fn plain(scene: &Scene, random: &mut Rng) -> io::Result<()> {
    post_several(connect(scene)?, "http://good.example/", random)
}

fn inspected(scene: &Scene, random: &mut Rng) -> io::Result<()> {
    let session =
        ClientConnection::new(scene.tls.clone(), "good.example".try_into().unwrap()).unwrap();
    post_several(
        StreamOwned::new(session, tunnel(scene, "good.example:443")?),
        "/",
        random,
    )
}

/// Large enough to be spliced.
fn relayed(scene: &Scene, random: &mut Rng) -> io::Result<()> {
    echo(
        &tunnel(scene, "good.example:7")?,
        &numbers(random, 1000).repeat(200),
    )
}

fn socks(scene: &Scene, random: &mut Rng) -> io::Result<()> {
    let mut stream = connect(scene)?;
    stream.write_all(b"\x05\x01\x00\x05\x01\x00\x03\x0cgood.example\x00\x07")?;
    let mut replies = [0; 12];
    stream.read_exact(&mut replies)?;
    match replies {
        [5, 0, 5, 0, ..] => echo(&stream, &numbers(random, 100)),
        _ => Err(io::Error::other(format!("the answer was {replies:?}"))),
    }
}
