//! Holds every `check_all`, `group_nodes` and `score_all` equal to the method for one node, and checks that each of them runs.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};
use stowage_framework::host::resource_arrays;
use stowage_framework::host::{FilterRule, Nodes, Pass, Stage, Store};
use stowage_framework::{Context, Point, Profile, Verdict};
use stowage_model::devices::{DeviceClass, ResourceClaim, ResourceSlice};
use stowage_model::storage::{Claim, StorageClass, Volume};
use stowage_model::{Decoder, Kind, Pod};

const ZONE_KEYS: [&str; 2] = ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"];
/// The names of the claims, each of which is bound to the volume of its name.
const CLAIMS: [&str; 3] = ["one", "two", "three"];

fn profile() -> Profile {
    let weighted = json!([{"name": "cpu", "weight": 3}, {"name": "memory", "weight": 7}, {"name": "a.io/gpu", "weight": 100},
        {"name": "ephemeral-storage"}]);
    let shape = json!({"shape": [{"utilization": 10, "score": 0}, {"utilization": 61, "score": 10}, {"utilization": 97, "score": 1}]});
    let two = json!([{"name": "cpu", "weight": 3}, {"name": "a.io/gpu", "weight": 97}]);
    let strategy = |kind, resources: &Value| {
        let strategy = json!({"type": kind, "resources": resources, "requestedToCapacityRatio": shape});
        json!({"scoringStrategy": strategy})
    };
    let term = json!({"matchExpressions": [{"key": "rank", "operator": "NotIn", "values": ["1"]}]});
    let added = json!({"addedAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]},
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 9, "preference": term}],
    }});
    let plugins = [
        ("TaintToleration", json!({})),
        ("ImageLocality", json!({})),
        ("VolumeBinding", json!({})),
        ("VolumeZone", json!({})),
        ("DynamicResources", json!({})),
        ("NodeAffinity", json!({})),
        ("NodeAffinity", added),
        ("NodeResourcesFit", json!({})),
        ("NodeResourcesFit", strategy("LeastAllocated", &weighted)),
        ("NodeResourcesFit", strategy("LeastAllocated", &two)),
        ("NodeResourcesFit", strategy("MostAllocated", &weighted)),
        ("NodeResourcesFit", strategy("MostAllocated", &two)),
        ("NodeResourcesFit", strategy("RequestedToCapacityRatio", &weighted)),
        ("NodeResourcesFit", strategy("RequestedToCapacityRatio", &two)),
        (
            "NodeResourcesFit",
            json!({"scoringStrategy": {"type": "RequestedToCapacityRatio", "requestedToCapacityRatio": shape}}),
        ),
        ("NodeResourcesBalancedAllocation", json!({})),
        ("NodeResourcesBalancedAllocation", json!({"resources": [{"name": "memory"}, {"name": "a.io/gpu"}]})),
    ];
    let mut profile = Profile::new("test");
    for (name, args) in plugins {
        let plugin = crate::registry().make(name, &args).unwrap().unwrap();
        for point in [Point::PreFilter, Point::Filter, Point::Score] {
            profile.enable(point, name, &plugin, 1).unwrap();
        }
    }
    profile
}

struct Maker {
    rng: Rng,
    /// The largest amount that a node offers.
    scale: u64,
    decoder: Decoder,
}

impl Maker {
    fn pick(&mut self, choices: &[&str]) -> String {
        choices[self.rng.usize(..choices.len())].into()
    }

    fn some(&mut self, mut make: impl FnMut(&mut Self) -> Value) -> Value {
        (0..self.rng.u8(..3)).map(|_| make(self)).collect()
    }

    /// Round shares of the scale land on the very edges between scores, where rounding would show.
    fn amounts(&mut self, most_percent: u64) -> Value {
        let mut amounts = json!({});
        for (resource, unit) in [("cpu", "m"), ("memory", ""), ("ephemeral-storage", ""), ("a.io/gpu", "")] {
            let round = self.scale / 100 * self.rng.u64(..=most_percent);
            let amount = match self.rng.u8(..8) {
                0 => continue,
                1 => round.saturating_sub(1),
                2 => self.rng.u64(..=round),
                3 | 4 => self.scale / 100 * most_percent,
                _ => round,
            };
            amounts[resource] = format!("{amount}{unit}").into();
        }
        amounts
    }

    fn mark(&mut self) -> Value {
        let effect = self.pick(&["NoSchedule", "PreferNoSchedule", "NoExecute"]);
        json!({"key": self.pick(&["a", "b"]), "value": self.pick(&["", "x"]), "effect": effect})
    }

    fn term(&mut self) -> Value {
        let expressions = self.some(|it| {
            let operator = it.pick(&["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]);
            let values = if operator.contains("Exist") { json!([]) } else { json!([it.pick(&["1", "2", "x"])]) };
            json!({"key": it.pick(&["rank", "zone"]), "operator": operator, "values": values})
        });
        let fields = self.some(|it| {
            json!({"key": "metadata.name", "operator": it.pick(&["In", "NotIn"]), "values": [it.pick(&["n0", "n1", "gone"])]})
        });
        json!({"matchExpressions": expressions, "matchFields": if self.rng.bool() { fields } else { Value::Null }})
    }

    fn pod(&mut self) -> Pod {
        let affinity = json!({
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": self.some(Self::term)},
            "preferredDuringSchedulingIgnoredDuringExecution":
                self.some(|it| json!({"weight": it.rng.u8(1..=100), "preference": it.term()})),
        });
        let spec = json!({
            "containers": [{"resources": {"requests": self.amounts(25)}}],
            "initContainers": self.some(|it| json!({"image": it.pick(&["web", "db:1", "absent"])})),
            "tolerations": self.some(Self::mark),
            "affinity": {"nodeAffinity": affinity},
            "volumes": self.some(|it| {
                let claim = if it.rng.u8(..3) == 0 { "waiting".into() } else { it.pick(&CLAIMS) };
                json!({"name": "data", "persistentVolumeClaim": {"claimName": claim}})
            }),
            "resourceClaims": self.some(|it| json!({"name": "ports", "resourceClaimName": it.pick(&CLAIMS)})),
        });
        self.decoder.pod(&json!({"spec": spec}).to_string()).unwrap()
    }

    fn store(&mut self, kinds: &[Kind]) -> Store {
        let mut store = Store::new(kinds);
        for name in CLAIMS {
            let annotations = json!({"pv.kubernetes.io/bind-completed": "yes"});
            let claim = json!({
                "metadata": {"namespace": "default", "name": name, "annotations": annotations},
                "spec": {"volumeName": name},
            });
            let volume = json!({
                "metadata": {"name": name, "labels": {self.pick(&ZONE_KEYS): self.pick(&["east", "east__west"])}},
                "spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": self.some(Self::term)}}},
            });
            for (kind, object) in [(Kind::of::<Claim>(), claim), (Kind::of::<Volume>(), volume)] {
                self.put(&mut store, kind, &object);
            }
        }
        self.add_free_volumes(&mut store);
        self.add_devices(&mut store);
        store
    }

    fn put(&mut self, store: &mut Store, kind: Kind, object: &Value) {
        store.put(kind.decode(&object.to_string(), &self.decoder.interner).unwrap());
    }

    fn add_free_volumes(&mut self, store: &mut Store) {
        let class = json!({
            "metadata": {"name": "static"},
            "provisioner": "kubernetes.io/no-provisioner",
            "volumeBindingMode": "WaitForFirstConsumer",
        });
        self.put(store, Kind::of::<StorageClass>(), &class);
        let terms = json!({"storageClassName": "static", "resources": {"requests": {"storage": 2}}});
        self.put(
            store,
            Kind::of::<Claim>(),
            &json!({"metadata": {"namespace": "default", "name": "waiting"}, "spec": terms}),
        );
        for number in 0..self.rng.u8(..5) {
            let on_host =
                json!([{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["n2"]}]}]);
            let terms = if self.rng.u8(..8) == 0 { on_host } else { self.some(Self::term) };
            let spec = json!({
                "storageClassName": "static",
                "capacity": {"storage": self.rng.u8(1..4)},
                "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
            });
            self.put(
                store,
                Kind::of::<Volume>(),
                &json!({"metadata": {"name": format!("free-{number}")}, "spec": spec}),
            );
        }
    }

    fn add_devices(&mut self, store: &mut Store) {
        let selectors = json!([{"cel": {"expression": "device.driver == 'nic.example.com'"}}]);
        self.put(
            store,
            Kind::of::<DeviceClass>(),
            &json!({"metadata": {"name": "nic"}, "spec": {"selectors": selectors}}),
        );
        for name in CLAIMS {
            let request = json!({"name": "port", "exactly": {"deviceClassName": "nic", "count": self.rng.u8(1..3)}});
            let claim = json!({"metadata": {"namespace": "default", "name": name}, "spec": {"devices": {"requests": [request]}}});
            self.put(store, Kind::of::<ResourceClaim>(), &claim);
        }
        for pool in (0..self.rng.u8(..5)).map(|number| format!("pool-{number}")) {
            let mut spec = json!({
                "driver": self.pick(&["nic.example.com", "nic.example.com", "gpu.example.com"]),
                "pool": {"name": pool, "generation": 1, "resourceSliceCount": 1},
                "devices": [{"name": "only"}],
            });
            match self.rng.u8(..5) {
                0 => spec["allNodes"] = true.into(),
                1 => spec["nodeName"] = "n3".into(),
                _ => spec["nodeSelector"] = json!({"nodeSelectorTerms": [self.term()]}),
            }
            self.put(store, Kind::of::<ResourceSlice>(), &json!({"metadata": {"name": pool}, "spec": spec}));
        }
    }

    fn nodes(&mut self) -> Nodes {
        let mut nodes = Nodes::default();
        // Only among like nodes does a whole block have room.
        let like = self.rng.bool().then(|| (self.amounts(90), self.rng.u8(3..6)));
        for number in 0..self.rng.usize(1..200) {
            let (mut allocatable, pods) = like.clone().unwrap_or_else(|| (self.amounts(100), self.rng.u8(..6)));
            allocatable["pods"] = pods.into();
            let mut labels = json!({self.pick(&["rank", "zone"]): self.pick(&["1", "02", "3", "x"])});
            labels["kubernetes.io/hostname"] = format!("n{number}").into();
            for key in ZONE_KEYS {
                if self.rng.bool() {
                    labels[key] = self.pick(&["east", "west", "north"]).into();
                }
            }
            let images = self
                .some(|it| json!({"names": [it.pick(&["web:latest", "db:1"])], "sizeBytes": it.rng.u64(1..4) << 30}));
            let node = json!({
                "metadata": {"name": format!("n{number}"), "labels": labels},
                "spec": {"taints": self.some(Self::mark)},
                "status": {"allocatable": allocatable, "images": images},
            });
            let node = self.decoder.node(&node.to_string()).unwrap();
            let slot = nodes.slot_for(&node.name);
            nodes.set_node(slot, Some(node));
            for _ in 0..self.rng.u8(..4) {
                let spec = json!({"containers": [{"resources": {"requests": self.amounts(25)}}]});
                nodes.add_pod(slot, Arc::new(self.decoder.pod(&json!({"spec": spec}).to_string()).unwrap()));
            }
            if like.is_none() && self.rng.u8(..20) == 0 {
                nodes.set_node(slot, None);
            }
        }
        nodes
    }
}

#[test]
fn passes_over_all_nodes_run_and_agree_with_each_node() {
    const SEEDS_A_SCALE: u64 = 7;
    let profile = profile();
    let limit = resource_arrays::LIMIT as u64;
    let mut grouping = BTreeSet::new();
    for (number, scale) in (0..).zip([100, 64_000, 1 << 36, limit / 2, limit, 1 << 62]) {
        let mut shortcuts_taken = vec![0; profile.stages().len()];
        for seed in number * SEEDS_A_SCALE..(number + 1) * SEEDS_A_SCALE {
            let mut maker = Maker { rng: Rng::with_seed(seed), scale, decoder: Decoder::default() };
            let nodes = maker.nodes();
            let store = maker.store(profile.kinds());
            for _ in 0..10 {
                let pod = maker.pod();
                let cx = Context::new(&pod, &nodes, store.objects());
                for (enabled, taken) in profile.stages().iter().zip(&mut shortcuts_taken) {
                    let what = format!("{} with seed {seed}", enabled.plugin);
                    if compare(&enabled.stage, &cx, &nodes, &store, &what) == Some(Pass::AtOnce) {
                        *taken += 1;
                    }
                    if let Stage::Filter(filter) = &enabled.stage
                        && let Ok(Some(rule)) = filter.rule(&cx)
                        && compare_groups(&*rule, &nodes, &store, &what) > 1
                    {
                        grouping.insert(enabled.plugin.as_str());
                    }
                }
            }
        }
        // A shortcut that declines is replaced by the plain path, which would then be compared with itself. Only
        // amounts that are too large for the arrays are a reason to decline every time.
        if scale <= limit / 2 {
            for (enabled, taken) in profile.stages().iter().zip(shortcuts_taken) {
                let has_shortcut = enabled.plugin != "DynamicResources" || enabled.point == Point::Filter;
                assert!(
                    taken > 0 || !has_shortcut,
                    "{} never took its {:?} shortcut at scale {scale}",
                    enabled.plugin,
                    enabled.point
                );
            }
        }
    }
    let expected = ["DynamicResources", "NodeAffinity", "NodeResourcesFit", "TaintToleration", "VolumeBinding"];
    assert_eq!(grouping, expected.into(), "the plugins that made several groups");
}

/// Holds a stage's pass over all nodes equal to its answer for each, and returns how it made that pass. A stage that
/// has no rule for the pod makes none.
pub(crate) fn compare(stage: &Stage, cx: &Context<'_>, nodes: &Nodes, store: &Store, what: &str) -> Option<Pass> {
    match stage {
        Stage::Filter(filter) => {
            let rule = filter.rule(cx).ok()??;
            let mut fitting = nodes.live().clone();
            let pass = rule.narrow(nodes, store, &mut fitting);
            let fits = |slot: &usize| {
                let mut verdict = Verdict::with_details();
                rule.check(nodes.node_ref(*slot, store), &mut verdict);
                verdict.fits()
            };
            assert!(fitting.iter().eq(nodes.live().iter().filter(fits)), "{what}: {rule:?}");
            Some(pass)
        }
        Stage::Score(score) => {
            let rule = score.rule(cx).ok()??;
            let mut keys = vec![-7; nodes.capacity()];
            let pass = rule.fill(nodes, store, nodes.live(), &mut keys);
            for slot in nodes.live().iter() {
                assert_eq!(keys[slot], rule.key(nodes.node_ref(slot, store)), "{what}, slot {slot}: {rule:?}");
            }
            Some(pass)
        }
        _ => None,
    }
}

/// Holds each group's verdict equal to that of each of its nodes, and returns how many groups there were.
fn compare_groups(rule: &dyn FilterRule, nodes: &Nodes, store: &Store, what: &str) -> usize {
    let (mut groups, mut left) = (0, nodes.live().clone());
    let was_grouped =
        rule.check_groups(nodes, store, nodes.live(), &mut Verdict::with_reasons(), &mut |group, shared| {
            for slot in group.iter() {
                let mut own = Verdict::with_reasons();
                rule.check(nodes.node_ref(slot, store), &mut own);
                assert_eq!((own.outcome(), own.findings()), (shared.outcome(), shared.findings()), "{what}: {rule:?}");
            }
            left.subtract(group);
            groups += 1;
        });
    assert!(!was_grouped || left.is_empty(), "{what}: some nodes are in no group");
    groups
}
