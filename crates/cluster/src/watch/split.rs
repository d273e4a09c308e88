//! Cuts a body into objects as its pieces arrive, keeping nothing but the one that is incomplete.

use crate::client::{CallError, LARGEST_OBJECT};

/// The start of an object whose end has not come.
#[derive(Default)]
struct Partial(Vec<u8>);

impl Partial {
    fn push(&mut self, bytes: &[u8]) -> Result<(), CallError> {
        if self.0.len() + bytes.len() > LARGEST_OBJECT {
            return Err(CallError::Broken(format!("an object is longer than {LARGEST_OBJECT} bytes")));
        }
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    /// Hands on the object that `end` completes. One that lies within a piece is not copied.
    fn finish(&mut self, end: &[u8], each: &mut impl FnMut(&str) -> Result<(), CallError>) -> Result<(), CallError> {
        if self.0.is_empty() {
            return each(str::from_utf8(end).map_err(CallError::malformed)?);
        }
        self.push(end)?;
        each(str::from_utf8(&self.0).map_err(CallError::malformed)?)?;
        self.0.clear();
        Ok(())
    }
}

/// The lines of a watch. A last line without its end is never handed on.
#[derive(Default)]
pub(super) struct Lines(Partial);

impl Lines {
    pub(super) fn feed(
        &mut self,
        mut piece: &[u8],
        mut each: impl FnMut(&str) -> Result<(), CallError>,
    ) -> Result<(), CallError> {
        while let Some(end) = memchr::memchr(b'\n', piece) {
            self.0.finish(&piece[..end], &mut each)?;
            piece = &piece[end + 1..];
        }
        self.0.push(piece)
    }
}

/// The items of a list: the objects in an array that is a member of the outermost object.
///
/// It only matches brackets, which is several times faster than parsing. Whoever gets an item finds what else is wrong.
#[derive(Default)]
pub(super) struct Items {
    item: Partial,
    /// The list without its items.
    rest: Partial,
    nesting: Nesting,
    in_array: bool,
}

#[derive(Default)]
struct Nesting {
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Nesting {
    /// Takes in one byte, and returns it unless it is part of a string.
    fn step(&mut self, byte: u8) -> Option<u8> {
        if self.in_string {
            self.in_string = self.escaped || byte != b'"';
            self.escaped = !self.escaped && byte == b'\\';
            return None;
        }
        match byte {
            b'"' => self.in_string = true,
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        Some(byte)
    }

    /// Takes in `bytes` up to the one that brings the depth down to `depth`, and returns how many that was.
    fn descend_to(&mut self, depth: usize, bytes: &[u8]) -> Option<usize> {
        let mut taken = 0;
        for word in bytes.chunks(8) {
            if !word.try_into().is_ok_and(|word| self.leap(u64::from_le_bytes(word), depth)) {
                for (place, &byte) in word.iter().enumerate() {
                    self.step(byte);
                    if self.depth == depth {
                        return Some(taken + place + 1);
                    }
                }
            }
            taken += word.len();
        }
        None
    }

    /// Takes in eight bytes at once, unless they hold an escape or might bring the depth down to `floor`.
    fn leap(&mut self, word: u64, floor: usize) -> bool {
        const ONES: u64 = u64::MAX / 0xff;
        // These give 1 in each byte that equals `byte`, and in each byte the sum of those up to it.
        let equal = |word: u64, byte: u8| {
            let (difference, low) = (word ^ (ONES * u64::from(byte)), ONES * 0x7f);
            !((((difference & low) + low) | difference) >> 7) & ONES
        };
        let sums = |bytes: u64| bytes.wrapping_mul(ONES);
        let in_string = sums(equal(word, b'"') + u64::from(self.in_string)) & ONES;
        // Square and curly brackets differ in one bit.
        let count = |bracket| (sums(equal(word | (ONES * 0x20), bracket) & !in_string) >> 56) as usize;
        let (opened, closed) = (count(b'{'), count(b'}'));
        if self.escaped || equal(word, b'\\') != 0 || self.depth <= floor + closed {
            return false;
        }
        (self.depth, self.in_string) = (self.depth + opened - closed, in_string >> 56 == 1);
        true
    }
}

impl Items {
    const ARRAY_DEPTH: usize = 2;

    pub(super) fn feed(
        &mut self,
        mut piece: &[u8],
        mut each: impl FnMut(&str) -> Result<(), CallError>,
    ) -> Result<(), CallError> {
        while let Some(&byte) = piece.first() {
            let mut taken = 1;
            if self.in_array && (self.nesting.depth > Self::ARRAY_DEPTH || byte == b'{') {
                let Some(length) = self.nesting.descend_to(Self::ARRAY_DEPTH, piece) else {
                    return self.item.push(piece);
                };
                self.item.finish(&piece[..length], &mut each)?;
                taken = length;
            } else if self.in_array {
                match byte {
                    b']' => self.in_array = false,
                    b',' | b' ' | b'\t' | b'\r' | b'\n' => piece = &piece[1..],
                    _ => return Err(CallError::malformed("a list holds something other than objects")),
                }
                continue;
            } else {
                self.in_array = self.nesting.step(byte) == Some(b'[') && self.nesting.depth == Self::ARRAY_DEPTH;
                self.rest.push(&[byte])?;
            }
            piece = &piece[taken..];
        }
        Ok(())
    }

    /// The list with its items left out. It is valid JSON only if the whole list has come.
    pub(super) fn rest(&self) -> &[u8] {
        &self.rest.0
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn random_text(rng: &mut fastrand::Rng) -> String {
        (0..rng.usize(..40))
            .map(|_| rng.choice(['"', '\\', '{', '}', '[', ']', ',', '\n', 'é', 'a', 'b']).unwrap())
            .collect()
    }

    fn random_object(rng: &mut fastrand::Rng, depth: u32) -> Value {
        let member = |rng: &mut fastrand::Rng| match rng.u8(..if depth == 0 { 2 } else { 4 }) {
            0 => json!(rng.u32(..)),
            1 => json!(random_text(rng)),
            2 => json!([random_object(rng, depth - 1), [random_text(rng)]]),
            _ => random_object(rng, depth - 1),
        };
        (0..rng.usize(..4)).map(|_| (random_text(rng), member(rng))).collect()
    }

    fn in_pieces(rng: &mut fastrand::Rng, text: &str, mut feed: impl FnMut(&[u8])) {
        let (mut bytes, longest) = (text.as_bytes(), 1 << rng.usize(..10));
        while !bytes.is_empty() {
            let (piece, rest) = bytes.split_at(rng.usize(1..=bytes.len().min(longest)));
            feed(piece);
            bytes = rest;
        }
    }

    fn into(found: &mut Vec<Value>) -> impl FnMut(&str) -> Result<(), CallError> {
        |json| serde_json::from_str(json).map(|value| found.push(value)).map_err(CallError::malformed)
    }

    #[test]
    fn items_cut_anywhere_are_those_that_a_parser_finds() {
        for seed in 0..500 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let items: Vec<_> = (0..rng.usize(..5)).map(|_| random_object(rng, 3)).collect();
            let mut list = json!({"a": random_text(rng), "items": items, "metadata": random_object(rng, 2)});
            let text = if rng.bool() { format!("{list:#}") } else { list.to_string() };
            let (mut splitter, mut found) = (Items::default(), Vec::new());
            in_pieces(rng, &text, |piece| splitter.feed(piece, into(&mut found)).unwrap());
            assert_eq!(found, items, "seed {seed}");
            list["items"] = json!([]);
            assert_eq!(serde_json::from_slice::<Value>(splitter.rest()).unwrap(), list, "seed {seed}");
        }
    }

    #[test]
    fn a_torn_list_leaves_no_valid_rest() {
        let list = br#"{"metadata":{},"items":[{"a":1},{"b":2}]}"#;
        for length in 0..list.len() {
            let mut splitter = Items::default();
            splitter.feed(&list[..length], |_| Ok(())).unwrap();
            assert!(serde_json::from_slice::<Value>(splitter.rest()).is_err(), "at {length}");
        }
    }

    #[test]
    fn lines_cut_anywhere_come_whole_and_a_torn_one_never() {
        for seed in 0..100 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let objects: Vec<_> = (0..5).map(|_| random_object(rng, 2)).collect();
            let text = objects.iter().map(|object| format!("{object}\n")).collect::<String>() + "{}";
            let (mut lines, mut found) = (Lines::default(), Vec::new());
            in_pieces(rng, &text, |piece| lines.feed(piece, into(&mut found)).unwrap());
            assert_eq!(found, objects, "seed {seed}");
        }
    }

    #[test]
    fn an_endless_object_is_refused() {
        let (mut lines, piece) = (Lines::default(), vec![b' '; 1 << 20]);
        let fed = std::iter::repeat_with(|| lines.feed(&piece, |_| Ok(()))).take(100).take_while(Result::is_ok).count();
        assert_eq!(fed, LARGEST_OBJECT >> 20);
    }
}
