//! What is kept of one stream of a command's output, after its secrets are masked.

/// The rest is read, scanned and counted.
pub(super) const MAX_KEPT_BYTES: usize = 8 << 20;
/// In one answer.
pub(super) const MAX_PAGE_BYTES: usize = 1 << 20;
/// In one event of a stream, and in a page whose size is not given.
pub(super) const PIECE_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Output {
    kept: Vec<u8>,
    total: u64,
}

impl Output {
    pub(super) fn add(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        let room = MAX_KEPT_BYTES - self.kept.len();
        self.kept.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }

    pub(super) fn total(&self) -> u64 {
        self.total
    }

    pub(super) fn kept(&self) -> usize {
        self.kept.len()
    }

    pub(super) fn is_truncated(&self) -> bool {
        self.total > self.kept.len() as u64
    }

    /// The text from `offset`, and where it ends. A character belongs to the page that it starts
    /// in. While `may_grow`, one whose end has not come yet is left for later.
    pub(super) fn page(&self, offset: usize, limit: usize, may_grow: bool) -> (String, usize) {
        let whole = match may_grow {
            true => self
                .straddler(self.kept.len())
                .map_or(self.kept.len(), |(start, _)| start),
            false => self.kept.len(),
        };
        let [start, end] = [offset, offset.saturating_add(limit)].map(|place| {
            let place = place.min(whole);
            self.straddler(place)
                .map_or(place, |(_, end)| end.min(whole))
        });
        (
            String::from_utf8_lossy(&self.kept[start..end]).into_owned(),
            end,
        )
    }

    /// The start and end of the character that begins before `place` and goes on after it.
    fn straddler(&self, place: usize) -> Option<(usize, usize)> {
        let continues = |at: &usize| {
            self.kept
                .get(*at)
                .is_none_or(|byte| byte.leading_ones() == 1)
        };
        let start = (place.saturating_sub(3)..place).rfind(|at| !continues(at))?;
        let length = self.kept[start].leading_ones() as usize;
        let end = start
            + 1
            + (start + 1..start + length.min(4))
                .take_while(continues)
                .count();
        (end > place).then_some((start, end))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_of_any_size_add_up_to_the_text() {
        let bytes = ["aé€😀b😀😀é".as_bytes(), b"\xff\x80\xe2\x82z\xf0"].concat();
        let mut output = Output::default();
        output.add(&bytes);
        for limit in 1..9 {
            let starts = (0..bytes.len()).step_by(limit);
            let pages: String = starts
                .map(|offset| output.page(offset, limit, false).0)
                .collect();
            assert_eq!(pages, String::from_utf8_lossy(&bytes), "{limit}");
        }
        assert_eq!(output.page(usize::MAX, usize::MAX, false).0, "");
    }

    #[test]
    fn a_character_that_is_cut_waits_for_its_end() {
        let (mut output, mut seen, mut offset) = (Output::default(), String::new(), 0);
        for byte in "é😀x€".bytes() {
            output.add(&[byte]);
            let (text, end) = output.page(offset, 100, true);
            seen += &text;
            offset = end;
        }
        assert_eq!(seen, "é😀x€");
    }
}
