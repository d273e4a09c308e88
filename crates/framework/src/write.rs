//! Changes that plugins ask to have made in the cluster.

use std::fmt;
use std::sync::Arc;

use serde_json::Value;
use stowage_model::{Api, Meta};

/// Changes an object's JSON in place, or says why it no longer should be changed.
///
/// It runs on a fresh copy again after each conflict or lost reply, so it must accept an object that already shows
/// the change. If it changes nothing, nothing is written.
pub type Edit = Arc<dyn Fn(&mut Value) -> Result<(), String> + Send + Sync>;

/// One change to one object. It displays as the object's kind and name.
#[derive(Clone)]
pub struct Write {
    /// The object's kind.
    pub api: &'static Api,
    /// Its namespace, name and UID. Unless the UID is empty, another object of that name counts as absent.
    pub target: Meta,
    /// What to do.
    pub action: Action,
}

/// What a [`Write`] does.
#[derive(Clone)]
pub enum Action {
    /// Read, edit and update the object. It fails if the object is absent.
    Update(Edit),
    /// The same for its status.
    UpdateStatus(Edit),
    /// Create it from this JSON, to which `apiVersion` and `kind` are added. One that exists is left as it is.
    Create(Value),
    /// Delete it, if it is there.
    Delete,
}

impl Write {
    /// An update of the object `target`.
    pub fn update(
        api: &'static Api,
        target: &Meta,
        edit: impl Fn(&mut Value) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        Self { api, target: target.clone(), action: Action::Update(Arc::new(edit)) }
    }

    /// An update of the status of the object `target`.
    pub fn update_status(
        api: &'static Api,
        target: &Meta,
        edit: impl Fn(&mut Value) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        Self { api, target: target.clone(), action: Action::UpdateStatus(Arc::new(edit)) }
    }
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.api.kind, self.target)
    }
}

impl fmt::Debug for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.action {
            Action::Update(_) => "update",
            Action::UpdateStatus(_) => "update the status of",
            Action::Create(_) => "create",
            Action::Delete => "delete",
        };
        write!(f, "{verb} {self}")
    }
}
