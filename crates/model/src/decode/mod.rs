//! Turns the API's JSON into the model.

use crate::{Interner, Node, Pod};

/// Why an object could not be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(pub String);

/// Decodes pods and nodes, sharing what they have in common.
#[derive(Default)]
pub struct Decoder {
    /// Shares equal parts between objects.
    pub interner: Interner,
    /// Keep annotations, which no built-in plugin but `Expressions` reads.
    pub annotations: bool,
    /// Keep the JSON of unbound pods, for extenders.
    pub pod_json: bool,
    /// Keep the JSON of nodes, for extenders that have no cache of their own.
    pub node_json: bool,
}

impl Decoder {
    /// Reads a Pod, and fails on any field that cannot be understood.
    pub fn pod(&self, _json: &str) -> Result<Pod, DecodeError> {
        Err(DecodeError("pods cannot be decoded yet".into()))
    }

    /// Reads what it can of a Pod that [`Decoder::pod`] refused, with the cause in its `fault`. If it is bound, it
    /// takes all of its node's room. Returns nothing if not even its identity can be read.
    pub fn salvage_pod(&self, _json: &str, _cause: &DecodeError) -> Option<Pod> {
        None
    }

    /// Reads a Node.
    pub fn node(&self, _json: &str) -> Result<Node, DecodeError> {
        Err(DecodeError("nodes cannot be decoded yet".into()))
    }
}
