//! Claims, volumes and the objects that describe storage drivers.

use crate::{Api, DecodeError, Interner, Meta, Object};

/// A disk that a pod names directly.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum InlineVolume {}

/// A PersistentVolumeClaim.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claim {
    /// Its identity.
    pub meta: Meta,
}

impl Object for Claim {
    const API: Api = Api::v1("", "PersistentVolumeClaim", "persistentvolumeclaims").namespaced();

    fn decode(_json: &str, _interner: &Interner) -> Result<Self, DecodeError> {
        Err(DecodeError("claims cannot be decoded yet".into()))
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
