//! The authors' test helper finds the mistakes that it promises to.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Shorthand, cluster_with};
use crate::NoArgs;
use crate::framework::{Context, Filter, Plugin, Prepared, Score, Table, Verdict, facet};
use crate::model::Name;
use crate::testing::Rehearsal;

fn with(plugin: Plugin) -> Rehearsal {
    let mut registry = crate::registry();
    registry.register("Faulty", move |_: NoArgs| Ok(plugin.clone()));
    let mut cluster = cluster_with(&registry, "plugins: {multiPoint: {enabled: [{name: Faulty, weight: 100}]}}");
    cluster.node("a", "", "").node("b", "", "");
    cluster
}

/// Depends on a switch that the engine knows nothing of.
struct Switched(Arc<AtomicBool>);

impl Filter for Switched {
    type Input = ();
    type Reads = facet::Name;

    fn prepare(&self, _: &Context<'_>) -> Prepared<()> {
        Ok(Some(()))
    }

    fn check(&self, (): &(), _: &Name, verdict: &mut Verdict) {
        if !self.0.load(Ordering::Relaxed) {
            verdict.rule_out("node(s) were switched off");
        }
    }
}

#[test]
#[should_panic(expected = "default/web fits, but nothing that it was seen to read has changed")]
fn hidden_state_is_found() {
    let switch = Arc::<AtomicBool>::default();
    let mut cluster = with(Plugin::new().filter(Switched(Arc::clone(&switch))));
    cluster.pod("web", "", "");
    switch.store(true, Ordering::Relaxed);
    cluster.apply("");
}

/// Its shortcut prefers the other node.
struct Hasty;

impl Score for Hasty {
    type Input = ();
    type Reads = facet::Name;

    fn prepare(&self, _: &Context<'_>) -> Prepared<()> {
        Ok(Some(()))
    }

    fn score(&self, (): &(), name: &Name) -> i32 {
        if name == "a" { 100 } else { 0 }
    }

    fn score_all(&self, (): &(), names: Table<'_, Self::Reads>, keys: &mut [i32]) -> bool {
        keys.fill(100);
        names.get("a").into_iter().for_each(|slot| keys[slot] = 0);
        true
    }
}

#[test]
#[should_panic(expected = "the decisions with the cache (left) differ")]
fn a_wrong_shortcut_is_found() {
    with(Plugin::new().score(Hasty)).pod("web", "", "");
}
