//! Rules in CEL.

use super::{Shorthand, cluster};

fn filter(expression: &str) -> String {
    format!("filters: [{{expression: {expression:?}, reason: refused}}]")
}

#[test]
fn every_field_can_be_read() {
    let expressions = [
        "pod.metadata.name == 'web' && pod.metadata.namespace == 'shop' && pod.spec.priority == 7",
        "pod.metadata.labels.app == 'web' && !has(pod.metadata.labels.tier) && size(pod.metadata.annotations) == 1",
        "node.metadata.labels[pod.metadata.annotations.key] == node.metadata.name",
        "node.metadata.annotations.exists(key, key.startsWith('example.com/'))",
        "node.status.allocatable.cpu == quantity('1500m') && node.status.allocatable.pods.asInteger() == 9",
        "node.status.allocatable.memory.isGreaterThan(quantity('1G')) && !('a.io/gpu' in node.status.allocatable)",
        "cel.bind(it, node, it.metadata.labels.alias == 'a' && it.status.allocatable.size() == 3)",
    ];
    for expression in expressions {
        for (expression, node) in [(expression.to_owned(), Some("a")), (format!("!({expression})"), None)] {
            let mut cluster = cluster("Expressions", &filter(&expression));
            cluster.apply(
                "kind: Node
metadata: {name: a, labels: {alias: a}, annotations: {example.com/rack: '4'}}
status: {allocatable: {cpu: 1.5, memory: 1Gi, pods: 9}}
---
kind: Pod
metadata: {name: web, namespace: shop, labels: {app: web}, annotations: {key: alias}}
spec: {priority: 7}",
            );
            let objections = cluster.objections("shop/web");
            assert_eq!(cluster.node_of("shop/web"), node, "{expression}: {objections:?}");
            assert!(!objections.concat().contains("failed"), "{expression}: {objections:?}");
        }
    }
}

#[test]
fn an_error_rules_out_one_node_until_its_label_comes() {
    let mut cluster = cluster("Expressions", &filter("int(node.metadata.labels.age) < int(pod.metadata.labels.limit)"));
    cluster.node("a", "", "").node("b", "age: '5'", "").pod("lax", "limit: '9'", "").pod("strict", "limit: '3'", "");
    assert_eq!(cluster.node_of("lax"), Some("b"));
    assert_eq!(cluster.objections("strict"), ["refused: the expression failed: no such key: age", "refused: "]);
    assert_eq!(cluster.node("a", "age: '1'", "").node_of("strict"), Some("a"));
    cluster.shuffle(1, 100);
}

#[test]
fn scores_are_clamped_and_averaged_by_weight() {
    let args = "scores: [{expression: 'int(node.metadata.labels.rank)', weight: 3}, {expression: '50'}]";
    let mut cluster = cluster("Expressions", args);
    cluster.node("a", "rank: '900'", "").node("b", "rank: '10'", "").node("c", "", "").pod("web", "", "");
    assert_eq!(cluster.scores("web", "Expressions"), [87, 20, 12]);
    assert_eq!(cluster.explain("web").nodes[2].remarks[0].1, "scores[0] failed, and counts 0: no such key: rank");
    cluster.shuffle(2, 100);
}

#[test]
fn a_costly_expression_is_cut_short() {
    let mut cluster = cluster("Expressions", &filter("lists.range(9000).all(a, lists.range(9000).all(b, a + b >= 0))"));
    assert!(cluster.node("a", "", "").pod("web", "", "").objections("web")[0].contains("cost limit"));
}
