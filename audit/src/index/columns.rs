//! Columns of numbers in one checked buffer. Each number takes as many bytes as its column's spread needs.

/// Change it with any change to what a block holds: files with another are made again.
const MAGIC: &[u8; 8] = b"egrdidx1";
const HEAD_BYTES: usize = MAGIC.len() + size_of::<u32>();
/// After the last column, so that every number can be read as eight bytes.
const PADDING: [u8; 8] = [0; 8];

pub(super) fn encode(columns: &[Vec<u64>], text: &str) -> Vec<u8> {
    let mut out = [MAGIC.as_slice(), &[0; 4]].concat();
    out.extend((text.len() as u64).to_le_bytes());
    out.extend(text.as_bytes());
    for column in columns {
        let base = column.iter().copied().min().unwrap_or(0);
        let spread = column.iter().copied().max().unwrap_or(0) - base;
        let width = (u64::BITS - spread.leading_zeros()).div_ceil(8) as usize;
        for number in [column.len() as u64, width as u64, base] {
            out.extend(number.to_le_bytes());
        }
        for number in column.iter().filter(|_| width > 0) {
            out.extend((number - base).to_le_bytes());
            out.truncate(out.len() - (8 - width));
        }
    }
    out.extend(PADDING);
    let checksum = crc32fast::hash(&out[HEAD_BYTES..]);
    out[MAGIC.len()..HEAD_BYTES].copy_from_slice(&checksum.to_le_bytes());
    out
}

pub(super) fn is_sound(bytes: &[u8]) -> bool {
    (bytes
        .strip_prefix(MAGIC)
        .and_then(<[u8]>::split_first_chunk))
    .is_some_and(|(checksum, rest)| u32::from_le_bytes(*checksum) == crc32fast::hash(rest))
}

/// `None` if a column is cut short, or has more than `most` numbers.
pub(super) fn decode<const N: usize>(bytes: &[u8], most: usize) -> Option<([Column<'_>; N], &str)> {
    fn number(rest: &mut &[u8]) -> Option<u64> {
        Some(u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?))
    }
    let rest = &mut bytes.get(HEAD_BYTES..)?;
    let length = usize::try_from(number(rest)?).ok()?;
    let text = str::from_utf8(rest.split_off(..length)?).ok()?;
    let mut columns = [Column::default(); N];
    for column in &mut columns {
        let len = usize::try_from(number(rest)?)
            .ok()
            .filter(|len| *len <= most)?;
        let (width, base) = (number(rest).filter(|width| *width <= 8)?, number(rest)?);
        let size = len * width as usize;
        *column = Column {
            bytes: rest.get(..size + PADDING.len())?,
            len,
            width: width as usize,
            mask: u64::MAX.checked_shr(64 - 8 * width as u32).unwrap_or(0),
            base,
        };
        *rest = &rest[size..];
    }
    Some((columns, text))
}

#[derive(Clone, Copy, Default)]
pub(super) struct Column<'b> {
    bytes: &'b [u8],
    pub(super) len: usize,
    width: usize,
    mask: u64,
    base: u64,
}

impl Column<'_> {
    #[inline]
    pub(super) fn get(&self, row: usize) -> u64 {
        let start = row.wrapping_mul(self.width);
        let eight = self.bytes.get(start..).and_then(<[u8]>::first_chunk);
        let number = eight.map_or(0, |eight| u64::from_le_bytes(*eight) & self.mask);
        self.base.wrapping_add(number)
    }

    /// The same, as a place in another column.
    #[inline]
    pub(super) fn index(&self, row: usize) -> usize {
        self.get(row) as usize
    }
}
