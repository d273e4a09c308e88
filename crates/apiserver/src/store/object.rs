//! An object other than a pod or a node.

use std::sync::{Arc, OnceLock};

use serde_json::Value;
use stowage_model::{AnyObject, Api, DecodeError, Interner, Kind, Meta, Object};

/// One version of an object. It is kept as text, since most objects of a large dump are never written to.
#[derive(Debug)]
pub struct StoredObject {
    api: &'static Api,
    meta: Meta,
    text: Box<str>,
    parsed: OnceLock<Value>,
    /// One for each kind that reads its API.
    decoded: Box<[Arc<dyn AnyObject>]>,
}

impl StoredObject {
    /// Decodes `json` for each of `kinds` that reads `api`. The JSON must show the identity in `meta`.
    pub fn new(
        api: &'static Api,
        mut meta: Meta,
        json: Box<str>,
        kinds: &[Kind],
        interner: &Interner,
    ) -> Result<Self, DecodeError> {
        let readers = kinds.iter().filter(|kind| kind.api.is_same(api));
        let decoded: Box<[_]> = readers.map(|kind| kind.decode(&json, interner)).collect::<Result<_, _>>()?;
        for object in &decoded {
            meta.version = meta.version.max(object.identity().version);
        }
        Ok(Self { api, meta, text: json, parsed: OnceLock::new(), decoded })
    }

    /// Its identity.
    pub fn meta(&self) -> &Meta {
        &self.meta
    }

    /// The object, as JSON.
    pub fn json(&self) -> &Value {
        self.parsed.get_or_init(|| self.to_json())
    }

    /// A copy to edit, which unlike [`StoredObject::json`] is not kept.
    pub(crate) fn to_json(&self) -> Value {
        match self.parsed.get() {
            Some(parsed) => parsed.clone(),
            None => serde_json::from_str(&self.text).unwrap_or_default(),
        }
    }

    /// The object as a `T`, if a plugin watches that kind.
    pub fn typed<T: Object>(&self) -> Option<&T> {
        self.decoded.iter().find_map(|object| object.downcast_ref())
    }

    pub(super) fn api(&self) -> &'static Api {
        self.api
    }

    pub(super) fn decoded(&self) -> &[Arc<dyn AnyObject>] {
        &self.decoded
    }
}
