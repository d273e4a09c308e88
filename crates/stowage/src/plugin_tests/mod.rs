//! The decisions of the core, topology and Expressions plugins, through a configuration and the engine.

mod expressions;
mod fragmentation;
mod load_aware;
mod nodes;
mod rehearsal;
mod topology;

use crate::testing::Rehearsal;

/// A cluster whose one profile has these fields.
fn cluster_with(registry: &crate::framework::Registry, profile: &str) -> Rehearsal {
    let header = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration";
    Rehearsal::new(registry, Some(&format!("{header}\nprofiles: [{{{profile}}}]")))
}

/// A cluster in which `plugin` is enabled with `args`.
fn cluster(plugin: &str, args: &str) -> Rehearsal {
    let plugins = format!("plugins: {{multiPoint: {{enabled: [{{name: {plugin}}}]}}}}");
    cluster_with(&crate::registry(), &format!("{plugins}, pluginConfig: [{{name: {plugin}, args: {{{args}}}}}]"))
}

/// Each argument but the name is the inside of a YAML map.
trait Shorthand {
    /// A node with 4 cores and 8Gi.
    fn node(&mut self, name: &str, labels: &str, spec: &str) -> &mut Self;
    fn pod(&mut self, name: &str, labels: &str, spec: &str) -> &mut Self;
    /// The nodes on which `pod` fits, joined by spaces.
    fn fitting(&mut self, pod: &str) -> String;
    /// What `plugin` gives each fitting node.
    fn scores(&mut self, pod: &str, plugin: &str) -> Vec<i64>;
    /// The first plugin's objections to each node, with their details.
    fn objections(&mut self, pod: &str) -> Vec<String>;
}

impl Shorthand for Rehearsal {
    fn node(&mut self, name: &str, labels: &str, spec: &str) -> &mut Self {
        self.apply(&format!(
            "{{kind: Node, metadata: {{name: {name}, labels: {{kubernetes.io/hostname: {name}, {labels}}}}}, \
             spec: {{{spec}}}, status: {{allocatable: {{cpu: 4, memory: 8Gi, pods: 9}}}}}}"
        ))
    }

    fn pod(&mut self, name: &str, labels: &str, spec: &str) -> &mut Self {
        self.apply(&format!("{{kind: Pod, metadata: {{name: {name}, labels: {{{labels}}}}}, spec: {{{spec}}}}}"))
    }

    fn fitting(&mut self, pod: &str) -> String {
        let fitting = self.explain(pod).nodes.into_iter().filter(|node| node.rejections.is_empty());
        fitting.map(|node| node.name).collect::<Vec<_>>().join(" ")
    }

    fn scores(&mut self, pod: &str, plugin: &str) -> Vec<i64> {
        let fitting = self.explain(pod).nodes.into_iter().filter(|node| node.rejections.is_empty());
        fitting
            .map(|node| node.scores.iter().filter(|(name, _)| name == plugin).map(|(_, score)| score).sum())
            .collect()
    }

    fn objections(&mut self, pod: &str) -> Vec<String> {
        let rejections = self.explain(pod).nodes.into_iter().flat_map(|node| node.rejections);
        rejections.map(|it| format!("{}: {}", it.reason, it.detail)).collect()
    }
}

fn requesting(requests: &str) -> String {
    format!("containers: [{{resources: {{requests: {{{requests}}}}}}}]")
}
