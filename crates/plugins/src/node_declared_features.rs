//! NodeDeclaredFeatures: the kubelet must have declared each feature that the pod uses.

use stowage_framework::{Context, Filter, Plugin, Prepared, Verdict, facet};
use stowage_model::Name;

use crate::NoArgs;

pub fn plugin(_: NoArgs) -> Result<Plugin, String> {
    Ok(Plugin::new().ignores_annotations().filter(Declared))
}

struct Declared;

impl Filter for Declared {
    type Input = Box<[Name]>;
    type Reads = facet::Features;

    fn prepare(&self, cx: &Context<'_>) -> Prepared<Self::Input> {
        Ok(Some(&cx.spec().required_features).filter(|features| !features.is_empty()).cloned())
    }

    fn check(&self, required: &Self::Input, declared: &[Name], verdict: &mut Verdict) {
        if let Some(missing) = required.iter().find(|feature| !declared.contains(feature)) {
            verdict.rule_out("node(s) didn't match Pod's required features").detail(format_args!("lacks {missing}"));
        }
    }
}
