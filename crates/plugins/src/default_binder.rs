//! DefaultBinder: binds every pod through the API server.

use stowage_framework::{Bind, Binding, Plugin};
use stowage_model::{Node, Pod};

use crate::NoArgs;

pub fn plugin(_: NoArgs) -> Result<Plugin, String> {
    Ok(Plugin::new().ignores_annotations().bind(Binder))
}

struct Binder;

impl Bind for Binder {
    fn bind(&self, _: &Pod, _: &Node) -> Option<Binding> {
        Some(Binding::default())
    }
}
