//! A list, in pages. Each page is decoded as it arrives, so that it is never in memory whole.

use std::io::Write;
use std::time::Duration;

use flate2::write::GzDecoder;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, HeaderValue};
use serde::Deserialize;
use stowage_model::decode::protobuf::Schema;

use super::split;
use crate::backoff::retry;
use crate::client::{Call, CallError, Client, Response};
use crate::paths::{Resource, escape};
use crate::protobuf;

pub(super) const PAGE: usize = 1000;
/// How often a page is asked for again after a 429, as in client-go.
const MOST_RETRIES: u32 = 10;
const GZIP: HeaderValue = HeaderValue::from_static("gzip");

#[derive(Deserialize)]
struct Page {
    metadata: PageMeta,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMeta {
    /// A kind that cannot be watched has none.
    #[serde(default)]
    resource_version: String,
    #[serde(default)]
    r#continue: String,
}

/// A page that is being read, in the encoding that the server chose.
enum Items {
    Json(split::Items),
    Protobuf(protobuf::Items),
}

impl Items {
    fn feed(&mut self, piece: &[u8], each: impl FnMut(&str) -> Result<(), CallError>) -> Result<(), CallError> {
        match self {
            Self::Json(items) => items.feed(piece, each),
            Self::Protobuf(items) => items.feed(piece, each),
        }
    }

    fn finish(self) -> Result<PageMeta, CallError> {
        match self {
            Self::Json(items) => {
                Ok(serde_json::from_slice::<Page>(items.rest()).map_err(CallError::malformed)?.metadata)
            }
            Self::Protobuf(items) => {
                items.finish().map(|(resource_version, r#continue)| PageMeta { resource_version, r#continue })
            }
        }
    }
}

/// Hands each object's JSON to `each`, and returns the version to watch from. It fails after `timeout` of silence.
pub(crate) async fn list(
    client: &Client,
    resource: Resource,
    timeout: Duration,
    each: impl FnMut(&str) -> Result<(), CallError>,
) -> Result<String, CallError> {
    list_at(client, &(resource.all() + "?"), None, timeout, each).await
}

/// The same for a `path` that ends in `?`, or in a query and `&`. With a `schema`, objects may have only its fields.
pub(crate) async fn list_at(
    client: &Client,
    path: &str,
    schema: Option<Schema>,
    timeout: Duration,
    mut each: impl FnMut(&str) -> Result<(), CallError>,
) -> Result<String, CallError> {
    let mut query = format!("limit={PAGE}");
    loop {
        let mut response = open_page(client, &format!("{path}{query}"), schema.is_some(), timeout).await?;
        let mut items = match schema.filter(|_| response.is_protobuf()) {
            Some(schema) => Items::Protobuf(protobuf::Items::new(schema)),
            None => Items::Json(split::Items::default()),
        };
        // The server sends a small page as it is, even when asked for gzip.
        let is_compressed = response.headers().get(CONTENT_ENCODING) == Some(&GZIP);
        let mut gzip = is_compressed.then(|| GzDecoder::new(Vec::new()));
        while let Some(piece) = response.chunk().await? {
            match &mut gzip {
                Some(gzip) => inflate(gzip, &piece, |text| items.feed(text, &mut each))?,
                None => items.feed(&piece, &mut each)?,
            }
            response.extend(timeout);
        }
        if let Some(gzip) = gzip {
            items.feed(&gzip.finish().map_err(CallError::malformed)?, &mut each)?;
        }
        let metadata = items.finish()?;
        if metadata.r#continue.is_empty() {
            return Ok(metadata.resource_version);
        }
        query = format!("limit={PAGE}&continue={}", escape(&metadata.r#continue));
    }
}

/// Hands on what `piece` expands to, a buffer at a time, so that no piece can fill the memory.
fn inflate(
    gzip: &mut GzDecoder<Vec<u8>>,
    mut piece: &[u8],
    mut each: impl FnMut(&[u8]) -> Result<(), CallError>,
) -> Result<(), CallError> {
    while !piece.is_empty() {
        let taken = gzip.write(piece).map_err(CallError::malformed)?;
        if taken == 0 {
            return Err(CallError::malformed("a list goes on after the end of its gzip stream"));
        }
        piece = &piece[taken..];
        each(gzip.get_ref())?;
        gzip.get_mut().clear();
    }
    Ok(())
}

/// The `resourceVersion` that a consistent list of `resource` would have now.
pub(super) async fn current_version(
    client: &Client,
    resource: Resource,
    timeout: Duration,
) -> Result<String, CallError> {
    let Page { metadata } = client.json(Call::get(format!("{}?limit=1", resource.all())).within(timeout)).await?;
    Ok(metadata.resource_version)
}

/// Waits out a server that sheds load. If each 429 cost the pages so far, a long list might never end.
async fn open_page(client: &Client, path: &str, in_protobuf: bool, timeout: Duration) -> Result<Response, CallError> {
    let open = || {
        let mut call = Call::get(path.to_owned()).preferring_protobuf(in_protobuf).within(timeout);
        if client.compresses_lists {
            call = call.header(ACCEPT_ENCODING, GZIP);
        }
        client.open(call)
    };
    retry(MOST_RETRIES, |failure| failure.code() == Some(429), open).await
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    use serde_json::json;
    use stowage_model::Api;

    use super::*;
    use crate::mock::{Mock, Reply};

    #[tokio::test]
    async fn a_page_that_is_turned_away_does_not_cost_those_before_it() {
        let page = |item: u8, next: &str| {
            Reply::With(200, json!({"items": [{"n": item}], "metadata": {"resourceVersion": "7", "continue": next}}))
        };
        let is_busy = AtomicBool::new(true);
        let server = Mock::start(move |line, _| match line.ends_with("&continue=a%2Bb") {
            false => page(1, "a+b"),
            true if is_busy.swap(false, SeqCst) => Reply::With(429, json!({})),
            true => page(2, ""),
        });
        let (client, mut items) = (server.await.client(), String::new());
        let keep = |json: &str| {
            items.push_str(json);
            Ok(())
        };
        assert_eq!(list(&client, Resource::of(&Api::PODS), Duration::from_secs(20), keep).await.unwrap(), "7");
        assert_eq!(items, r#"{"n":1}{"n":2}"#);
    }

    #[tokio::test]
    async fn a_compressed_list_is_read_whole() {
        let sent: Vec<_> = (0..20_000).map(|number| json!({"n": number})).collect();
        let page = json!({"items": sent, "metadata": {"resourceVersion": "7"}});
        let mut client = Mock::start(move |_, _| Reply::Compressed(page.clone())).await.client();
        client.compresses_lists = true;
        let mut items = Vec::<serde_json::Value>::new();
        let keep = |json: &str| {
            items.push(json.parse().unwrap());
            Ok(())
        };
        assert_eq!(list(&client, Resource::of(&Api::PODS), Duration::from_secs(20), keep).await.unwrap(), "7");
        assert_eq!(items, sent);
    }
}
