//! Questions to the API server about identities and rights.

use std::time::Duration;

use http::Request;
use http::header::CONTENT_TYPE;
use kube::Client;
use serde_json::{Value, json};

const DEADLINE: Duration = Duration::from_secs(5);

pub(crate) const TOKEN: Review = Review { group: "authentication.k8s.io", kind: "TokenReview" };
pub(crate) const ACCESS: Review = Review { group: "authorization.k8s.io", kind: "SubjectAccessReview" };
pub(crate) const OWN_ACCESS: Review = Review { group: "authorization.k8s.io", kind: "SelfSubjectAccessReview" };

/// A kind of question.
pub(crate) struct Review {
    group: &'static str,
    kind: &'static str,
}

/// Why a question got no answer.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ReviewError {
    #[error("no reply in {} s", DEADLINE.as_secs())]
    Late,
    #[error(transparent)]
    Request(#[from] http::Error),
    #[error(transparent)]
    Api(#[from] kube::Error),
}

impl ReviewError {
    pub(crate) fn code(&self) -> Option<u16> {
        if let Self::Api(kube::Error::Api(status)) = self { Some(status.code) } else { None }
    }
}

impl Review {
    /// Sends `spec`, and returns the reply's `status`.
    pub(crate) async fn ask(&self, client: &Client, spec: Value) -> Result<Value, ReviewError> {
        let body = json!({"apiVersion": format!("{}/v1", self.group), "kind": self.kind, "spec": spec});
        let request = Request::post(format!("/apis/{}/v1/{}s", self.group, self.kind.to_lowercase()))
            .header(CONTENT_TYPE, "application/json")
            .body(body.to_string().into_bytes())?;
        Ok(send(client, request).await?.get_mut("status").map(Value::take).unwrap_or_default())
    }
}

/// Reads `path`, which is absent if the server does not know it.
pub(crate) async fn get(client: &Client, path: &str) -> Result<Option<Value>, ReviewError> {
    match send(client, Request::get(path).body(Vec::new())?).await {
        Err(error) if error.code() == Some(404) => Ok(None),
        other => other.map(Some),
    }
}

async fn send(client: &Client, request: Request<Vec<u8>>) -> Result<Value, ReviewError> {
    Ok(tokio::time::timeout(DEADLINE, client.request(request)).await.map_err(|_| ReviewError::Late)??)
}
