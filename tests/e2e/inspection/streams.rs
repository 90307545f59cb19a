//! Secrets in protocols other than HTTP.

use std::io::{Read, Write};

use super::{inspecting, secret};
use crate::kit;
use crate::proxy::{read_rest, tunnel};

#[test]
fn a_token_in_a_plain_stream_is_stopped_and_a_login_is_not() {
    kit::sealed(|world| {
        let echo = world.tcp_echo("db.example.com", 6379);
        let gateway = inspecting(world, "");
        let token = secret("github-pat-classic");
        let login = format!("AUTH password={}\r\n", kit::random_text(24));
        let leak = format!("SET note {token}\r\n");
        let mut streams = [
            world.connect(echo.address).unwrap(),
            tunnel(&gateway, "db.example.com:6379"),
        ];
        let echoed = streams.each_mut().map(|stream| {
            // The second ends in the middle of what could be a token, and is not held for long.
            for message in [&login, "GET ghp_abcdefghijkl"] {
                let mut answer = vec![0; message.len()];
                stream.write_all(message.as_bytes()).unwrap();
                stream.read_exact(&mut answer).unwrap();
                assert_eq!(answer, message.as_bytes());
            }
            stream.write_all(format!("\r\n{leak}").as_bytes()).unwrap();
            let _ = stream.shutdown(std::net::Shutdown::Write);
            read_rest(stream)
        });
        assert_eq!(
            echoed.map(|text| text.contains(&token[..12])),
            [true, false]
        );
        world.audit_event(|event| {
            event["rule"] == "dlp:github-pat-classic" && event["port"] == 6379
        });
    });
}

#[test]
fn a_token_in_mail_over_tls_is_stopped() {
    kit::sealed(|world| {
        let (arrived, mail) = std::sync::mpsc::channel();
        world.tls("mail.example.com", 465, move |stream| {
            stream
                .write_all(b"220 ready\r\n")
                .and_then(|()| stream.flush())
                .unwrap();
            arrived.send(read_rest(stream)).unwrap();
        });
        let token = secret("stripe-key");
        let send = "import socket, ssl, sys
tls = ssl.create_default_context().wrap_socket(socket.create_connection(('mail.example.com', 465)), server_hostname='mail.example.com')
tls.recv(99); tls.sendall(b'DATA\\r\\n' + sys.stdin.buffer.read() + b'\\r\\n.\\r\\n')";
        world.write("send.py", send);
        let script = "/usr/bin/python3 send.py";
        world.sh(script).stdin(token.clone()).ok();
        assert!(mail.recv_timeout(kit::PATIENCE).unwrap().contains(&token));
        let inside = world.sandboxed(["--allow", "mail.example.com:465"], script);
        inside.stdin(token.clone()).run().says("stripe-key");
        assert!(
            !mail
                .recv_timeout(kit::PATIENCE)
                .unwrap()
                .contains(&token[..12])
        );
    });
}
