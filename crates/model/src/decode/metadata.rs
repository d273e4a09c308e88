//! An object's `metadata`.

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{DecodeError, List, Map, Text, Timestamp, from_json};
use crate::{Api, Interner, Meta, Name, Owner, Version};

/// An object's `metadata`, borrowed from its JSON.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"), expecting = "a map")]
pub struct Metadata<'a> {
    /// `name`.
    pub name: Text<'a>,
    /// `namespace`.
    pub namespace: Text<'a>,
    /// `uid`.
    pub uid: Text<'a>,
    /// `labels`.
    pub labels: Map<'a>,
    /// `ownerReferences`.
    pub owner_references: List<OwnerReference<'a>>,
    /// `finalizers`.
    pub finalizers: List<Text<'a>>,
    resource_version: Text<'a>,
    annotations: Option<&'a RawValue>,
    creation_timestamp: Option<&'a RawValue>,
    deletion_timestamp: Option<&'a RawValue>,
}

/// One of `ownerReferences`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"), expecting = "a map")]
pub struct OwnerReference<'a> {
    /// `apiVersion`.
    pub api_version: Text<'a>,
    /// `kind`.
    pub kind: Text<'a>,
    /// `name`.
    pub name: Text<'a>,
    /// `uid`.
    pub uid: Text<'a>,
    /// `controller`.
    pub controller: Option<bool>,
}

impl<'a> Metadata<'a> {
    /// The identity of an object of `api`. One that needs a namespace and has none is in `default`.
    pub fn meta(&self, api: &Api) -> Meta {
        let namespace = if api.namespaced { self.namespace_or_default().into() } else { Name::default() };
        Meta { namespace, name: self.name.name(), uid: self.uid.uid(), version: self.version() }
    }

    /// The namespace, or `default`.
    pub(super) fn namespace_or_default(&self) -> &str {
        self.namespace.given().unwrap_or("default")
    }

    /// `resourceVersion`, or 0.
    pub fn version(&self) -> Version {
        self.resource_version.parse().unwrap_or(0)
    }

    /// The controlling owner.
    pub fn controller(&self, interner: &Interner) -> Option<Owner> {
        let owner = self.owner_references.iter().find(|owner| owner.controller == Some(true))?;
        let [api_version, kind, name] = [&owner.api_version, &owner.kind, &owner.name].map(|text| interner.name(text));
        Some(Owner { api_version, kind, name, uid: owner.uid.uid() })
    }

    /// `annotations`. They can be large, and are read only here.
    pub fn annotations(&self) -> Result<Map<'a>, DecodeError> {
        lazily(self.annotations, "annotations")
    }

    /// `creationTimestamp`.
    pub fn created(&self) -> Result<Option<Timestamp>, DecodeError> {
        lazily(self.creation_timestamp, "creationTimestamp")
    }

    /// `deletionTimestamp`, if it can be read.
    pub fn deleted(&self) -> Option<Timestamp> {
        lazily(self.deletion_timestamp, "deletionTimestamp").ok()?
    }

    /// The annotations with these keys. The values of others, which can be large, are skipped unread.
    pub(super) fn some_annotations(&self, keys: &[&'static str]) -> Result<Vec<(&'static str, Text<'a>)>, DecodeError> {
        let all: Map<'a, &'a RawValue> = lazily(self.annotations, "annotations")?;
        let present = keys.iter().filter_map(|key| Some((*key, *all.get(key)?)));
        present.map(|(key, raw)| Ok((key, lazily(Some(raw), format_args!("annotations.{key}"))?))).collect()
    }

    /// Whether it has a `deletionTimestamp`.
    pub fn is_terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }
}

fn lazily<'a, T: Deserialize<'a> + Default>(
    raw: Option<&'a RawValue>,
    field: impl std::fmt::Display,
) -> Result<T, DecodeError> {
    let read = raw.map_or_else(|| Ok(T::default()), |raw| from_json(raw.get()));
    read.map_err(|error| DecodeError(format!("metadata.{field}: {error}")))
}

/// Reads `metadata` as it stands. [`Metadata::meta`] also gives an absent namespace its default.
impl<'de> Deserialize<'de> for Meta {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"), expecting = "a map")]
        struct Identity<'a> {
            namespace: Text<'a>,
            name: Text<'a>,
            uid: Text<'a>,
            resource_version: Text<'a>,
        }
        let Identity { namespace, name, uid, resource_version } = Identity::deserialize(deserializer)?;
        let version = resource_version.parse().unwrap_or(0);
        Ok(Self { namespace: namespace.name(), name: name.name(), uid: uid.uid(), version })
    }
}
