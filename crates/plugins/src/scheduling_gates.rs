//! SchedulingGates: a pod waits until its gates are removed.

use stowage_framework::{Admit, Context, Plugin, Refusal};

use crate::NoArgs;

pub fn plugin(_: NoArgs) -> Result<Plugin, String> {
    Ok(Plugin::new().ignores_annotations().admit(Gates))
}

struct Gates;

impl Admit for Gates {
    fn admit(&self, cx: &Context<'_>) -> Result<(), Refusal> {
        match &*cx.spec().gates {
            [] => Ok(()),
            gates => Err(Refusal::Hold(format!("waiting for scheduling gates: [{}]", gates.join(" ")))),
        }
    }
}
