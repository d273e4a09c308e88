//! Reads one YAML document as kubectl does, and hands on its fields and items as JSON, one at a time.

use std::cell::Cell;
use std::fmt;
use std::io::{self, Read};

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, Spanned};

use super::lists::Unpacker;
use super::logs;
use super::messages::{NOT_UTF_8, excerpt};
use super::source::Source;
use crate::error::Place;
use crate::{Error, edit, limits};

/// Limits what aliases expand to, so that a small file cannot fill the memory.
///
/// It counts the bytes read and the bytes of values made, for the whole file and for the current object.
#[derive(Default)]
pub struct AliasBudget {
    read: Cell<usize>,
    read_for_object: Cell<usize>,
    made: Cell<usize>,
    made_for_object: Cell<usize>,
}

impl AliasBudget {
    fn next_object(&self) {
        self.read_for_object.set(0);
        self.made_for_object.set(0);
    }

    /// Counts about `bytes` of memory, and returns whether they are allowed.
    fn make(&self, bytes: usize) -> bool {
        self.made.update(|made| made + bytes);
        self.made_for_object.update(|made| made + bytes);
        self.made_for_object.get() <= limits::OBJECT_BYTES
            && self.made.get() <= limits::OBJECT_BYTES + limits::ALIAS_GROWTH * self.read.get()
    }
}

/// Reads up to the next `---` or log, or through `...`.
///
/// The document begins on `line` with `start`, which is already out of `source`.
pub fn document(
    start: &[u8],
    line: u64,
    source: &mut Source<'_>,
    allowance: &mut AliasBudget,
    to: &mut Unpacker<'_>,
) -> Result<(), Error> {
    allowance.next_object();
    let first = source.place.on_line(line);
    let mut reader = Reader { to, allowance, first, object_line: None, failure: None };
    let has_content = start.last().is_some_and(|byte| *byte != b'\n') || !start.trim_ascii().is_empty();
    let (text, at_start) = (start.to_vec(), !has_content);
    let mut lines = Lines { source, allowance, text, at_start, has_content, ended: false, failure: None };
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        emit_comments: false,
        with_snippet: false,
        // The parser's limits on size are for a whole document, which may list a whole cluster.
        // `AliasBudget` limits each object instead.
        budget: serde_saphyr::budget! {
            max_depth: limits::DEPTH,
            max_reader_input_bytes: None,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_total_scalar_bytes: usize::MAX,
            max_aliases: usize::MAX,
            max_merge_keys: usize::MAX,
            enforce_alias_anchor_ratio: false,
            max_recorded_anchor_events: limits::ANCHORED_NODES,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: limits::ALIASED_NODES },
    };
    let read = serde_saphyr::with_deserializer_from_reader_with_options(&mut lines, options, |deserializer| {
        Node { reader: &mut reader, role: Role::Document }.deserialize(deserializer)
    });
    let place = reader.place();
    match read {
        Ok(Value::Null) => reader.to.end(&place),
        Ok(other) => reader.to.untyped_object(&other.to_string(), &place),
        Err(error) => Err(reader.failure.or(lines.failure).unwrap_or_else(|| locate(&error, &reader.first, source))),
    }
}

fn locate(error: &serde_saphyr::Error, first: &Place, source: &Source<'_>) -> Error {
    let text = error.without_snippet().to_string();
    let cause = match error.budget_breach() {
        Some(BudgetBreach::Depth { .. }) => limits::too_deep(),
        Some(_) => {
            format!("with their aliases expanded, its anchors are past the limit of {} nodes", limits::ANCHORED_NODES)
        }
        _ if text.contains("recursion limit") => limits::too_deep(),
        // The parser's own line number is dropped, since it counts from the start of the document and not the file.
        _ => format!("not valid YAML: {:.300}", text.split(" at line ").next().unwrap_or_default()),
    };
    let Some(at) = error.location() else { return Error::at(first, cause) };
    let place = first.on_line(first.line + at.line().saturating_sub(1));
    let near = excerpt(&source.text_of(place.line).unwrap_or_default(), at.column() as usize);
    Error::at(format_args!("{place}:{}", at.column()), cause + &near)
}

/// The text of one document.
struct Lines<'a, 'b> {
    source: &'a mut Source<'b>,
    allowance: &'a AliasBudget,
    /// Taken from the source, and yet to be passed on.
    text: Vec<u8>,
    /// The source is at the start of a line.
    at_start: bool,
    /// More than comments and directives has been read, so a `---` now begins the next document and not this one.
    has_content: bool,
    ended: bool,
    /// Why a read failed, which the parser's own error would not say.
    failure: Option<Error>,
}

impl Lines<'_, '_> {
    /// Takes the rest of a line, or as much as is buffered.
    fn advance(&mut self) -> Result<(), Error> {
        let next = self.source.buffer()?;
        if self.at_start {
            let is_marker = next.starts_with(b"---") && next.get(3).is_none_or(u8::is_ascii_whitespace);
            if (is_marker && self.has_content) || next.starts_with(logs::START) {
                self.ended = true;
                return Ok(());
            }
            self.has_content |= !matches!(next.first(), Some(b'#' | b'%' | b'\n' | b'\r'));
        }
        let length = memchr::memchr2(b'\n', b'\r', next).map_or(next.len(), |at| at + 1);
        if self.at_start && str::from_utf8(&next[..length]).is_err_and(|error| error.error_len().is_some()) {
            return Err(Error::at(&self.source.place, NOT_UTF_8));
        }
        self.ended = length == 0 || (self.at_start && next[..length].trim_ascii_end() == b"...");
        self.source.take(length, &mut self.text);
        self.at_start = matches!(self.text.last(), Some(b'\n' | b'\r'));
        self.allowance.read.update(|read| read + length);
        self.allowance.read_for_object.update(|read| read + length);
        if self.allowance.read_for_object.get() > limits::OBJECT_BYTES {
            return Err(Error::at(&self.source.place, limits::too_large()));
        }
        Ok(())
    }
}

impl Read for Lines<'_, '_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while !self.ended && self.text.len() < out.len() {
            self.advance().map_err(|failure| io::Error::other(self.failure.insert(failure).clone()))?;
        }
        let count = self.text.as_slice().read(out)?;
        self.text.drain(..count);
        Ok(count)
    }
}

struct Reader<'a, 'b> {
    to: &'a mut Unpacker<'b>,
    allowance: &'a AliasBudget,
    /// Where the document's text begins.
    first: Place,
    /// The line, within the document, of the current object's first key.
    object_line: Option<u64>,
    /// Our own error, kept here because serde can carry only its text.
    failure: Option<Error>,
}

impl Reader<'_, '_> {
    fn place(&self) -> Place {
        self.first.on_line(self.first.line + self.object_line.unwrap_or(1).saturating_sub(1))
    }

    fn check<E: de::Error>(&mut self, result: Result<(), Error>) -> Result<(), E> {
        result.map_err(|failure| E::custom(self.failure.insert(failure)))
    }

    fn make<E: de::Error>(&mut self, bytes: usize) -> Result<(), E> {
        if self.allowance.make(bytes) {
            return Ok(());
        }
        let cause = format!(
            "with its aliases expanded, {}, or the file grows more than {} times",
            limits::too_large(),
            limits::ALIAS_GROWTH
        );
        self.check(Err(Error::at(self.place(), cause)))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// The top of the document. Its fields or items go to the `Unpacker`, and its own value is null.
    Document,
    /// The document's `items`, which go to the `Unpacker` one by one.
    Items,
    /// Anything deeper, which is built as a value.
    Inner,
}

struct Node<'a, 'b, 'c> {
    reader: &'a mut Reader<'b, 'c>,
    role: Role,
}

impl Node<'_, '_, '_> {
    const SCALAR_COST: usize = 16;
    const MAP_COST: usize = 128;

    fn scalar<E: de::Error>(self, value: impl Into<Value>) -> Result<Value, E> {
        let value = value.into();
        self.reader.make(Self::SCALAR_COST + value.as_str().map_or(0, str::len))?;
        Ok(value)
    }
}

impl<'de> DeserializeSeed<'de> for Node<'_, '_, '_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Node<'_, '_, '_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Value, E> {
        self.scalar(())
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Value, E> {
        self.scalar(value)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Value, E> {
        self.scalar(value)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Value, E> {
        self.scalar(value)
    }

    fn visit_i128<E: de::Error>(self, value: i128) -> Result<Value, E> {
        self.scalar(value as f64)
    }

    fn visit_u128<E: de::Error>(self, value: u128) -> Result<Value, E> {
        self.scalar(value as f64)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Value, E> {
        // kubectl sends `2.0` as `2`, which a field for an integer takes.
        if value == f64::from(value as i32) { self.scalar(value as i32) } else { self.scalar(value) }
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Value, E> {
        self.scalar(value)
    }

    fn visit_string<E: de::Error>(self, value: String) -> Result<Value, E> {
        self.scalar(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Value, A::Error> {
        let Self { reader, role } = self;
        reader.make(Self::SCALAR_COST)?;
        if role == Role::Inner {
            let items = std::iter::from_fn(|| seq.next_element_seed(Node { reader, role }).transpose());
            return items.collect();
        }
        reader.to.begin_items();
        let list_line = reader.object_line.take();
        while let Some(item) = seq.next_element_seed(Node { reader, role: Role::Inner })? {
            let handed = reader.to.item(&edit::json(&item), &reader.place());
            reader.check(handed)?;
            reader.object_line = None;
            reader.allowance.next_object();
        }
        reader.object_line = list_line;
        Ok(Value::Null)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let Self { reader, role } = self;
        reader.make(Self::MAP_COST)?;
        let mut fields = serde_json::Map::new();
        loop {
            let key = if reader.object_line.is_none() {
                let key = map.next_key::<Spanned<String>>()?;
                reader.object_line = key.as_ref().map(|key| key.referenced.line());
                key.map(|key| key.value)
            } else {
                map.next_key()?
            };
            let Some(key) = key else { break };
            reader.make(Self::SCALAR_COST + key.len())?;
            let is_items = role == Role::Document && key == "items";
            let value = map.next_value_seed(Node { reader, role: if is_items { Role::Items } else { Role::Inner } })?;
            // These two go ahead of the other fields, since the items of a typed list take their type from them.
            if role == Role::Document && (key == "apiVersion" || key == "kind") {
                let handed = reader.to.field(&key, &value.to_string(), &reader.place());
                reader.check(handed)?;
            } else {
                fields.insert(key, value);
            }
        }
        if role != Role::Document {
            return Ok(fields.into());
        }
        let place = reader.place();
        let handed = fields.iter().try_for_each(|(key, value)| reader.to.field(key, &edit::json(value), &place));
        reader.check(handed).map(|()| Value::Null)
    }
}
