//! Reads the server name and protocols from a TLS ClientHello of any version, however it is
//! split into records.

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Hello {
    pub(crate) server_name: Option<String>,
    /// Offered by ALPN.
    pub(crate) protocols: Vec<Vec<u8>>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Parsed {
    Hello(Hello),
    NotTls,
    Incomplete,
    /// TLS that a server might accept, but whose server name cannot be told for sure.
    Malformed,
}

const HANDSHAKE: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const SERVER_NAME: &[u8] = &[0, 0];
const ALPN: &[u8] = &[0, 16];

pub(crate) fn parse(bytes: &[u8]) -> Parsed {
    match bytes {
        [] | [20..=23] | [20..=23, 3] => return Parsed::Incomplete,
        // Some servers skip an alert or empty record before the hello.
        [20 | 21 | 23, 3, 0..=4, ..] => return Parsed::Malformed,
        [HANDSHAKE, 3, ..] | [HANDSHAKE, 0..16, _, _, _, CLIENT_HELLO, ..] => {}
        [HANDSHAKE, 0..16, rest @ ..] if rest.len() < 4 => return Parsed::Incomplete,
        _ => return Parsed::NotTls,
    }
    let (mut records, mut message) = (Input(bytes), Vec::new());
    loop {
        let (Some(header), Some(fragment)) = (records.take(3), records.counted(2)) else {
            return Parsed::Incomplete;
        };
        if header[0] != HANDSHAKE || fragment.0.is_empty() {
            return Parsed::Malformed;
        }
        message.extend_from_slice(fragment.0);
        if message[0] != CLIENT_HELLO {
            return Parsed::Malformed;
        }
        if let Some(body) = Input(&message[1..]).counted(3) {
            return read_hello(body).map_or(Parsed::Malformed, Parsed::Hello);
        }
    }
}

fn read_hello(mut body: Input) -> Option<Hello> {
    // The version and random; then the session id, cipher suites and compression methods.
    body.take(2 + 32)?;
    for width in [1, 2, 1] {
        body.counted(width)?;
    }
    let mut hello = Hello::default();
    let mut extensions = if body.0.is_empty() {
        body
    } else {
        body.last_counted(2)?
    };
    while !extensions.0.is_empty() {
        let (kind, data) = (extensions.take(2)?, extensions.counted(2)?);
        match kind {
            // With two names, the proxy and the server might each use a different one.
            SERVER_NAME if hello.server_name.is_some() => return None,
            SERVER_NAME => {
                let mut names = data.last_counted(2)?;
                names.take(1)?;
                hello.server_name = Some(str::from_utf8(names.last_counted(2)?.0).ok()?.to_owned());
            }
            ALPN => {
                let mut protocols = data.last_counted(2)?;
                while !protocols.0.is_empty() {
                    let protocol = protocols.counted(1).filter(|name| !name.0.is_empty())?;
                    hello.protocols.push(protocol.0.to_vec());
                }
            }
            _ => {}
        }
    }
    Some(hello)
}

struct Input<'b>(&'b [u8]);

impl<'b> Input<'b> {
    fn take(&mut self, length: usize) -> Option<&'b [u8]> {
        self.0.split_off(..length)
    }

    /// Takes a length of `width` bytes, and that many more.
    fn counted(&mut self, width: usize) -> Option<Self> {
        let length = self
            .take(width)?
            .iter()
            .fold(0, |length, &byte| length << 8 | usize::from(byte));
        self.take(length).map(Self)
    }

    /// The same, where nothing may follow.
    fn last_counted(mut self, width: usize) -> Option<Self> {
        self.counted(width).filter(|_| self.0.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn real_hello() -> Vec<u8> {
        let mut config = rustls::ClientConfig::builder_with_provider(crate::tls::provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(rustls::RootCertStore::empty())
            .with_no_client_auth();
        config.alpn_protocols = vec![b"h2".to_vec()];
        let name = "a.example".try_into().unwrap();
        let mut bytes = Vec::new();
        rustls::ClientConnection::new(Arc::new(config), name)
            .unwrap()
            .write_tls(&mut bytes)
            .unwrap();
        bytes
    }

    fn in_records(message: &[u8], size: usize) -> Vec<u8> {
        let record = |part: &[u8]| {
            [
                &[HANDSHAKE, 3, 1],
                &(part.len() as u16).to_be_bytes()[..],
                part,
            ]
            .concat()
        };
        message.chunks(size).flat_map(record).collect()
    }

    #[test]
    fn a_hello_is_read_however_it_is_split() {
        let message = real_hello().split_off(5);
        for size in [1, 3, 100, message.len()] {
            let bytes = in_records(&message, size);
            let expected = Hello {
                server_name: Some("a.example".into()),
                protocols: vec![b"h2".into()],
            };
            assert_eq!(parse(&bytes), Parsed::Hello(expected));
            for cut in (0..40).chain([bytes.len() - 1]) {
                assert_eq!(parse(&bytes[..cut]), Parsed::Incomplete, "{size} {cut}");
            }
        }
    }

    #[test]
    fn a_hello_cannot_hide_behind_another_record_or_a_second_name() {
        assert_eq!(
            parse(&[&[21, 3, 1, 0, 2, 1, 90], &real_hello()[..]].concat()),
            Parsed::Malformed
        );
        assert_eq!(
            parse(&[&[22, 3, 1, 0, 0], &real_hello()[..]].concat()),
            Parsed::Malformed
        );
        let hello_with = |names: u8| {
            let extensions = [0, 0, 0, 6, 0, 4, 0, 0, 1, b'a'].repeat(names.into());
            let body = [&[0; 38][..], &[0, names * 10], &extensions].concat();
            parse(&in_records(
                &[&[CLIENT_HELLO, 0, 0, body.len() as u8], &body[..]].concat(),
                100,
            ))
        };
        assert!(matches!(hello_with(1), Parsed::Hello(_)));
        assert_eq!(hello_with(2), Parsed::Malformed);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn damage_never_makes_a_hello_pass_as_another_protocol(at in 2..300usize, byte: u8) {
            let mut bytes = real_hello();
            let at = at % bytes.len();
            bytes[at] = byte;
            prop_assert_ne!(parse(&bytes), Parsed::NotTls);
        }
    }
}
