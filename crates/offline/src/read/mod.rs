//! Cuts files into objects, each as JSON. Only one object is in memory at a time, however long a list is.

mod json;
mod lists;
mod logs;
mod yaml;

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use lists::Unpacker;
pub use lists::{Found, Sink};
use walkdir::WalkDir;

use crate::error::Place;
use crate::{Error, limits};

const NOT_UTF_8: &str = "the text is not UTF-8";

/// Reads a file, standard input for `-`, or the manifests below a folder in the order of their names.
pub fn path(path: &Path, sink: &mut dyn Sink) -> Result<(), Error> {
    if path == Path::new("-") {
        return stream("standard input", io::stdin().lock(), false, sink);
    }
    if !path.is_dir() {
        return file(path, false, sink);
    }
    let mut files = 0;
    // A mounted ConfigMap shows each file twice, and `.git` or `.github` hold no manifests.
    let visible =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    for entry in WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(visible) {
        let entry = entry.map_err(|error| Error::at(path.display(), error))?;
        let extension = entry.path().extension().unwrap_or_default();
        if entry.file_type().is_file() && ["yaml", "yml", "json"].iter().any(|it| extension.eq_ignore_ascii_case(it)) {
            file(entry.path(), true, sink)?;
            files += 1;
        }
    }
    if files == 0 { Err(Error::at(path.display(), "the folder has no .yaml, .yml or .json file")) } else { Ok(()) }
}

fn file(path: &Path, in_folder: bool, sink: &mut dyn Sink) -> Result<(), Error> {
    let name = path.display().to_string();
    let file = File::open(path).map_err(|error| Error::at(&name, error))?;
    if file.metadata().is_ok_and(|metadata| metadata.len() > limits::FILE_BYTES) {
        return Err(too_long(&name));
    }
    stream(&name, file, in_folder, sink)
}

fn too_long(name: &str) -> Error {
    Error::at(name, format_args!("it is larger than the limit of {} GiB", limits::FILE_BYTES >> 30))
}

/// Reads JSON and YAML documents. In a folder, those that are no Kubernetes objects are skipped rather than refused.
pub fn stream(name: &str, bytes: impl Read, in_folder: bool, sink: &mut dyn Sink) -> Result<(), Error> {
    let mut bytes = bytes.take(limits::FILE_BYTES + 1);
    let mut text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(&mut bytes);
    let place = Place { source: name.into(), line: 1 };
    let mut source = Source { text: &mut text, window: vec![0; 1 << 16], unread: 0..0, ended: false, place };
    let read = documents(&mut source, &mut Unpacker::new(sink, in_folder));
    if bytes.limit() == 0 { Err(too_long(name)) } else { read }
}

fn documents(source: &mut Source<'_>, unpacker: &mut Unpacker<'_>) -> Result<(), Error> {
    let mut aliases = yaml::Allowance::default();
    loop {
        // Indentation matters to YAML, so what is read to tell the two apart is kept.
        let (line, mut start) = (source.place.line, Vec::new());
        let Some(first) = source.blanks(&mut start)? else { return Ok(()) };
        if source.buffer()?.starts_with(logs::START) {
            logs::skip(source)?;
            continue;
        }
        if matches!(first, b'{' | b'[') {
            let opened = source.place.clone();
            source.take(1, &mut start);
            if matches!((first, source.blanks(&mut start)?), (b'{', Some(b'"')) | (b'[', Some(b'{'))) {
                json::document(first, &opened, source, unpacker)?;
                continue;
            }
        }
        yaml::document(&start, line, source, &mut aliases, unpacker)?;
    }
}

/// What serde_json says, without a position that counts from the start of one value.
fn json_cause(error: &serde_json::Error) -> String {
    let mut text = error.to_string();
    text.truncate(text.rfind(" at line ").unwrap_or(text.len()));
    text
}

/// The part of `line` around a byte, for the end of a message, with whatever is invisible spelt out.
fn excerpt(line: &str, byte: usize) -> String {
    let near = &line[line.floor_char_boundary(byte.saturating_sub(40))..];
    let near = near[..near.floor_char_boundary(80)].trim_matches([' ', '\r']);
    let shown = |character: char| match character {
        '"' | '\'' | '\\' => character.to_string(),
        _ => character.escape_debug().to_string(),
    };
    if near.is_empty() { String::new() } else { format!(", near `{}`", near.chars().map(shown).collect::<String>()) }
}

/// UTF-8, and the line that comes next.
struct Source<'a> {
    text: &'a mut dyn Read,
    window: Vec<u8>,
    unread: Range<usize>,
    ended: bool,
    place: Place,
}

impl Source<'_> {
    /// The next bytes: enough to see whether a document or a log begins here, unless the text ends sooner.
    fn buffer(&mut self) -> Result<&[u8], Error> {
        self.at_least(logs::START.len())
    }

    /// The next `count` bytes or more, unless the text ends sooner.
    fn at_least(&mut self, count: usize) -> Result<&[u8], Error> {
        while self.unread.len() < count && !self.ended {
            if self.unread.end == self.window.len() {
                self.window.copy_within(self.unread.clone(), 0);
                self.unread = 0..self.unread.len();
            }
            let read = self.text.read(&mut self.window[self.unread.end..]);
            let read = read.map_err(|error| Error::at(&self.place.source, error))?;
            self.unread.end += read;
            self.ended = read == 0;
        }
        Ok(&self.window[self.unread.clone()])
    }

    /// The text of an earlier line, if it is still in the window.
    fn text_of(&self, line: u64) -> Option<Cow<'_, str>> {
        let back = self.place.line.checked_sub(line)? as usize;
        self.window[..self.unread.start].rsplit(|byte| *byte == b'\n').nth(back).map(String::from_utf8_lossy)
    }

    /// Moves `count` buffered bytes to the end of `taken`.
    fn take(&mut self, count: usize, taken: &mut Vec<u8>) {
        taken.extend_from_slice(&self.window[self.unread.start..][..count]);
        self.skip(count);
    }

    /// Drops `count` buffered bytes.
    fn skip(&mut self, count: usize) {
        let bytes = &self.window[self.unread.start..][..count];
        self.place.line += memchr::memchr_iter(b'\n', bytes).count() as u64;
        self.unread.start += count;
    }

    /// Moves white space to the end of `taken`, and returns the byte after it.
    fn blanks(&mut self, taken: &mut Vec<u8>) -> Result<Option<u8>, Error> {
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

#[cfg(test)]
mod tests;
