//! stowage with one more filter: a pod annotated `example.com/min-generation: "7"` needs a node at least that new.

use stowage_scheduler::framework::{Context, Filter, Plugin, Prepared, Refusal, Registry, Verdict, facet};
use stowage_scheduler::{NoArgs, model};

struct Generation;

impl Filter for Generation {
    type Input = u32;
    type Reads = facet::Labels;

    fn prepare(&self, cx: &Context<'_>) -> Prepared<u32> {
        let wanted = cx.pod().annotations.get("example.com/min-generation").map(|text| text.parse());
        wanted.transpose().map_err(|error| Refusal::Error(format!("example.com/min-generation: {error}")))
    }

    fn check(&self, wanted: &u32, labels: &model::Labels, verdict: &mut Verdict) {
        let own: u32 = labels.get("example.com/generation").and_then(|text| text.parse().ok()).unwrap_or(0);
        if own < *wanted {
            verdict.rule_out("node(s) were too old").detail(format_args!("needs generation {wanted}, is {own}"));
        }
    }
}

fn registry() -> Registry {
    let mut registry = stowage_scheduler::registry();
    registry.register("Generation", |_: NoArgs| Ok(Plugin::new().filter(Generation)));
    registry
}

fn main() -> std::process::ExitCode {
    stowage_scheduler::main(registry())
}

#[test]
fn a_pod_waits_for_a_node_that_is_new_enough() {
    let configuration = include_str!("../../generation/config.yaml");
    let mut rehearsal = stowage_scheduler::testing::Rehearsal::new(&registry(), Some(configuration));
    rehearsal.apply(include_str!("../../generation/cluster.yaml"));
    assert_eq!((rehearsal.node_of("modern"), rehearsal.node_of("futuristic")), (Some("new"), None));

    rehearsal.apply(
        "kind: Node
metadata: {name: old, labels: {example.com/generation: '9'}}
status: {allocatable: {cpu: 64, pods: 110}}",
    );
    assert_eq!(rehearsal.node_of("futuristic"), Some("old"));
    rehearsal.shuffle(1, 200);
}
