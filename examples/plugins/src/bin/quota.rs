//! stowage with a quota: the pods of one namespace may hold only so many GPUs between them.
//!
//! Nothing here counts pods or retries one. The engine keeps the sums, and knows which pods have read them.

use stowage_scheduler::framework::{Admit, Context, Plugin, Refusal, Registry, RequestSums};
use stowage_scheduler::serde::Deserialize;

const GPU: &str = "nvidia.com/gpu";

#[derive(Deserialize)]
#[serde(crate = "stowage_scheduler::serde", rename_all = "camelCase", deny_unknown_fields)]
struct Args {
    gpus_per_namespace: u32,
}

struct GpuQuota {
    limit: i128,
    by_namespace: RequestSums,
}

impl Admit for GpuQuota {
    fn admit(&self, cx: &Context<'_>) -> Result<(), Refusal> {
        let (namespace, limit) = (&cx.pod().namespace, self.limit);
        let wanted = cx.spec().requests.scalar(GPU);
        // The read is recorded, so a refused pod is tried again when the sum changes.
        if wanted > 0 && cx.objects().requested(&self.by_namespace, namespace).scalar(GPU) + wanted > limit {
            return Err(Refusal::Wait(format!("namespace {namespace} would exceed its quota of {limit} GPUs")));
        }
        Ok(())
    }
}

fn registry() -> Registry {
    let mut registry = stowage_scheduler::registry();
    registry.register("GpuQuota", |args: Args| {
        let by_namespace = RequestSums::by(|pod| (pod.spec.requests.scalar(GPU) > 0).then(|| pod.namespace.clone()));
        let plugin = Plugin::new().ignores_annotations().keeps(&by_namespace);
        Ok(plugin.admit(GpuQuota { limit: args.gpus_per_namespace.into(), by_namespace }))
    });
    registry
}

fn main() -> std::process::ExitCode {
    stowage_scheduler::main(registry())
}

#[cfg(test)]
mod tests {
    use stowage_scheduler::testing::Rehearsal;

    fn rehearsal() -> Rehearsal {
        let mut rehearsal = Rehearsal::new(&super::registry(), Some(include_str!("../../quota/config.yaml")));
        rehearsal.apply(include_str!("../../quota/cluster.yaml"));
        rehearsal
    }

    #[test]
    fn a_waiting_pod_starts_when_another_ends() {
        let mut rehearsal = rehearsal();
        assert_eq!((rehearsal.node_of("vision/first"), rehearsal.node_of("vision/second")), (Some("trainer"), None));
        assert_eq!(rehearsal.node_of("speech/other"), Some("trainer"));
        rehearsal.delete("Pod", "vision/first");
        assert_eq!(rehearsal.node_of("vision/second"), Some("trainer"));
        rehearsal.shuffle(1, 200);
    }

    #[test]
    fn a_gang_counts_as_a_whole() {
        let mut rehearsal = rehearsal();
        rehearsal.apply(include_str!("../../quota/gang.yaml"));
        assert_eq!((rehearsal.node_of("speech/pair-0"), rehearsal.node_of("speech/pair-1")), (None, None));
        rehearsal.delete("Pod", "speech/other");
        assert!(rehearsal.node_of("speech/pair-0").is_some() && rehearsal.node_of("speech/pair-1").is_some());
    }
}
