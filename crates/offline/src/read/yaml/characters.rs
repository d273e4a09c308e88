//! Feeds the parser one document of a file: up to the next `---` or log, or through `...`.

use super::budget::Budget;
use crate::read::logs;
use crate::read::messages::NOT_UTF_8;
use crate::read::source::{Source, line_breaks};
use crate::{Error, limits};

/// How many bytes are read ahead of the parser.
const BATCH: usize = 4096;

/// Whether the line with which `text` begins is a `---`.
pub fn starts_document(text: &[u8]) -> bool {
    text.starts_with(b"---") && text.get(3).is_none_or(u8::is_ascii_whitespace)
}

/// The text of one document.
pub struct Characters<'a, 'b> {
    source: &'a mut Source<'b>,
    budget: &'a Budget,
    /// Taken from the source, and not yet known to be UTF-8.
    bytes: Vec<u8>,
    text: String,
    /// How much of `text` the parser has had.
    passed: usize,
    /// The source is at the start of a line.
    at_start: bool,
    /// More than comments and directives has been read, so a `---` now begins the next document and not this one.
    has_content: bool,
    ended: bool,
    /// Why a read failed. To the parser the text has simply ended, so whatever it made of that does not count.
    pub failure: Option<Error>,
}

impl<'a, 'b> Characters<'a, 'b> {
    /// The document begins with `start`, which is already out of `source`.
    pub fn new(start: &[u8], source: &'a mut Source<'b>, budget: &'a Budget) -> Self {
        let has_content = start.last().is_some_and(|byte| *byte != b'\n') || !start.trim_ascii().is_empty();
        let (bytes, text) = (start.to_vec(), String::new());
        Self {
            source,
            budget,
            bytes,
            text,
            passed: 0,
            at_start: !has_content,
            has_content,
            ended: false,
            failure: None,
        }
    }

    /// Replaces `text` with the next lines. It is left empty at the end.
    fn refill(&mut self) -> Result<(), Error> {
        while !self.ended && self.bytes.len() < BATCH {
            self.advance()?;
        }
        let whole = match str::from_utf8(&self.bytes) {
            Ok(text) => text,
            // The rest of a character is yet to be read.
            Err(error) if error.error_len().is_none() && !self.ended => {
                self.bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid())
            }
            Err(error) => {
                let lines_since = line_breaks(&self.bytes[error.valid_up_to()..]);
                return Err(Error::at(self.source.place.on_line(self.source.place.line - lines_since), NOT_UTF_8));
            }
        };
        whole.clone_into(&mut self.text);
        self.bytes.drain(..self.text.len());
        self.passed = 0;
        Ok(())
    }

    #[cold]
    fn refill_unless_failed(&mut self) {
        if self.failure.is_none() {
            self.failure = self.refill().err();
        }
    }

    /// Takes the rest of a line, or as much as is buffered.
    fn advance(&mut self) -> Result<(), Error> {
        let next = self.source.buffer()?;
        if self.at_start {
            if (starts_document(next) && self.has_content) || next.starts_with(logs::START) {
                self.ended = true;
                return Ok(());
            }
            self.has_content |= !matches!(next.first(), Some(b'#' | b'%' | b'\n' | b'\r'));
        }
        let length = memchr::memchr2(b'\n', b'\r', next).map_or(next.len(), |at| at + 1);
        self.ended = length == 0 || (self.at_start && next[..length].trim_ascii_end() == b"...");
        self.source.take(length, &mut self.bytes);
        self.at_start = matches!(self.bytes.last(), Some(b'\n' | b'\r'));
        if !self.budget.read(length) {
            return Err(Error::at(&self.source.place, limits::too_large()));
        }
        Ok(())
    }
}

impl Iterator for Characters<'_, '_> {
    type Item = char;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.passed == self.text.len() {
            self.refill_unless_failed();
        }
        let character = self.text[self.passed..].chars().next()?;
        self.passed += character.len_utf8();
        Some(character)
    }
}
