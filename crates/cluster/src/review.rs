//! Questions to the API server about identities and rights.

use std::time::Duration;

use http::Method;
use serde_json::{Value, json};

use crate::client::{Call, Client, Failure};

pub(crate) const DEADLINE: Duration = Duration::from_secs(5);

pub(crate) const TOKEN: Review = Review { group: "authentication.k8s.io", kind: "TokenReview" };
pub(crate) const ACCESS: Review = Review { group: "authorization.k8s.io", kind: "SubjectAccessReview" };
pub(crate) const OWN_ACCESS: Review = Review { group: "authorization.k8s.io", kind: "SelfSubjectAccessReview" };
pub(crate) const OWN_RULES: Review = Review { group: "authorization.k8s.io", kind: "SelfSubjectRulesReview" };

/// A kind of question.
pub(crate) struct Review {
    group: &'static str,
    kind: &'static str,
}

impl Review {
    /// Sends `spec`, and returns the reply's `status`.
    pub(crate) async fn ask(&self, client: &Client, spec: Value) -> Result<Value, Failure> {
        let body = json!({"apiVersion": format!("{}/v1", self.group), "kind": self.kind, "spec": spec});
        let path = format!("/apis/{}/v1/{}s", self.group, self.kind.to_lowercase());
        let mut reply: Value = client.json(Call::send(Method::POST, path, body.to_string()).within(DEADLINE)).await?;
        Ok(reply.get_mut("status").map(Value::take).unwrap_or_default())
    }
}
