//! Reads a long YAML file on several threads, since parsing it takes several times as long as all the rest.
//!
//! The text is cut between documents, or between the items of a List, and each piece is read as if it were a file. A cut
//! in the wrong place, such as inside quotes, makes its piece fail. That piece and all after it are then left to the
//! plain reader, which alone reports errors.

use std::io::Read;
use std::iter::repeat_with;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{Builder, available_parallelism, scope};

use super::budget::Budget;
use super::characters::starts_document;
use crate::Error;
use crate::error::Place;
use crate::read::lists::{Found, Sink, Unpacker};
use crate::read::source::{Source, line_breaks};

/// A piece takes a few milliseconds, so the threads do not wait long for the last one.
pub const PIECE_BYTES: usize = 64 << 10;
/// How many pieces are cut at a time.
const PIECES: usize = 32;
/// More would only wait for the one that decodes the objects.
const MOST_THREADS: usize = 8;

pub struct Cutter {
    piece_bytes: usize,
    /// Trying again at every document would go over the same text many times.
    has_failed_on_documents: bool,
}

/// Why no more pieces were read.
#[derive(PartialEq)]
enum Stop {
    /// The end of a file, and so all of a short one, is not worth threads.
    NearTheEnd,
    NowhereToCut,
    PieceFailed,
}

impl Cutter {
    pub fn new(piece_bytes: usize) -> Self {
        Self { piece_bytes, has_failed_on_documents: false }
    }

    /// Reads as much as can be cut into pieces, and returns whether that was one or more whole documents.
    ///
    /// If a List comes next, it reads items instead. The List's lines through `items:` are then moved to `heading`, with
    /// which the plain reader is to begin the rest.
    pub fn read_ahead(
        &mut self,
        heading: &mut Vec<u8>,
        source: &mut Source<'_>,
        budget: &Budget,
        to: &mut dyn Sink,
    ) -> Result<bool, Error> {
        if let Some(length) = list_heading(source.at_least(self.piece_bytes)?) {
            source.take(length, heading);
            self.read_pieces(heading, item_starts, source, budget, to)?;
            return Ok(false);
        }
        if self.has_failed_on_documents {
            return Ok(false);
        }
        let line = source.place.line;
        let stop = self.read_pieces(b"", document_starts, source, budget, to)?;
        let has_read = source.place.line > line;
        self.has_failed_on_documents = stop == Stop::PieceFailed || (stop == Stop::NowhereToCut && !has_read);
        Ok(has_read)
    }

    /// Reads pieces, each after `heading`, for as long as `starts` finds where to cut.
    fn read_pieces(
        &self,
        heading: &[u8],
        starts: fn(&[u8]) -> Vec<usize>,
        source: &mut Source<'_>,
        budget: &Budget,
        to: &mut dyn Sink,
    ) -> Result<Stop, Error> {
        let window = PIECES * self.piece_bytes;
        let mut ready = Vec::new();
        let stop = loop {
            let place = source.place.clone();
            let Some(text) = source.at_least(window)?.get(..window) else { break Stop::NearTheEnd };
            let pieces = cut(text, &starts(text), self.piece_bytes);
            if pieces.is_empty() {
                break Stop::NowhereToCut;
            }
            let lengths = Vec::from_iter(pieces.iter().map(|piece| piece.len()));
            let found = read_at_once(heading, &pieces, || hand_on(&mut ready, &place, to))?;
            let has_all = found.len() == lengths.len();
            for (objects, length) in found.into_iter().zip(&lengths) {
                ready.extend(objects.into_iter().map(|it| Kept { line: source.place.line + it.line, ..it }));
                source.skip(*length);
                budget.read_elsewhere(*length);
            }
            if !has_all {
                break Stop::PieceFailed;
            }
        };
        hand_on(&mut ready, &source.place, to)?;
        Ok(stop)
    }
}

/// The length of the lines before a List's first item, if they give nothing but its type.
fn list_heading(text: &[u8]) -> Option<usize> {
    let is_word = |word: &[u8]| word.iter().all(|byte| byte.is_ascii_alphanumeric() || b"./".contains(byte));
    let mut length = 0;
    for (number, line) in text.split_inclusive(|byte| *byte == b'\n').enumerate() {
        length += line.len();
        match line.trim_ascii_end() {
            b"items:" => return item_marker(&text[length..]).map(|_| length),
            b"---" if number == 0 => {}
            line if line.strip_prefix(b"apiVersion: ").or(line.strip_prefix(b"kind: ")).is_some_and(is_word) => {}
            _ => break,
        }
    }
    None
}

fn document_starts(text: &[u8]) -> Vec<usize> {
    let markers = memchr::memmem::find_iter(text, b"\n---").map(|at| at + 1);
    // What follows `text` is unknown, so dashes at its very end may not be a marker.
    markers.filter(|at| at + 3 < text.len() && starts_document(&text[*at..])).collect()
}

/// The indentation and the dash, if `text` begins with an item.
fn item_marker(text: &[u8]) -> Option<&[u8]> {
    let indentation = text.iter().take_while(|byte| **byte == b' ').count();
    text.get(..indentation + 2).filter(|marker| marker.ends_with(b"- "))
}

/// `text` begins with an item. This stops at the first line that is no part of one.
fn item_starts(text: &[u8]) -> Vec<usize> {
    let Some(marker) = item_marker(text) else { return Vec::new() };
    let lines = memchr::memchr2_iter(b'\n', b'\r', text).map(|at| at + 1);
    let is_item = |at: &usize| text[*at..].starts_with(marker);
    let is_inside = |at: &usize| matches!(text.get(*at), Some(b' ' | b'\n' | b'\r' | b'#')) || is_item(at);
    lines.take_while(is_inside).filter(|at| text[at - 1] == b'\n' && is_item(at)).collect()
}

/// Cuts `text` at some of `starts`, into pieces of about `bytes`. What follows the last start may be incomplete, and is
/// left out.
fn cut<'a>(text: &'a [u8], starts: &[usize], bytes: usize) -> Vec<&'a [u8]> {
    let ends = starts.chunk_by(|a, b| a / bytes == b / bytes).filter_map(<[usize]>::last);
    ends.scan(0, |start, &end| Some(&text[std::mem::replace(start, end)..end])).collect()
}

/// The objects of each piece, up to the first that fails. This thread does `meanwhile` before it joins in.
fn read_at_once(
    heading: &[u8],
    pieces: &[&[u8]],
    meanwhile: impl FnOnce() -> Result<(), Error>,
) -> Result<Vec<Vec<Kept>>, Error> {
    let threads = available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    let (next, found) = (AtomicUsize::new(0), Vec::from_iter(pieces.iter().map(|_| OnceLock::new())));
    let work = || {
        for number in repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|number| *number < pieces.len()) {
            found[number].get_or_init(|| objects_in(heading, pieces[number]));
        }
    };
    scope(|scope| {
        // This thread does the share of one that cannot be started.
        (1..threads.min(pieces.len())).for_each(|_| drop(Builder::new().spawn_scoped(scope, work)));
        meanwhile().map(|()| work())
    })?;
    Ok(found.into_iter().map_while(|objects| objects.into_inner()?).collect())
}

/// Their lines are counted from 0, at the start of the piece.
fn objects_in(heading: &[u8], piece: &[u8]) -> Option<Vec<Kept>> {
    let (mut text, mut objects, budget) = (heading.chain(piece), Vec::new(), Budget::default());
    let (mut source, mut unpacker) = (Source::new("", &mut text), Unpacker::new(&mut objects, false));
    crate::read::documents(&mut source, &budget, None, &mut unpacker).ok()?;
    let first_line = 1 + line_breaks(heading);
    objects.iter_mut().for_each(|object| object.line -= first_line);
    // A later item may refer to an anchor, and aliases draw on the whole file's budget.
    (!budget.has_anchors()).then_some(objects)
}

fn hand_on(objects: &mut Vec<Kept>, file: &Place, to: &mut dyn Sink) -> Result<(), Error> {
    objects.drain(..).try_for_each(|Kept { api_version, kind, json, line }| {
        to.object(Found { api_version: &api_version, kind: &kind, json: &json, place: &file.on_line(line) })
    })
}

/// A [`Found`] that waits for its turn.
struct Kept {
    api_version: String,
    kind: String,
    json: String,
    line: u64,
}

impl Sink for Vec<Kept> {
    fn object(&mut self, Found { api_version, kind, json, place }: Found<'_>) -> Result<(), Error> {
        self.push(Kept { api_version: api_version.into(), kind: kind.into(), json: json.into(), line: place.line });
        Ok(())
    }

    fn non_object(&mut self, _: &Place) {
        unreachable!("a piece is not read as part of a folder");
    }
}
