//! Buffered UTF-8 text that counts its lines. The JSON and YAML readers take turns on it, a document at a time.

use std::borrow::Cow;
use std::io::Read;
use std::ops::Range;

use crate::error::Place;
use crate::{Error, limits};

/// Enough bytes to see whether a document's `---` or a log's heading comes next.
pub const LOOKAHEAD: usize = 32;

/// How many lines end in `text`.
pub fn line_breaks(text: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', text).count() as u64
}

pub struct Source<'a> {
    text: &'a mut dyn Read,
    window: Vec<u8>,
    /// The part of `window` that is filled and not yet taken.
    unread: Range<usize>,
    ended: bool,
    /// The line of the first unread byte.
    pub place: Place,
}

impl<'a> Source<'a> {
    /// `name` is what errors call the text.
    pub fn new(name: &str, text: &'a mut dyn Read) -> Self {
        Self {
            text,
            window: vec![0; 1 << 16],
            unread: 0..0,
            ended: false,
            place: Place { source: name.into(), line: 1 },
        }
    }

    /// The next [`LOOKAHEAD`] bytes or more, unless the text ends sooner.
    pub fn buffer(&mut self) -> Result<&[u8], Error> {
        self.at_least(LOOKAHEAD)
    }

    /// The next `count` bytes or more, unless the text ends sooner.
    pub fn at_least(&mut self, count: usize) -> Result<&[u8], Error> {
        while self.unread.len() < count && !self.ended {
            if self.unread.end == self.window.len() {
                self.window.copy_within(self.unread.clone(), 0);
                self.unread = 0..self.unread.len();
                self.window.resize(self.window.len().max(2 * self.unread.len()), 0);
            }
            let read = self.text.read(&mut self.window[self.unread.end..]);
            let read = read.map_err(|error| Error::at(&self.place.source, error))?;
            self.unread.end += read;
            self.ended = read == 0;
        }
        Ok(&self.window[self.unread.clone()])
    }

    /// The text of an earlier line, if it is still in the window.
    pub fn text_of(&self, line: u64) -> Option<Cow<'_, str>> {
        let back = self.place.line.checked_sub(line)? as usize;
        self.window[..self.unread.start].rsplit(|byte| *byte == b'\n').nth(back).map(String::from_utf8_lossy)
    }

    /// Moves `count` buffered bytes to the end of `taken`.
    pub fn take(&mut self, count: usize, taken: &mut Vec<u8>) {
        taken.extend_from_slice(&self.window[self.unread.start..][..count]);
        self.skip(count);
    }

    /// Drops `count` buffered bytes.
    pub fn skip(&mut self, count: usize) {
        let bytes = &self.window[self.unread.start..][..count];
        self.place.line += line_breaks(bytes);
        self.unread.start += count;
    }

    /// Moves white space to the end of `taken`, and returns the byte after it.
    pub fn blanks(&mut self, taken: &mut Vec<u8>) -> Result<Option<u8>, Error> {
        while taken.len() <= limits::OBJECT_BYTES {
            let buffer = self.buffer()?;
            let blank = buffer.iter().take_while(|byte| byte.is_ascii_whitespace()).count();
            let next = buffer.get(blank).copied();
            self.take(blank, taken);
            if next.is_some() || blank == 0 {
                return Ok(next);
            }
        }
        Err(Error::at(&self.place, limits::too_large()))
    }
}
