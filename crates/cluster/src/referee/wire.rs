//! The parts of an `AdmissionReview` that the referee reads and writes.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use stowage_engine::Ruling;
use stowage_model::{Name, Uid};

#[derive(Deserialize)]
pub(super) struct AdmissionReview<'a> {
    #[serde(borrow)]
    pub request: AdmissionRequest<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct AdmissionRequest<'a> {
    /// Of the review, not of its object.
    pub uid: Uid,
    pub kind: GroupVersionKind,
    pub namespace: Name,
    #[serde(default)]
    pub dry_run: bool,
    #[serde(borrow)]
    pub object: &'a RawValue,
}

#[derive(Deserialize)]
pub(super) struct GroupVersionKind {
    pub kind: Name,
}

#[derive(Deserialize)]
pub(super) struct Binding {
    pub metadata: Reference,
    pub target: Reference,
}

#[derive(Deserialize)]
pub(super) struct Reference {
    pub name: Name,
    /// Empty if the client gave none, or used the older URL, `bindings`.
    #[serde(default)]
    pub uid: Uid,
}

/// The answer to the review with this UID.
pub(super) fn answer(uid: &Uid, ruling: Ruling) -> Value {
    let response = match ruling {
        Ruling::Allowed => json!({"uid": uid, "allowed": true}),
        // Not 409, after which a client may send the same write again at once.
        Ruling::Refused(message) => json!({"uid": uid, "allowed": false, "status": {"code": 403, "message": message}}),
    };
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}
