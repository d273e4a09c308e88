//! Users keep Queues in their clusters, so every later version must read them. Add to `v1alpha1.json`; never change it.

use super::*;
use crate::Labels;

#[test]
fn a_queue_that_was_stored_as_v1alpha1_keeps_its_meaning() {
    let Queue { meta, spec, status } = Queue::decode(include_str!("v1alpha1.json"), &Interner::default()).unwrap();
    let gpus = |amount| (Resource::named("nvidia.com/gpu"), amount);
    assert_eq!((&*meta.name, spec.parent.as_deref(), spec.weight), ("vision", Some("research"), 2));
    assert_eq!((spec.guarantee, spec.min_runtime), (vec![gpus(64)], Duration::from_secs(600)));
    let no_devices = (Resource::named("deviceclass/gpu.example.com"), 0);
    assert_eq!(spec.limit, [(Resource::Cpu, 1500), no_devices, (Resource::Memory, 2 << 40), gpus(128)]);

    let selector = spec.namespace_selector.unwrap();
    let admits = |stage: &str| {
        selector.matches(&Labels::from_iter([
            (Name::new("org"), Name::new("research")),
            (Name::new("stage"), Name::new(stage)),
        ]))
    };
    assert!(admits("active") && !admits("retired") && !selector.matches(&Labels::default()));

    assert_eq!((status.used, status.waiting, status.waiting_pods), (vec![gpus(72)], vec![gpus(16)], 2));
    assert_eq!(status.ready, Some((true, String::new())));
}
