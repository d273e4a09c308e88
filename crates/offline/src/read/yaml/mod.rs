//! Reads one YAML document as kubectl does, and hands on its fields and items as JSON, one at a time.

mod budget;
mod characters;
mod pieces;
mod scalar;
mod writer;

pub use budget::Budget;
use characters::Characters;
pub use pieces::{Cutter, PIECE_BYTES};
use serde_json::value::RawValue;
use serde_saphyr::granit_parser::{ErrorKind, Event, Options, ParseResult, Parser};
use writer::{Failure, Fields, Writer, is_merge_key};

use super::lists::Unpacker;
use super::messages::excerpt;
use super::source::{Source, line_breaks};
use crate::error::Place;
use crate::{Error, limits};

/// Reads up to the next `---` or log, or through `...`.
///
/// The document begins on `line` with `start`, which is already out of `source`. So are any items that a [`Cutter`] has
/// read after it.
pub fn document(
    start: &[u8],
    line: u64,
    source: &mut Source<'_>,
    budget: &Budget,
    to: &mut Unpacker<'_>,
) -> Result<(), Error> {
    budget.next_object();
    let in_start = line_breaks(start);
    let lines = Lines { first: source.place.on_line(line), in_start, after_start: source.place.line };
    let mut characters = Characters::new(start, source, budget);
    let mut options = Options::default();
    options.set_emit_comments(false);
    let writer = Writer::new(Parser::new_from_iter_with_options(&mut characters, options), budget);
    let read = Reader { writer, to, budget, lines: &lines }.text();
    characters.failure.map_or(Ok(()), Err)?;
    read.map_err(|failure| locate(failure, &lines, source))
}

fn locate(failure: Failure, lines: &Lines, source: &Source<'_>) -> Error {
    let (at, cause) = match failure {
        Failure::Object(error) => return error,
        Failure::Content(at, cause) => (at, cause),
        Failure::Syntax(error) => match error.kind() {
            ErrorKind::RecursionLimitExceeded => (*error.marker(), limits::too_deep()),
            _ => (*error.marker(), format!("not valid YAML: {:.300}", error.info())),
        },
    };
    let place = lines.place(at.line());
    let near = excerpt(&source.text_of(place.line).unwrap_or_default(), at.col());
    Error::at(format_args!("{place}:{}", at.col() + 1), cause + &near)
}

/// Where in the file a document's lines are, since the parser counts only those that it is given.
struct Lines {
    first: Place,
    /// How many were already out of the source.
    in_start: u64,
    /// The file's number for the next one.
    after_start: u64,
}

impl Lines {
    fn place(&self, parsers_line: usize) -> Place {
        let before = parsers_line.saturating_sub(1) as u64;
        self.first
            .on_line(before.checked_sub(self.in_start).map_or(self.first.line + before, |it| self.after_start + it))
    }
}

/// Walks the outer levels of a document, and leaves the rest to the [`Writer`].
struct Reader<'a, 'b, Events> {
    writer: Writer<'a, Events>,
    to: &'a mut Unpacker<'b>,
    budget: &'a Budget,
    lines: &'a Lines,
}

impl<Events: Iterator<Item = ParseResult<'static>>> Reader<'_, '_, Events> {
    fn text(mut self) -> Result<(), Failure> {
        while let Some(event) = self.writer.next()? {
            let place = self.place();
            match event {
                Event::MappingStart { .. } => self.fields(&place)?,
                Event::SequenceStart { .. } => self.items()?,
                Event::Scalar { .. } | Event::Alias { .. } => {
                    self.node(event)?;
                    // What is not YAML at all often begins like a scalar, and its syntax error says more.
                    self.writer.next()?;
                    self.to.untyped_object(self.writer.text(), &place).map_err(Failure::Object)?;
                }
                _ => continue,
            }
            self.to.end(&place).map_err(Failure::Object)?;
        }
        Ok(())
    }

    fn fields(&mut self, place: &Place) -> Result<(), Failure> {
        let (mut merged, mut own, mut handed_on) = (Fields::new(), Fields::new(), Vec::new());
        while let Some(event) = self.writer.next()? {
            if is_merge_key(&event) {
                self.writer.merge(&mut merged, 1)?;
                continue;
            }
            let key = self.writer.key(event)?;
            let key: String = serde_json::from_slice(&self.writer.json[key]).expect("a key that was just written");
            match (key.as_str(), self.writer.next_value()?) {
                ("items", Event::SequenceStart { .. }) => self.items()?,
                // These two go ahead of the other fields, since the items of a typed list take their type from them.
                ("apiVersion" | "kind", value) => {
                    self.node(value)?;
                    self.to.field(&key, self.writer.text(), place).map_err(Failure::Object)?;
                    handed_on.push(key);
                }
                (_, value) => {
                    self.node(value)?;
                    let json = RawValue::from_string(self.writer.text().into()).expect("JSON that was just written");
                    own.insert(key, json);
                }
            }
        }
        merged.retain(|key, _| !handed_on.contains(key));
        merged.append(&mut own);
        merged.iter().try_for_each(|(key, json)| self.to.field(key, json.get(), place)).map_err(Failure::Object)
    }

    fn items(&mut self) -> Result<(), Failure> {
        self.to.begin_items();
        while let Some(event) = self.writer.next()? {
            let place = self.place();
            self.node(event)?;
            self.to.item(self.writer.text(), &place).map_err(Failure::Object)?;
            self.budget.next_object();
        }
        Ok(())
    }

    /// Leaves the node's JSON, and nothing else, with the writer.
    fn node(&mut self, event: Event<'static>) -> Result<(), Failure> {
        self.writer.json.clear();
        self.writer.node(event, 1)
    }

    fn place(&self) -> Place {
        self.lines.place(self.writer.at.line())
    }
}
