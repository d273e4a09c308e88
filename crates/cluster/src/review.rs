//! Questions to the API server about identities and rights.

use std::time::Duration;

use http::Method;
use k8s_openapi::{ClusterResourceScope, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::client::{Call, Client, Failure, to_json};

pub(crate) const DEADLINE: Duration = Duration::from_secs(5);

/// Sends a review, and returns it with its `status` filled in.
pub(crate) async fn ask<R>(client: &Client, review: R) -> Result<R, Failure>
where
    R: Resource<Scope = ClusterResourceScope> + Serialize + DeserializeOwned,
{
    let path = format!("/apis/{}/{}", R::API_VERSION, R::URL_PATH_SEGMENT);
    client.json(Call::send(Method::POST, path, to_json(&review)).within(DEADLINE)).await
}
