//! Turns a record into the object that the API server would hold.

use std::sync::Arc;

use stowage_apiserver::StoredObject;
use stowage_model::{Decoder, Kind, Meta};

use crate::records::Record;
use crate::{Error, edit, kinds};

/// `record` with its whole identity, and decoded for each of `kinds` that reads it. None if no kind does.
pub fn decode(mut record: Record, kinds: &[Kind], decoder: &Decoder) -> Result<Option<Arc<StoredObject>>, Error> {
    if !kinds.iter().any(|kind| kind.api.is_same(record.api)) {
        return Ok(None);
    }
    if !record.stored {
        let Meta { namespace, name, uid, .. } = record.meta.clone();
        let is_namespace = record.api.is_same(&kinds::NAMESPACES);
        record.edit(|object| {
            for (field, value) in [("namespace", &*namespace), ("name", &*name), ("uid", &*uid)] {
                *edit::at(object, &["metadata", field]) = value.into();
            }
            if is_namespace {
                *edit::at(object, &["metadata", "labels", "kubernetes.io/metadata.name"]) = name.as_str().into();
            }
        })?;
    }
    let json = std::mem::take(&mut record.json);
    let stored = StoredObject::new(record.api, record.meta.clone(), json, kinds, &decoder.interner);
    Ok(Some(Arc::new(stored.map_err(|cause| record.blame(cause))?)))
}
