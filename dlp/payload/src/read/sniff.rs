//! Chooses the reader for an input by its first bytes.

use super::aws_chunked::AwsChunked;
use super::container::Framed;
use super::format::{self, Format, SNIFFED};
use super::git::Pack;
use super::grpc::Grpc;
use super::guarded::Guarded;
use super::multipart::Multipart;
use super::protobuf::Protobuf;
use super::tar::Tar;
use super::zip::Zip;
use super::{Compressed, Context, Place, Reader, Text, carve, framing};
use crate::codec::Coding;
use crate::{Cause, Head, Stop, limits, meter};

pub(crate) struct Sniff {
    place: Place,
    declared: Format,
    grpc_coding: Option<Result<Coding, Cause>>,
    /// The opening, for as long as it may change the choice.
    head: Vec<u8>,
    may_be_tar: bool,
    /// Text or random data may start like gzip here, so data that then fails to decode is not an error.
    is_guess: bool,
    reader: Option<Guarded>,
}

impl Sniff {
    pub(crate) fn new(place: Place) -> Self {
        let (declared, head) = (Format::Plain, Vec::new());
        Self {
            place,
            declared,
            grpc_coding: None,
            head,
            may_be_tar: false,
            is_guess: false,
            reader: None,
        }
    }

    pub(crate) fn body(head: &Head<'_>, place: Place) -> Self {
        let name = head.grpc_encoding.trim_ascii();
        let grpc_coding = (!name.is_empty() && name != b"identity").then(|| Coding::named(name));
        Self {
            declared: format::declared(head.content_type),
            grpc_coding,
            ..Self::new(place)
        }
    }

    pub(super) fn guess(place: Place) -> Self {
        Self {
            is_guess: true,
            ..Self::new(place)
        }
    }

    /// Whether a whole input needs nothing but the scanner.
    pub(crate) fn is_flat(&self, input: &[u8]) -> bool {
        matches!(
            self.format(input, true),
            Some(Format::Plain | Format::Binary)
        ) && (self.place.is_shallow || !carve::may_hold_packed(input))
    }

    /// Where a whole input's secrets lie, if it is in no format that has a reader. It may hold packed data.
    pub(crate) fn plain_place(&self, input: &[u8]) -> Option<Place> {
        match self.format(input, true)? {
            _ if framing::may_be_framed(input) => None,
            Format::Plain => Some(self.place.clone()),
            Format::Binary => Some(self.place.binary()),
            _ => None,
        }
    }

    /// As [`Reader::read_all`], but quick for an input that is flat.
    pub(crate) fn check(mut self, input: &[u8], cx: &mut Context<'_>) -> Result<(), Stop> {
        match self.plain_place(input) {
            Some(place) if place.is_shallow || !carve::may_hold_packed(input) => {
                super::scan(input, &place, cx)
            }
            _ => self.read_all(input, cx),
        }
    }

    /// As [`check`](Self::check), with pauses if the input is so large that it would keep others waiting.
    pub(crate) fn check_in_slices(
        mut self,
        input: &[u8],
        cx: &mut Context<'_>,
    ) -> Result<(), Stop> {
        if input.len() <= limits::MESSAGE {
            return self.check(input, cx);
        }
        for slice in input.chunks(meter::SLICE) {
            self.feed(slice, cx)?;
            meter::worked(slice.len())?;
        }
        self.end(cx)
    }

    fn format(&self, head: &[u8], is_whole: bool) -> Option<Format> {
        match (&self.declared, head.first()) {
            (Format::Grpc, Some(0..=3 | 0x80 | 0x81)) => Some(Format::Grpc),
            (Format::Binary | Format::Protobuf, _) if self.place.is_shallow => Some(Format::Binary),
            _ if self.place.is_shallow => Some(Format::Plain),
            (Format::Grpc, _) => format::sniff(head, is_whole),
            (declared, _) => match format::sniff(head, is_whole)? {
                Format::Plain => Some(declared.clone()),
                sniffed => Some(sniffed),
            },
        }
    }

    fn open(&self, format: Format, cx: &Context<'_>) -> Result<Box<dyn Reader>, Stop> {
        let packed = || self.place.packed().deeper();
        Ok(match format {
            Format::Plain => Box::new(Text::new(cx.engine(), self.place.clone())),
            Format::Binary => Box::new(Text::new(cx.engine(), self.place.binary())),
            Format::Compressed(coding) => {
                let inner = Box::new(Self::new(packed()?));
                Box::new(Compressed::new(coding, inner, packed()?, cx).may_be_cut())
            }
            Format::Zip => Framed::boxed(Zip::new(packed()?)),
            Format::Tar => Framed::boxed(Tar::new(packed()?)),
            Format::Git => Framed::boxed(Pack::new(packed()?, &cx.inspector.disk)),
            Format::Grpc => Framed::boxed(Grpc::new(self.place.deeper()?, self.grpc_coding)),
            Format::Protobuf => Box::new(Protobuf::new(self.place.binary())),
            Format::AwsChunked => {
                Framed::boxed(AwsChunked::new(Box::new(Self::new(packed()?)), packed()?))
            }
            Format::Multipart(boundary) => {
                Framed::boxed(Multipart::new(self.place.deeper()?, &boundary))
            }
            Format::Unsupported(what) => return Err(Cause::Unsupported(what).into()),
        })
    }

    /// Starts on `opening`, which is all the input so far, if that is enough to choose by.
    fn start(&mut self, opening: &[u8], is_whole: bool, cx: &mut Context<'_>) -> Result<(), Stop> {
        let format = self.format(opening, is_whole);
        self.may_be_tar =
            format == Some(Format::Plain) && opening.len() < SNIFFED && !self.place.is_shallow;
        if format.is_none() || self.may_be_tar {
            self.head = opening.to_vec();
        }
        let Some(format) = format else { return Ok(()) };
        let is_guess = match format {
            Format::Compressed(Coding::Zlib) => true,
            Format::Compressed(Coding::Gzip) => self.is_guess,
            _ => false,
        };
        let reader = Guarded::new(self.open(format, cx), self.place.clone(), cx)?;
        self.reader
            .insert(reader.guessed(is_guess))
            .feed(opening, cx)
    }
}

impl Reader for Sniff {
    fn feed(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> Result<(), Stop> {
        let Some(reader) = &mut self.reader else {
            return match std::mem::take(&mut self.head) {
                head if head.is_empty() => self.start(bytes, false, cx),
                head => self.start(&[&head, bytes].concat(), false, cx),
            };
        };
        if self.may_be_tar {
            let (wanted, rest) = bytes.split_at(bytes.len().min(SNIFFED - self.head.len()));
            self.head.extend_from_slice(wanted);
            self.may_be_tar = self.head.len() < SNIFFED;
            if format::is_tar(&self.head) {
                return self.start(&[&self.head, rest].concat(), false, cx);
            }
        }
        reader.feed(bytes, cx)
    }

    fn end(&mut self, cx: &mut Context<'_>) -> Result<(), Stop> {
        if self.reader.is_none() {
            let head = std::mem::take(&mut self.head);
            self.start(&head, true, cx)?;
        }
        self.reader.as_mut().map_or(Ok(()), |reader| reader.end(cx))
    }

    fn cleared(&self) -> u64 {
        self.reader.as_ref().map_or(0, Guarded::cleared)
    }

    fn is_light(&self, next: &[u8]) -> bool {
        let opening = || [&self.head, &next[..next.len().min(SNIFFED)]].concat();
        match &self.reader {
            Some(reader) => {
                reader.is_light(next) && !(self.may_be_tar && format::is_tar(&opening()))
            }
            None => match self.format(&opening(), false) {
                None | Some(Format::Plain | Format::Binary) => {
                    let is_flat =
                        |input: &[u8]| self.place.is_shallow || !carve::may_hold_packed(input);
                    match self.head.is_empty() {
                        true => is_flat(next),
                        false => is_flat(&[&self.head, next].concat()),
                    }
                }
                Some(_) => false,
            },
        }
    }
}
