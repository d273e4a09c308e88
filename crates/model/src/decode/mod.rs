//! Turns the API's JSON into the model, and lends its tools to whoever implements [`Object`](crate::Object).
//!
//! Wire types are lenient: unknown fields are skipped without being stored, `null` is as good as absent, and strings
//! are borrowed from the JSON. [`Meta`](crate::Meta), [`Labels`](crate::Labels), [`Selector`](crate::Selector),
//! [`NodeSelector`](crate::NodeSelector), [`Taint`](crate::Taint), [`Toleration`](crate::Toleration) and
//! [`Quantity`](crate::Quantity) deserialize from the API's form too.

/// Declares wire structs: every field is optional, named in camel case, and may borrow for `'a`.
macro_rules! wire {
    ($($(#[$attribute:meta])* $visibility:vis struct $name:ident $(<$life:lifetime>)? { $($fields:tt)* })*) => {$(
        wire!(@one $(#[$attribute])* $visibility $name [$($life)?] { $($fields)* });
    )*};
    (@one $(#[$attribute:meta])* $visibility:vis $name:ident [] { $($fields:tt)* }) => {
        $(#[$attribute])*
        #[derive(Default, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase", expecting = "a map")]
        $visibility struct $name { $($fields)* }
    };
    (@one $(#[$attribute:meta])* $visibility:vis $name:ident [$life:lifetime] { $($fields:tt)* }) => {
        $(#[$attribute])*
        #[derive(Default, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"), expecting = "a map")]
        $visibility struct $name<$life> { $($fields)* }
    };
}

mod duration;
#[cfg(test)]
mod fuzz;
mod metadata;
mod node;
mod placement;
mod pod;
mod pod_wire;
pub mod protobuf;
mod quota;
mod requests;
mod salvage;
mod scan;
mod selectors;
#[cfg(test)]
mod tests;
mod wire;

use std::sync::{Arc, LazyLock};

pub use duration::GoDuration;
pub use metadata::{Metadata, OwnerReference};
pub use scan::JsonScanner;
use serde::Deserialize;
use serde_json::value::RawValue;
pub use wire::{List, Map, ResourceList, Size, Text, Timestamp, or_default};

use crate::{Interner, Labels, Name, Shared};

/// Why an object could not be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(pub String);

/// Reads a `T`. An error names the field's path, the value and the cause.
pub fn from_json<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, DecodeError> {
    serde_json::from_str(json).map_err(|error| locate::<T>(json, &error))
}

/// Tracking the path is slow, so it is done on a second reading.
#[cold]
fn locate<'a, T: Deserialize<'a>>(json: &'a str, error: &serde_json::Error) -> DecodeError {
    const MAX_CHARS: usize = 400;
    let mut cause = error.to_string();
    // The object may have been cut from a list, or converted from YAML, so its lines mean nothing to the reader.
    cause.truncate(cause.rfind(" at line ").unwrap_or(cause.len()));
    let tracked = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(json));
    let path = tracked.err().filter(|it| it.path().iter().len() > 0).map(|it| format!("{}: ", it.path()));
    DecodeError(path.unwrap_or_default().chars().chain(cause.chars()).take(MAX_CHARS).collect())
}

/// Decodes pods and nodes, sharing what they have in common.
#[derive(Default)]
pub struct Decoder {
    /// Shares equal parts between objects.
    pub interner: Interner,
    /// Keep all annotations, which no built-in plugin but `Expressions` needs.
    pub annotations: bool,
    /// Keep these annotations of pods in any case.
    pub pod_annotations: Vec<&'static str>,
    /// Keep what ResourceQuotas read of pods, for simulations.
    pub quota_use: bool,
    /// Keep the JSON of unbound pods, for extenders.
    pub pod_json: bool,
    /// Keep the JSON of nodes, for extenders that have no cache of their own.
    pub node_json: bool,
}

impl Decoder {
    fn annotations_of(&self, metadata: &Metadata<'_>, keys: &[&'static str]) -> Result<Shared<Labels>, DecodeError> {
        static NONE: LazyLock<Shared<Labels>> = LazyLock::new(Shared::default);
        if self.annotations {
            return Ok(self.interner.share(metadata.annotations()?.labels(&self.interner)));
        }
        let kept = if keys.is_empty() { Vec::new() } else { metadata.some_annotations(keys)? };
        if kept.is_empty() {
            return Ok(NONE.clone());
        }
        let named = kept.iter().map(|(key, value)| (Name::new_static(key), self.interner.name(value)));
        Ok(self.interner.share(named.collect()))
    }
}

fn keep(json: &str) -> Result<Arc<RawValue>, DecodeError> {
    from_json::<Box<RawValue>>(json).map(Arc::from)
}
