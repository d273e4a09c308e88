//! NodeName. A pod with `spec.nodeName` is already bound and reaches no filter, so the plugin needs no stage. It exists
//! because configurations name it.

use stowage_framework::Plugin;

use crate::NoArgs;

pub fn plugin(_: NoArgs) -> Result<Plugin, String> {
    Ok(Plugin::new().ignores_annotations())
}
