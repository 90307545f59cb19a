//! Reads the header at a mark, and chooses the reader for the data after it.

use super::armor::{Armor, Armored};
use super::marks::Mark;
use super::pdf::PdfStream;
use super::{Carver, Packed, parquet};
use crate::codec::{Coding, Decoder};
use crate::read::compressed::Unpack;
use crate::read::{Compressed, Context, Place, Reader, Sniff, zip};

/// A PNG keyword, or the name of a language.
const MAX_KEYWORD: usize = 80;

pub(super) enum Opening {
    /// The mark occurred by chance.
    Nothing,
    Incomplete,
    /// The length of the header, the reader of what follows it, and the place of that.
    Data(usize, Box<dyn Packed>, Place),
}

/// `bytes` start with `mark`, which is `length` long.
pub(super) fn open(
    mark: Mark,
    length: usize,
    bytes: &[u8],
    place: Place,
    cx: &Context<'_>,
) -> Opening {
    let file = || Box::new(Sniff::guess(place.clone()));
    let (header, armor, inner): (_, _, Box<dyn Reader>) = match mark {
        Mark::Begins(_) => return Opening::Nothing,
        Mark::Stream(coding) => return compressed(0, coding, place),
        Mark::ZipEntry => return zip_entry(bytes, &place).unwrap_or(Opening::Incomplete),
        Mark::PngText => return png_text(bytes, &place).unwrap_or_else(|opening| opening),
        Mark::PdfStream => return pdf_stream(length, bytes, &place, cx),
        Mark::ParquetPage => return parquet::page(bytes, &place),
        Mark::QuotedPrintable => (length, Armor::quoted_printable(), file()),
        Mark::Base64Archive => (0, Armor::base64(b""), file()),
        Mark::Base64File(before) => (0, Armor::base64(before), file()),
        // Screenshots are many and large, and the scanner reads any plain text in their base64.
        Mark::Base64Png => (0, Armor::base64(b""), Box::new(Carver::new(place.clone()))),
    };
    Opening::Data(header, Box::new(Armored::new(armor, inner)), place)
}

fn compressed(header: usize, coding: Coding, place: Place) -> Opening {
    let inner: Box<dyn Reader> = Box::new(Sniff::new(place.clone()));
    let stream = Unpack::new(Decoder::single(coding), inner);
    Opening::Data(header, Box::new(stream), place)
}

/// A stored entry needs no opening: the search goes on through it.
fn zip_entry(bytes: &[u8], place: &Place) -> Option<Opening> {
    let fixed = bytes.get(..zip::FIXED_PART)?;
    let field = |at: usize| u16::from_le_bytes([fixed[at], fixed[at + 1]]);
    let Some(coding) = zip::coding(field(8).into()) else {
        return Some(Opening::Nothing);
    };
    let name = bytes[fixed.len()..].get(..field(26).into())?;
    let header = bytes.get(..fixed.len() + name.len() + usize::from(field(28)))?;
    Some(compressed(header.len(), coding, place.named(name)))
}

fn png_text(bytes: &[u8], place: &Place) -> Result<Opening, Opening> {
    let end_of_string = |from: usize| {
        let rest = &bytes[from..];
        match memchr::memchr(0, &rest[..rest.len().min(MAX_KEYWORD)]) {
            Some(length) => Ok(from + length + 1),
            None if rest.len() < MAX_KEYWORD && !rest.contains(&b'\n') => Err(Opening::Incomplete),
            None => Err(Opening::Nothing),
        }
    };
    let at = end_of_string(4)?;
    let header = match (bytes[0], &bytes[at..]) {
        (_, [] | [_]) => return Err(Opening::Incomplete),
        (b'z', [0, ..]) => at + 1,
        // Compressed, and then a language and the keyword in it.
        (b'i', [1, 0, ..]) => end_of_string(end_of_string(at + 2)?)?,
        _ => return Err(Opening::Nothing),
    };
    let place = place.named(b"a PNG text chunk");
    Ok(compressed(header, Coding::Zlib, place))
}

fn pdf_stream(header: usize, bytes: &[u8], place: &Place, cx: &Context<'_>) -> Opening {
    let Some(&opening) = bytes[header..].first_chunk::<2>() else {
        return Opening::Incomplete;
    };
    let place = place.named(b"a PDF stream");
    let inner = || -> Box<dyn Reader> { Box::new(PdfStream::new(&place, cx)) };
    let data: Box<dyn Packed> = match opening {
        [method, _] if method & 0x8f == 8 && u16::from_be_bytes(opening).is_multiple_of(31) => {
            Box::new(Unpack::new(Decoder::single(Coding::Zlib), inner()))
        }
        // How zlib begins in ASCII85.
        [b'G', _] | [b'8', b';'] => {
            let zlib = Compressed::new(Coding::Zlib, inner(), place.clone(), cx);
            Box::new(Armored::new(Armor::ascii85(), Box::new(zlib)))
        }
        _ => return Opening::Nothing,
    };
    Opening::Data(header, data, place)
}
