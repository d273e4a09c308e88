//! NodeUnschedulable: a cordoned node takes only pods that tolerate that.

use stowage_framework::{Context, Filter, Plugin, Prepared, Verdict, facet};
use stowage_model::{Effect, Name, Taint};

use crate::NoArgs;

static CORDON: Taint = Taint {
    key: Name::new_static("node.kubernetes.io/unschedulable"),
    value: Name::new_static(""),
    effect: Effect::NoSchedule,
};

pub fn plugin(_: NoArgs) -> Result<Plugin, String> {
    Ok(Plugin::new().ignores_annotations().filter(NotCordoned))
}

struct NotCordoned;

impl Filter for NotCordoned {
    type Input = ();
    type Reads = facet::Unschedulable;

    fn prepare(&self, cx: &Context<'_>) -> Prepared<()> {
        Ok((!CORDON.is_tolerated(&cx.spec().tolerations)).then_some(()))
    }

    fn check(&self, (): &(), is_cordoned: bool, verdict: &mut Verdict) {
        if is_cordoned {
            verdict.rule_out("node(s) were unschedulable").detail("it is cordoned");
        }
    }
}
