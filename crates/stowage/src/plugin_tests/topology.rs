//! Rules about the pods on other nodes.

use super::{Shorthand, cluster};
use crate::testing::Rehearsal;

/// Nodes a and b in the east, c in the west, and d in no zone. Two pods of the app `web` are on a.
fn zones(plugin: &str, args: &str) -> Rehearsal {
    let mut cluster = cluster(plugin, args);
    cluster.node("a", "zone: east", "").node("b", "zone: east", "").node("c", "zone: west", "").node("d", "", "");
    cluster.pod("web-1", "app: web", "nodeName: a").pod("web-2", "app: web", "nodeName: a");
    cluster
}

const WEB: &str = "labelSelector: {matchLabels: {app: web}}";

fn spread(when: &str, more: &str) -> String {
    format!("topologySpreadConstraints: [{{topologyKey: zone, whenUnsatisfiable: {when}, {more}}}]")
}

fn required(kind: &str, terms: &str) -> String {
    format!("affinity: {{{kind}: {{requiredDuringSchedulingIgnoredDuringExecution: [{terms}]}}}}")
}

#[test]
fn a_hard_constraint_bounds_the_skew() {
    let mut cluster = zones("PodTopologySpread", "");
    let mut fitting = |labels, more: &str, rest| {
        cluster.pod("new", labels, &format!("{}, {rest}", spread("DoNotSchedule", more))).fitting("new")
    };
    assert_eq!(fitting("app: web", &format!("maxSkew: 2, {WEB}"), ""), "c");
    assert_eq!(fitting("app: other", &format!("maxSkew: 2, {WEB}"), ""), "a b c");
    assert_eq!(fitting("app: web", "maxSkew: 1, labelSelector: {}", ""), "a b c");

    // With only the east in scope, the emptiest domain is the east itself.
    let east = "nodeSelector: {zone: east}";
    assert_eq!(fitting("app: web", &format!("maxSkew: 1, {WEB}"), east), "a b");
    assert_eq!(fitting("app: web", &format!("maxSkew: 1, nodeAffinityPolicy: Ignore, {WEB}"), east), "");
    assert_eq!(fitting("app: web", &format!("maxSkew: 1, minDomains: 2, {WEB}"), east), "");
    cluster.shuffle(1, 100);
}

#[test]
fn a_soft_constraint_prefers_emptier_domains() {
    let mut cluster = zones("PodTopologySpread", "");
    cluster.pod("new", "app: web", &spread("ScheduleAnyway", &format!("maxSkew: 2, {WEB}")));
    // The east rounds 2 ln 4 + 1 to 4, and the west has 1.
    assert_eq!(cluster.scores("new", "PodTopologySpread"), [25, 25, 100, 0]);
}

#[test]
fn pods_without_constraints_spread_with_their_service_or_controller() {
    let mut cluster = zones("PodTopologySpread", "");
    assert_eq!(cluster.pod("new", "app: web", "").scores("new", "PodTopologySpread"), [0; 4]);
    cluster.apply("{kind: Service, metadata: {name: web}, spec: {selector: {app: web}}}");
    // By host name, a rounds 2 ln 6 + 2 to 6, and the others have 2. No node has the standard zone label.
    assert_eq!(cluster.scores("new", "PodTopologySpread"), [33, 100, 100, 100]);

    let hard =
        "defaultingType: List, defaultConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule}]";
    let mut cluster = zones("PodTopologySpread", hard);
    cluster.apply(
        "{kind: ReplicaSet, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}}}}
---
kind: Pod
metadata: {name: new, labels: {app: web}, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, controller: true}]}",
    );
    assert_eq!(cluster.fitting("new"), "c");
    cluster.shuffle(2, 100);
}

#[test]
fn affinity_needs_a_pod_that_matches_every_term_unless_it_is_the_first() {
    let mut cluster = zones("InterPodAffinity", "");
    let (web, db) =
        (format!("{{topologyKey: zone, {WEB}}}"), "{topologyKey: zone, labelSelector: {matchLabels: {role: db}}}");
    assert_eq!(cluster.pod("new", "", &required("podAffinity", &web)).fitting("new"), "a b");
    assert_eq!(cluster.pod("new", "role: db", &required("podAffinity", db)).fitting("new"), "a b c");

    cluster.pod("db", "role: db", "nodeName: b").pod("new", "", &required("podAffinity", &format!("{web}, {db}")));
    assert_eq!(cluster.node_of("new"), None);
    assert_eq!(cluster.pod("both", "app: web, role: db", "nodeName: c").node_of("new"), Some("c"));
    cluster.shuffle(3, 100);
}

#[test]
fn anti_affinity_works_both_ways_and_follows_namespace_labels() {
    let mut cluster = zones("InterPodAffinity", "");
    assert_eq!(
        cluster.pod("new", "", &required("podAntiAffinity", &format!("{{topologyKey: zone, {WEB}}}"))).fitting("new"),
        "c d"
    );

    let term = format!("{{topologyKey: zone, namespaceSelector: {{matchLabels: {{noisy: 'yes'}}}}, {WEB}}}");
    cluster.delete("Pod", "new").pod("shy", "", &format!("nodeName: c, {}", required("podAntiAffinity", &term)));
    assert_eq!(cluster.pod("new", "app: web", "").fitting("new"), "a b c d");
    cluster.apply("{kind: Namespace, metadata: {name: default, labels: {noisy: 'yes'}}}");
    let expected =
        "node(s) didn't satisfy existing pods anti-affinity rules: shares its zone with 1 pod(s) that shun this one";
    assert_eq!(cluster.objections("new"), [expected]);
    assert_eq!(cluster.delete("Pod", "new").pod("new", "", &required("podAntiAffinity", &term)).fitting("new"), "c d");
    cluster.shuffle(4, 100);
}

#[test]
fn wishes_of_both_sides_add_up() {
    let scores = |args, own: &str| {
        let mut cluster = zones("InterPodAffinity", args);
        let term = "{topologyKey: zone, labelSelector: {matchLabels: {app: new}}}";
        cluster.pod("fan", "", &format!("nodeName: c, {}", required("podAffinity", term)));
        cluster.pod("new", "app: new", own).scores("new", "InterPodAffinity")
    };
    let shy = format!(
        "affinity: {{podAntiAffinity: {{preferredDuringSchedulingIgnoredDuringExecution: \
         [{{weight: 29, podAffinityTerm: {{topologyKey: zone, {WEB}}}}}]}}}}"
    );
    // From -58 to 42, 0 lies at 58/100, which as a float times 100 is just below 58.
    assert_eq!(scores("hardPodAffinityWeight: 42", &shy), [0, 0, 100, 57]);
    assert_eq!(scores("", ""), [0, 0, 100, 0]);
    assert_eq!(scores("ignorePreferredTermsOfExistingPods: true", ""), [0; 4]);
}
