//! Questions to the API server about identities and permissions.

use std::time::Duration;

use http::Method;
use k8s_openapi::{ClusterResourceScope, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::backoff::Backoff;
use crate::client::{Call, CallError, Client, to_json};

pub(crate) const DEADLINE: Duration = Duration::from_secs(5);

/// Sends a review, and returns it with its `status` filled in.
pub(crate) async fn ask<R>(client: &Client, review: R) -> Result<R, CallError>
where
    R: Resource<Scope = ClusterResourceScope> + Serialize + DeserializeOwned,
{
    let path = format!("/apis/{}/{}", R::API_VERSION, R::URL_PATH_SEGMENT);
    client.json(Call::send(Method::POST, path, to_json(&review)).within(DEADLINE)).await
}

/// Asks until the server answers, or forbids the question.
pub(crate) async fn until_answered<T, F: Future<Output = Result<T, CallError>>>(
    ask: impl Fn() -> F,
) -> Result<T, CallError> {
    let mut backoff = Backoff::default();
    loop {
        match ask().await {
            Err(failure) if failure.code() != Some(403) => {
                tracing::warn!("cannot ask the API server about permissions and leases: {failure}");
                backoff.wait(failure.retry_after()).await;
            }
            answer => return answer,
        }
    }
}
