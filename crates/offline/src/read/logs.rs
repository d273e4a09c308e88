//! Passes over the containers' logs that `kubectl cluster-info dump` prints between its lists.

use memchr::memmem;

use super::source::{LOOKAHEAD, Source};
use crate::Error;

/// How the line before a log begins. It goes on with `NAME of pod NAMESPACE/NAME ====`.
pub const START: &[u8] = b"==== START logs for container ";
const _: () = assert!(START.len() <= LOOKAHEAD);
const END: &[u8] = b"==== END logs for container ";

/// More than the longest names of a container, a namespace and a pod together.
const HEADING_BYTES: usize = 512;

/// Skips one log, from its `START` line through the `END` marker that names the same container.
///
/// A log may hold any bytes, and if it lacks a final newline the marker stands in the middle of a line.
pub fn skip(source: &mut Source<'_>) -> Result<(), Error> {
    let opened = source.place.clone();
    source.skip(START.len());
    let heading = source.at_least(HEADING_BYTES)?.iter().take(HEADING_BYTES);
    let container: Vec<u8> = heading.take_while(|byte| !b"\r\n".contains(byte)).copied().collect();
    let marker = [END, container.trim_ascii_end()].concat();
    let finder = memmem::Finder::new(&marker);
    loop {
        let buffer = source.at_least(marker.len())?;
        if let Some(at) = finder.find(buffer) {
            source.skip(at + marker.len());
            return Ok(());
        }
        if buffer.len() < marker.len() {
            return Err(Error::at(opened, "this log has no `==== END logs` line, so the dump was cut short"));
        }
        // The buffer may end in the first part of the marker.
        let searched = buffer.len() + 1 - marker.len();
        source.skip(searched);
    }
}
