//! One watch request, from its first line to its end.

use std::time::Duration;

use http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde_json::value::RawValue;
use stowage_engine::Event;
use stowage_model::decode::protobuf::Schema;

use super::split::Lines;
use crate::client::{Call, CallError, Client, Response};
use crate::decode::{ObjectDecoder, WatchedKind};
use crate::paths::{Resource, escape};
use crate::protobuf::Frames;

/// The server is asked to end a watch after this, since HTTP/1.1 has no other way to tell a quiet one from a dead one.
pub(super) const LIFETIME: Duration = Duration::from_secs(25);
/// A watch that has not ended this much later is dead.
const OVERTIME: Duration = Duration::from_secs(5);

pub(super) struct Stream {
    response: Response,
    framing: Framing,
}

/// How events are cut apart, in the encoding that the server chose.
enum Framing {
    Json(Lines),
    Protobuf(Frames),
}

impl Stream {
    pub(super) async fn open(
        client: &Client,
        resource: Resource,
        schema: Option<Schema>,
        version: &str,
        lifetime: Duration,
    ) -> Result<Self, CallError> {
        let (seconds, version) = (lifetime.as_secs(), escape(version));
        let query = format!("watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={version}");
        let call = Call::get(format!("{}?{query}", resource.all())).preferring_protobuf(schema.is_some());
        let response = client.open(call.within(lifetime + OVERTIME)).await?;
        let framing = match schema.filter(|_| response.is_protobuf()) {
            Some(schema) => Framing::Protobuf(Frames::new(schema)),
            None => Framing::Json(Lines::default()),
        };
        Ok(Self { response, framing })
    }

    /// Adds the events that come next, also when it fails, and returns whether more may follow. It is safe to cancel.
    /// It leaves the last object, which may be a bookmark, in `last`.
    pub(super) async fn read(
        &mut self,
        decoder: &ObjectDecoder,
        watched: WatchedKind,
        events: &mut Vec<Event>,
        last: &mut String,
    ) -> Result<bool, CallError> {
        let Some(piece) = self.response.chunk().await? else { return Ok(false) };
        let mut take = |change: &str, object: &str| {
            let event = match change {
                "ADDED" | "MODIFIED" => decoder.changed(watched, object).map(Some),
                "DELETED" => watched.deleted(object).map(Some),
                "BOOKMARK" => Ok(None),
                "ERROR" => return Err(error_in_stream(object)),
                other => return Err(CallError::malformed(format_args!("an event of the type {other:?}"))),
            };
            match event {
                Ok(event) => events.extend(event),
                Err(cause) => return decoder.skip(watched, object, cause),
            }
            object.clone_into(last);
            Ok(())
        };
        match &mut self.framing {
            Framing::Json(lines) => lines.feed(&piece, |line| split_line(line).and_then(|it| take(it.0, it.1)))?,
            Framing::Protobuf(frames) => frames.feed(&piece, take)?,
        }
        Ok(true)
    }
}

/// An event's type and object.
fn split_line(line: &str) -> Result<(&str, &str), CallError> {
    // The API server always writes `type` and then `object`, with no spaces, so its lines need no parsing.
    let cut = || {
        let (change, rest) = line.strip_prefix(r#"{"type":""#)?.split_once('"')?;
        Some((change, rest.strip_prefix(r#","object":"#)?.strip_suffix('}')?))
    };
    cut().map_or_else(|| parse_line(line), Ok)
}

fn parse_line(line: &str) -> Result<(&str, &str), CallError> {
    #[derive(Deserialize)]
    struct Line<'a> {
        r#type: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    serde_json::from_str(line).map(|line: Line| (line.r#type, line.object.get())).map_err(CallError::malformed)
}

fn error_in_stream(status: &str) -> CallError {
    let code = serde_json::from_str(status).ok().and_then(|status: serde_json::Value| status["code"].as_u64());
    let code = code.and_then(|code| StatusCode::from_u16(code.try_into().ok()?).ok());
    CallError::from_reply(code.unwrap_or(StatusCode::GONE), &HeaderMap::new(), status)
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
