//! PrioritySort: pods of higher priority go first.

use stowage_framework::{Plugin, Sort};
use stowage_model::Pod;

use crate::NoArgs;

pub fn plugin(_: NoArgs) -> Result<Plugin, String> {
    Ok(Plugin::new().ignores_annotations().sort(ByPriority))
}

struct ByPriority;

impl Sort for ByPriority {
    fn rank(&self, pod: &Pod) -> i64 {
        pod.spec().priority.into()
    }
}
