//! The log of `run`, on standard error.

use stowage_offline::printable;
use tracing::Level;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::debug_fn;
use tracing_subscriber::fmt::{self, MakeWriter};
use tracing_subscriber::prelude::*;

/// Starts the log, unless a custom build has done so. `verbosity` is kube-scheduler's `-v`.
pub(crate) fn init(verbosity: u8, json: bool) {
    subscriber(verbosity, json, std::io::stderr).try_init().ok();
}

fn subscriber<W>(verbosity: u8, json: bool, writer: W) -> impl tracing::Subscriber + Send + Sync
where
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    let level = match verbosity {
        0..4 => Level::INFO,
        4..6 => Level::DEBUG,
        6.. => Level::TRACE,
    };
    let layer = fmt::layer().with_writer(writer).with_ansi(false).with_target(false);
    // Text from the cluster must neither forge a line nor reach a terminal as a control sequence.
    let escaped = debug_fn(|line, field, value| match (field.name(), printable(&format!("{value:?}"))) {
        ("message", text) => line.write_str(&text),
        (name, text) => write!(line, "{name}={text}"),
    });
    let layer =
        if json { layer.json().flatten_event(true).boxed() } else { layer.fmt_fields(escaped.delimited(" ")).boxed() };
    tracing_subscriber::registry().with(layer).with(Targets::new().with_default(level))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    fn log(verbosity: u8, json: bool) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        tracing::subscriber::with_default(subscriber(verbosity, json, Arc::new(file.reopen().unwrap())), || {
            let odd = "a\nINFO forged \u{1b}[2J";
            tracing::warn!(pod = %odd, "cause: {odd}");
            tracing::debug!("detail");
        });
        std::fs::read_to_string(file).unwrap()
    }

    #[test]
    fn cluster_text_stays_on_its_line() {
        let (text, escaped) = (log(0, false), r"a\nINFO forged \u{1b}[2J");
        assert!(text.ends_with(&format!("WARN cause: {escaped} pod={escaped}\n")), "{text}");
        let json: serde_json::Value = serde_json::from_str(&log(0, true)).unwrap();
        assert_eq!(json["pod"], "a\nINFO forged \u{1b}[2J");
    }

    #[test]
    fn detail_starts_at_level_four() {
        assert_eq!([3, 4].map(|verbosity| log(verbosity, false).contains("detail")), [false, true]);
    }
}
