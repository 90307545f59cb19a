//! Just enough netlink to send fixed requests and read the kernel's verdict on them.

use std::io;
use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

pub(crate) const CREATE: u16 = (libc::NLM_F_CREATE | libc::NLM_F_APPEND) as u16;
const HEADER_BYTES: usize = 16;

/// One or more messages, to be sent together.
#[derive(Default)]
pub(crate) struct Request(Vec<u8>);

impl Request {
    /// Appends a message: `fixed` is its family's own header, and `fill` adds its attributes.
    pub(crate) fn message(
        &mut self,
        kind: u16,
        flags: u16,
        fixed: &[u8],
        fill: impl FnOnce(&mut Self),
    ) {
        let start = self.0.len();
        self.0.extend([0; 4]);
        self.0.extend(kind.to_ne_bytes());
        self.0
            .extend((flags | libc::NLM_F_REQUEST as u16).to_ne_bytes());
        self.0.extend([0; 8]);
        self.0.extend(fixed);
        fill(self);
        let length = (self.0.len() - start) as u32;
        self.0[start..start + 4].copy_from_slice(&length.to_ne_bytes());
    }

    pub(crate) fn bytes(&mut self, kind: u16, value: &[u8]) {
        self.attribute(kind, |request| request.0.extend(value));
    }

    pub(crate) fn text(&mut self, kind: u16, value: &str) {
        self.attribute(kind, |request| request.0.extend(value.bytes().chain([0])));
    }

    pub(crate) fn big_endian(&mut self, kind: u16, value: i32) {
        self.bytes(kind, &value.to_be_bytes());
    }

    pub(crate) fn nested(&mut self, kind: u16, fill: impl FnOnce(&mut Self)) {
        self.attribute(kind | libc::NLA_F_NESTED as u16, fill);
    }

    fn attribute(&mut self, kind: u16, fill: impl FnOnce(&mut Self)) {
        let start = self.0.len();
        self.0.extend([0; 2]);
        self.0.extend(kind.to_ne_bytes());
        fill(self);
        let length = (self.0.len() - start) as u16;
        self.0[start..start + 2].copy_from_slice(&length.to_ne_bytes());
        self.0.resize(self.0.len().next_multiple_of(4), 0);
    }

    /// Sends the messages, and returns the socket. `None` is the routing protocol.
    pub(crate) fn send(&self, protocol: Option<Protocol>) -> io::Result<OwnedFd> {
        let (family, kind) = (AddressFamily::NETLINK, SocketType::RAW);
        let socket = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, protocol)?;
        rustix::net::send(&socket, &self.0, SendFlags::empty())?;
        // The kernel handles the messages within the call, and answers only those that failed.
        let mut answer = [0; HEADER_BYTES + 4];
        match rustix::net::recv(&socket, &mut answer, RecvFlags::DONTWAIT) {
            Err(rustix::io::Errno::AGAIN) => Ok(socket),
            Err(error) => Err(error.into()),
            Ok(_) => {
                let [.., a, b, c, d] = answer;
                Err(io::Error::from_raw_os_error(-i32::from_ne_bytes([
                    a, b, c, d,
                ])))
            }
        }
    }
}
