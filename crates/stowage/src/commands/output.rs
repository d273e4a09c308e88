//! What the commands print: the result on standard output, and all else on standard error.

use std::io::{self, BufWriter, StdoutLock, Write};

use stowage_offline::{Remarks, printable};

/// The form of an answer.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Yaml,
}

/// The form of an answer that also has a page.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum FormatWithHtml {
    Table,
    Json,
    Yaml,
    Html,
}

/// Prints remarks on standard error.
pub fn remark(remarks: &Remarks) {
    tell("note", &remarks.notes);
    tell("warning", &remarks.warnings);
}

pub fn tell(level: &str, lines: &[String]) {
    // There is nobody to tell that standard error is closed.
    lines.iter().for_each(|line| drop(writeln!(io::stderr(), "{level}: {}", printable(line))));
}

/// Prints the result. A reader that has seen enough, such as `head`, is no error.
pub fn print(write: impl FnOnce(&mut BufWriter<StdoutLock<'static>>) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    write(&mut out).and_then(|()| out.flush()).or_else(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Ok(()),
        _ => Err(error),
    })
}

/// Writes as YAML the answer that `write_json` gives.
pub fn as_yaml(out: &mut impl Write, write_json: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> io::Result<()> {
    let mut json = Vec::new();
    write_json(&mut json)?;
    let answer: serde_json::Value = serde_json::from_slice(&json)?;
    out.write_all(serde_saphyr::to_string(&answer).map_err(io::Error::other)?.as_bytes())
}
