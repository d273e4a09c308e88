//! A consistent list, in pages, of which none is ever held whole.

use std::time::Duration;

use serde::Deserialize;

use super::split::Items;
use crate::client::{Call, Client, Failure};
use crate::paths::{Resource, escape};

const PAGE: usize = 1000;

#[derive(Deserialize)]
struct Page {
    metadata: PageMeta,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMeta {
    resource_version: String,
    #[serde(default)]
    r#continue: String,
}

/// Hands each object's JSON to `each`, and returns the version to watch from. It fails after `patience` of silence.
pub(crate) async fn list(
    client: &Client,
    resource: Resource,
    patience: Duration,
    mut each: impl FnMut(&str) -> Result<(), Failure>,
) -> Result<String, Failure> {
    let mut query = format!("limit={PAGE}");
    loop {
        let mut response = client.open(Call::get(format!("{}?{query}", resource.all())).within(patience)).await?;
        let mut items = Items::default();
        while let Some(piece) = response.chunk().await? {
            items.feed(&piece, &mut each)?;
            response.extend(patience);
        }
        let Page { metadata } = serde_json::from_slice(items.rest()).map_err(Failure::garbled)?;
        if metadata.r#continue.is_empty() {
            return Ok(metadata.resource_version);
        }
        query = format!("limit={PAGE}&continue={}", escape(&metadata.r#continue));
    }
}
