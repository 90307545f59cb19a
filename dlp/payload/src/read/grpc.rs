//! Reads the framing of gRPC, gRPC-Web and Connect. A message is cleared as soon as it is complete.

use super::container::{Container, Member, Window};
use super::protobuf::{self, Protobuf};
use super::{Compressed, Context, Place, Reader, scan};
use crate::codec::Coding;
use crate::{Cause, Length, Stop};

const PREFIX: usize = 5;
const COMPRESSED: u8 = 1;
/// The valid flags: compressed, the end of a Connect stream, and the trailers of gRPC-Web.
const KNOWN_FLAGS: u8 = COMPRESSED | 2 | 0x80;

pub(super) struct Grpc {
    place: Place,
    coding: Option<Result<Coding, Cause>>,
    member: Member,
    left: u64,
}

impl Grpc {
    pub(super) fn new(mut place: Place, coding: Option<Result<Coding, Cause>>) -> Self {
        place.length = Length::Fixed;
        Self {
            place,
            coding,
            member: Member::default(),
            left: 0,
        }
    }
}

impl Container for Grpc {
    fn step(&mut self, window: Window<'_>, cx: &mut Context<'_>) -> Result<Option<usize>, Stop> {
        if self.member.is_open() {
            return self
                .member
                .feed_counted(window.bytes, &mut self.left, cx)
                .map(Some);
        }
        let Some(&[flags, ref length @ ..]) = window.bytes.first_chunk::<PREFIX>() else {
            return Ok(None);
        };
        if flags & !KNOWN_FLAGS != 0 {
            return Err(Cause::Malformed("gRPC framing").into());
        }
        let start = window.at + PREFIX as u64;
        let reader: Box<dyn Reader> = if flags & COMPRESSED == 0 {
            Box::new(Protobuf::new(self.place.at(start)))
        } else {
            // Connect names its coding in a header of its own, and nearly always means gzip.
            let (coding, place) = (
                self.coding.unwrap_or(Ok(Coding::Gzip))?,
                self.place.packed(),
            );
            Box::new(Compressed::new(
                coding,
                Box::new(Protobuf::new(place.clone())),
                place,
                cx,
            ))
        };
        self.left = u32::from_be_bytes(*length).into();
        if self.left > 0 {
            self.member.open(start, reader);
        }
        Ok(Some(PREFIX))
    }

    fn end(&mut self, rest: &[u8], cx: &mut Context<'_>) -> Result<(), Stop> {
        self.member.close(cx)?;
        scan(rest, &self.place.binary(), cx)
    }

    fn cleared(&self) -> Option<u64> {
        self.member.cleared()
    }

    fn is_light(&self, next: &[u8]) -> bool {
        self.coding.is_none() && !self.member.is_open() && !protobuf::may_hold_archive(next)
    }
}
