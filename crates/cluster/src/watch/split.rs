//! Cuts a body into objects as its pieces arrive, keeping nothing but the one that is incomplete.

use stowage_model::decode::JsonScanner;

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
#[derive(Default)]
pub(super) struct Items {
    item: Partial,
    /// The list without its items.
    rest: Partial,
    scanner: JsonScanner,
    position: Position,
}

/// Where in the list the next byte is.
#[derive(Clone, Copy, Default)]
enum Position {
    #[default]
    BeforeList,
    /// Between the keys and values of the outermost object.
    BetweenMembers,
    /// In one of those keys or values, other than an array.
    InMember,
    BetweenItems,
    InItem,
}

impl Items {
    pub(super) fn feed(
        &mut self,
        mut piece: &[u8],
        mut each: impl FnMut(&str) -> Result<(), CallError>,
    ) -> Result<(), CallError> {
        while let Some(&byte) = piece.first() {
            // How many bytes were dealt with, and what follows them.
            let (length, next) = match (self.position, byte) {
                (Position::InItem, _) => {
                    let Some(length) = self.scanner.end(piece) else { return self.item.push(piece) };
                    self.item.finish(&piece[..length], &mut each)?;
                    (length, Position::BetweenItems)
                }
                (Position::InMember, _) => {
                    let Some(length) = self.scanner.end(piece) else { return self.rest.push(piece) };
                    self.rest.push(&piece[..length])?;
                    (length, Position::BetweenMembers)
                }
                (position, b' ' | b'\t' | b'\r' | b'\n') | (position @ Position::BetweenItems, b',') => (1, position),
                (Position::BetweenItems, b'{') => (0, Position::InItem),
                (Position::BetweenMembers, b'[') => {
                    self.rest.push(&[byte])?;
                    (1, Position::BetweenItems)
                }
                (Position::BeforeList, b'{')
                | (Position::BetweenItems, b']')
                | (Position::BetweenMembers, b':' | b',' | b'}' | b']') => {
                    self.rest.push(&[byte])?;
                    (1, Position::BetweenMembers)
                }
                (Position::BetweenMembers, _) => (0, Position::InMember),
                (Position::BeforeList, _) => return Err(CallError::malformed("a list is not a JSON object")),
                (Position::BetweenItems, _) => {
                    return Err(CallError::malformed("a list holds something other than objects"));
                }
            };
            piece = &piece[length..];
            self.position = next;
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
