//! The names in an object's metadata, read without decoding the rest.

use serde::Deserialize;
use stowage_model::Name;
use stowage_model::decode::{Text, from_json};

use crate::error::Cause;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"), expecting = "a map")]
pub struct Identity<'a> {
    pub name: Text<'a>,
    pub generate_name: Text<'a>,
    pub namespace: Text<'a>,
    pub uid: Text<'a>,
}

impl<'a> Identity<'a> {
    pub fn of(json: &'a str) -> Result<Self, stowage_model::DecodeError> {
        #[derive(Deserialize)]
        #[serde(bound(deserialize = "'de: 'a"))]
        struct Object<'a> {
            metadata: Option<Identity<'a>>,
        }
        Ok(from_json::<Object>(json)?.metadata.unwrap_or_default())
    }
}

/// `name`, or else the `generateName` in `prefix` with the object's number, so that every run gives the same name.
pub fn name_or_generated(name: &str, prefix: &str, order: usize) -> Result<Name, Cause> {
    match (name, prefix) {
        ("", "") => Err("metadata.name: every object needs a name".into()),
        ("", prefix) => Ok(format!("{prefix}{order:05}").into()),
        (name, _) => Ok(name.into()),
    }
}
