//! Plays a gateway's client, or its operator's script, over raw sockets: quick enough for thousands.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use serde_json::Value;

use super::{Gateway, World};

/// Give it to each gateway whose API a test calls.
pub(crate) const ADMIN_TOKEN: (&str, &str) = ("EGRESSD_ADMIN_TOKEN", "for-the-tests-alone");

impl World {
    /// The status and body of the answer to one request, which is given without its version.
    pub(crate) fn exchange(
        &self,
        to: SocketAddr,
        line: &str,
        header: &str,
        body: &str,
    ) -> (u16, String) {
        let mut stream = self.connect(to).unwrap();
        let request = format!(
            "{line} HTTP/1.0\r\n{header}\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(request.as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").expect("an answer in HTTP");
        (
            head.split(' ').nth(1).unwrap().parse().unwrap(),
            body.to_owned(),
        )
    }

    /// Fetches `http://HOST/` through the proxy at `proxy`.
    pub(crate) fn fetch_as(&self, token: &str, proxy: SocketAddr, host: &str) -> (u16, String) {
        let login = format!("Proxy-Authorization: Bearer {token}");
        self.exchange(proxy, &format!("GET http://{host}/"), &login, "")
    }

    /// A tunnel to an echo server, which has echoed once.
    #[track_caller]
    pub(crate) fn tunnel_as(&self, token: &str, proxy: SocketAddr, target: &str) -> TcpStream {
        let mut stream = self.connect(proxy).unwrap();
        let request =
            format!("CONNECT {target} HTTP/1.1\r\nProxy-Authorization: Bearer {token}\r\n\r\n");
        stream.write_all(request.as_bytes()).unwrap();
        let head = crate::proxy::read_head(&mut stream);
        assert!(head.starts_with("HTTP/1.1 200"), "{head}");
        assert!(crate::proxy::echoes(&mut stream));
        stream
    }

    /// Calls the admin API with [`ADMIN_TOKEN`]. `line` is like `GET /clients`.
    pub(crate) fn api(&self, gateway: &Gateway, line: &str, body: &Value) -> (u16, Value) {
        let (line, key) = (
            line.replacen(' ', " /api/v1", 1),
            format!("X-API-Key: {}", ADMIN_TOKEN.1),
        );
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        let (status, body) = self.exchange(gateway.admin, &line, &key, &body);
        (status, serde_json::from_str(&body).unwrap_or_default())
    }
}
