//! A connection means through the proxy what it means directly: who has logged in on it, and how
//! a reply on it ends.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::{ServerConnection, StreamOwned};

use super::read_head;
use crate::inspection::serve_policy;
use crate::kit::{self, World};

/// A server on which NTLM or Negotiate logs in the connection, as IIS does.
fn connection_bound_logins(world: &World) {
    world.tcp("intranet.example", 80, |mut stream| {
        let (mut is_challenged, mut is_logged_in) = (false, false);
        loop {
            let head = read_head(&mut stream);
            if head.is_empty() {
                return;
            }
            let login = head
                .lines()
                .find_map(|line| line.strip_prefix("Authorization: "));
            let message =
                login.and_then(|login| BASE64_STANDARD.decode(login.strip_prefix("NTLM ")?).ok());
            let mut challenge = "NTLM".to_owned();
            match message.map(|message| message[8]) {
                Some(1) => {
                    is_challenged = true;
                    let fields: [&[u8]; 4] =
                        [b"NTLMSSP\0\x02\0\0\0", &[0; 8], &[2, 2, 0, 0], &[7; 8]];
                    challenge += &format!(" {}", BASE64_STANDARD.encode(fields.concat()));
                }
                Some(_) => is_logged_in = is_challenged,
                None => is_logged_in |= login == Some("Negotiate dGlja2V0"),
            }
            let status = match is_logged_in {
                true => "200 OK".to_owned(),
                false => format!("401 Unauthorized\r\nWWW-Authenticate: {challenge}"),
            };
            write!(stream, "HTTP/1.1 {status}\r\nContent-Length: 0\r\n\r\n").unwrap();
        }
    });
}

#[test]
fn a_login_holds_for_its_own_connection_and_no_other() {
    kit::sealed(|world| {
        connection_bound_logins(world);
        let gateway = world.serve(["--allow", "intranet.example"]);
        for route in [
            "",
            &format!("-x {}", gateway.url),
            &format!("-p -x {}", gateway.url),
        ] {
            let curl = format!("curl -sS -w '%{{http_code}} ' {route}");
            let url = "http://intranet.example/";
            let one_by_one = format!(
                "{curl} --ntlm -u me:pw {url}; {curl} {url}
                 {curl} -H 'Authorization: Negotiate dGlja2V0' {url} --next {} {url}; {curl} {url}",
                &curl["curl".len()..]
            );
            assert_eq!(
                world.sh(&one_by_one).ok().trim(),
                "200 401 200 200 401",
                "{route}"
            );
            let at_once =
                format!("for n in $(seq 24); do {curl} --ntlm -u me:pw {url} & done; wait");
            assert_eq!(
                world.sh(&at_once).ok().trim(),
                ["200"; 24].join(" "),
                "{route}"
            );
        }
    });
}

/// Replies with no length, and ends as the path says: with a closing alert, without, or by a reset.
fn unframed_replies(world: &World) {
    let config = world.ca.server_config("old.example", &[]);
    world.tcp("old.example", 443, move |socket: TcpStream| {
        let mut stream = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket);
        let head = read_head(&mut stream);
        let _ = stream.write_all(b"HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\nall of it");
        if head.starts_with("GET /alert") {
            stream.conn.send_close_notify();
        }
        let _ = stream.flush();
        if head.starts_with("GET /reset") {
            rustix::net::sockopt::set_socket_linger(&stream.sock, Some(Duration::ZERO)).unwrap();
        }
    });
}

/// Unlike most clients, it takes a close without the alert for an error.
const STRICT_CLIENT: &str = "
import socket, ssl, sys
context = ssl.create_default_context()
context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
tls = context.wrap_socket(socket.create_connection(('old.example', 443)), server_hostname='old.example', suppress_ragged_eofs=False)
tls.sendall(f'GET /{sys.argv[1]} HTTP/1.1\\r\\nHost: old.example\\r\\n\\r\\n'.encode())
try:
    while tls.recv(999):
        pass
    print('whole')
except OSError:
    print('cut')
";

#[test]
fn a_reply_without_a_length_ends_as_it_would_directly() {
    kit::sealed(|world| {
        unframed_replies(world);
        world.write("strict.py", STRICT_CLIENT);
        let script = "for end in alert bare; do curl -s https://old.example/$end; echo \" $?\"; /usr/bin/python3 strict.py $end; done
                      curl -s -o /dev/null https://old.example/reset || echo failed";
        let direct = world.sh(script).ok();
        assert!(
            direct.starts_with("all of it 0\nwhole\n") && direct.ends_with("cut\nfailed"),
            "{direct}"
        );
        let inside = world.sandboxed(["--allow", "old.example"], script).run();
        assert_eq!(inside.stdout.trim(), direct);

        let gateway = serve_policy(world, "network: {allow: old.example}");
        let proxied = gateway
            .curl(["--cacert", "ca.pem", "https://old.example/bare"])
            .run();
        let direct = world
            .cmd("curl")
            .args(["-sS", "https://old.example/bare"])
            .run();
        assert_eq!((proxied.code, proxied.stdout), (direct.code, direct.stdout));
    });
}
