//! The authors' test helper finds the mistakes that it promises to, and plays a plugin's reservations.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use super::{Shorthand, cluster_with};
use crate::NoArgs;
use crate::framework::{
    Context, Filter, Objects, Plugin, Prepared, Progress, Reservation, Reserve, Score, Step, Table, Verdict, Write,
    facet,
};
use crate::model::workloads::Namespace;
use crate::model::{Api, Meta, Name, Node, Pod};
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

/// Asks for a seat in its node's `booking` label, and waits until the namespace is labelled as approved.
struct Books;

impl Reserve for Books {
    fn reserve(&self, pod: &Pod, node: &Node, _: Objects<'_>, _: SystemTime) -> Prepared<Reservation> {
        let (name, namespace) = (pod.name.clone(), pod.namespace().clone());
        let target = Meta { name: node.name.clone(), ..Meta::default() };
        let write = Write::update(&Api::NODES, &target, move |node| {
            if name == "unwelcome" {
                return Err("it is not welcome".into());
            }
            node["metadata"]["labels"]["booking"] = name.as_str().into();
            Ok(())
        });
        let is_approved = move |objects: Objects<'_>| match objects.get::<Namespace>("", &namespace) {
            Some(namespace) if namespace.labels.get("approved").is_some() => Progress::Ready,
            _ => Progress::Waiting,
        };
        let condition = Some((Box::new(is_approved) as _, Duration::from_secs(600)));
        Ok(Some(Reservation { steps: vec![Step { write, assumed: None }], rollback: Vec::new(), condition }))
    }
}

#[test]
fn a_reservation_is_written_and_holds_its_pod_until_its_condition_is_met() {
    let mut cluster = with(Plugin::new().reserve(Books));
    cluster.pod("web", "", "nodeSelector: {kubernetes.io/hostname: b}").pod("unwelcome", "", "");
    assert_eq!(cluster.get("Node", "b").unwrap()["metadata"]["labels"]["booking"], "web");
    assert_eq!(cluster.node_of("web"), None);

    cluster.apply("{kind: Namespace, metadata: {name: default, labels: {approved: 'yes'}}}");
    assert_eq!([cluster.node_of("web"), cluster.node_of("unwelcome")], [Some("b"), None]);
    assert!(cluster.get("Pod", "unwelcome").unwrap()["status"].to_string().contains("it is not welcome"));
}
