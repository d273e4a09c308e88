//! One watch request, from its first line to its end.

use std::time::Duration;

use http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde_json::value::RawValue;
use stowage_engine::Event;

use super::split::Lines;
use super::subject::{Reader, Subject, meta_of};
use crate::client::{Call, Client, Failure, Response};
use crate::paths::{Resource, escape};

/// The server is asked to end a watch after this, since HTTP/1.1 has no other way to tell a quiet one from a dead one.
const LIFETIME: Duration = Duration::from_secs(25);
/// A watch that has not ended this much later is dead.
const OVERTIME: Duration = Duration::from_secs(5);

pub(super) struct Stream {
    response: Response,
    lines: Lines,
    /// The last object that was handed on. Its version is read once, at the end, to spare a parse of every other.
    last: String,
}

impl Stream {
    pub(super) async fn open(client: &Client, resource: Resource, version: &str) -> Result<Self, Failure> {
        let (seconds, version) = (LIFETIME.as_secs(), escape(version));
        let query = format!("watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={version}");
        let response =
            client.open(Call::get(format!("{}?{query}", resource.all())).within(LIFETIME + OVERTIME)).await?;
        Ok(Self { response, lines: Lines::default(), last: String::new() })
    }

    /// Adds the events that come next, also when it fails, and returns whether more may follow. It is safe to cancel.
    pub(super) async fn read(
        &mut self,
        reader: &Reader,
        subject: Subject,
        events: &mut Vec<Event>,
    ) -> Result<bool, Failure> {
        let Some(piece) = self.response.chunk().await? else { return Ok(false) };
        self.lines.feed(&piece, |line| {
            let (change, object) = split_line(line)?;
            let event = match change {
                "ADDED" | "MODIFIED" => reader.changed(subject, object).map(Some),
                "DELETED" => subject.deleted(object).map(Some),
                "BOOKMARK" => Ok(None),
                "ERROR" => return Err(error_in_stream(object)),
                other => return Err(Failure::garbled(format_args!("an event of the type {other:?}"))),
            };
            match event {
                Ok(event) => events.extend(event),
                Err(cause) => return reader.skip(subject, object, cause),
            }
            object.clone_into(&mut self.last);
            Ok(())
        })?;
        Ok(true)
    }

    /// The version from which to resume, if anything came.
    pub(super) fn version(&self) -> Option<String> {
        meta_of(&self.last).ok().filter(|last| last.version > 0).map(|last| last.version.to_string())
    }
}

/// An event's type and object.
fn split_line(line: &str) -> Result<(&str, &str), Failure> {
    // The API server's own layout can be cut apart unparsed.
    let cut = || {
        let (change, rest) = line.strip_prefix(r#"{"type":""#)?.split_once('"')?;
        Some((change, rest.strip_prefix(r#","object":"#)?.strip_suffix('}')?))
    };
    cut().map_or_else(|| parse_line(line), Ok)
}

fn parse_line(line: &str) -> Result<(&str, &str), Failure> {
    #[derive(Deserialize)]
    struct Line<'a> {
        r#type: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    serde_json::from_str(line).map(|line: Line| (line.r#type, line.object.get())).map_err(Failure::garbled)
}

fn error_in_stream(status: &str) -> Failure {
    let code = serde_json::from_str(status).ok().and_then(|status: serde_json::Value| status["code"].as_u64());
    let code = code.and_then(|code| StatusCode::from_u16(code.try_into().ok()?).ok());
    Failure::from_reply(code.unwrap_or(StatusCode::GONE), &HeaderMap::new(), status)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cutting_a_line_gives_what_parsing_it_does() {
        let object = r#"{"a":"\"},\"object\":","type":{}}"#;
        for line in [
            format!(r#"{{"type":"ADDED","object":{object}}}"#),
            format!(r#"{{"object":{object},"type":"ADDED"}}"#),
            format!(r#"{{"type": "ADDED", "object": {object}}} "#),
        ] {
            assert_eq!(split_line(&line).unwrap(), ("ADDED", object));
            assert_eq!(parse_line(&line).unwrap(), ("ADDED", object));
        }
    }
}
