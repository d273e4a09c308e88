//! Cuts files into objects, each as JSON. Only one object is in memory at a time, however long a list is.

mod json;
mod lists;
mod logs;
mod messages;
mod source;
mod yaml;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use lists::Unpacker;
pub use lists::{Found, Sink};
use source::Source;
pub use source::line_breaks;
use walkdir::WalkDir;

use crate::{Error, limits};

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
    let (budget, cutter) = (yaml::Budget::default(), yaml::Cutter::new(yaml::PIECE_BYTES));
    let read = documents(&mut Source::new(name, &mut text), &budget, Some(cutter), &mut Unpacker::new(sink, in_folder));
    if bytes.limit() == 0 { Err(too_long(name)) } else { read }
}

fn documents(
    source: &mut Source<'_>,
    budget: &yaml::Budget,
    mut cutter: Option<yaml::Cutter>,
    unpacker: &mut Unpacker<'_>,
) -> Result<(), Error> {
    loop {
        // The bytes that are read to tell JSON from YAML are kept in `start`, since their indentation matters to YAML.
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
        if let Some(cutter) = cutter.as_mut().filter(|_| start.is_empty())
            && cutter.read_ahead(&mut start, source, budget, unpacker.sink)?
        {
            continue;
        }
        yaml::document(&start, line, source, budget, unpacker)?;
    }
}

#[cfg(test)]
mod tests;
