//! Tests for plugins, with no cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Value, json};
use stowage_apiserver::{Error, Observer, Sandbox, Server, Store};
pub use stowage_engine::Explanation;
use stowage_engine::{Command, Settings, Time};
use stowage_framework::Registry;
use stowage_model::{Api, Condition, Name, Pod, Reason, Uid};

use crate::config::Config;

/// Plays changes to two schedulers, one with the equivalence cache and one without, and panics
///
/// - if they decide differently,
/// - if a pod stays pending though it would fit, or
/// - if a plugin panics.
///
/// That catches state outside a plugin's input, an input whose `Eq` is too generous, and a wrong shortcut.
///
/// Each scheduler has an in-memory API server, which takes the writes of a plugin's `Reserve`. After each change the
/// clock runs until no pod has been bound or evicted for 15 seconds.
///
/// ```
/// use stowage_scheduler::testing::Rehearsal;
///
/// let mut rehearsal = Rehearsal::new(&stowage_scheduler::registry(), None);
/// rehearsal.apply("{kind: Pod, metadata: {name: web}, spec: {nodeSelector: {disk: ssd}}}");
/// rehearsal.apply("{kind: Node, metadata: {name: a}, status: {allocatable: {pods: 9}}}");
/// assert_eq!(rehearsal.node_of("web"), None);
///
/// rehearsal.apply("{kind: Node, metadata: {name: a, labels: {disk: ssd}}, status: {allocatable: {pods: 9}}}");
/// assert_eq!(rehearsal.node_of("web"), Some("a"));
/// rehearsal.shuffle(1, 50);
/// ```
pub struct Rehearsal {
    /// With the cache, and without.
    sandboxes: [Sandbox; 2],
    /// By `namespace/name`, as last seen. A victim stays here after the server has deleted it.
    pods: BTreeMap<String, Arc<Pod>>,
    /// Every object that was applied, for [`Rehearsal::shuffle`].
    history: Vec<Value>,
}

impl Rehearsal {
    /// Starts with an empty cluster, and a `KubeSchedulerConfiguration` in YAML or else the default one.
    #[track_caller]
    pub fn new(registry: &Registry, configuration: Option<&str>) -> Self {
        let load = || {
            let config =
                configuration.map_or_else(|| Config::load(None, registry), |text| Config::parse(text, registry));
            config.unwrap_or_else(|error| panic!("the configuration is refused: {error}"))
        };
        // Each gets plugins of its own, so that they share no state.
        let sandboxes = [true, false].map(|cached| {
            let settings = Settings { cached, few_nodes: 0, fallback_profile: Some(0), ..load().settings() };
            expect(Sandbox::new(&settings, Server::new(&settings, Time::ZERO)))
        });
        Self { sandboxes, pods: BTreeMap::new(), history: Vec::new() }
    }

    /// Adds or replaces the objects in some YAML, and schedules what is pending. A pod is replaced by a new pod.
    ///
    /// Objects are taken as the API server would store them: a Deployment makes no pods.
    #[track_caller]
    pub fn apply(&mut self, manifests: &str) -> &mut Self {
        let objects: Vec<Value> = serde_saphyr::from_multiple(manifests).unwrap_or_else(|error| panic!("{error}"));
        for object in &objects {
            self.put(object.clone());
        }
        self.history.extend(objects);
        self.settle()
    }

    /// Deletes an object, by `name` or `namespace/name`, and schedules what is pending.
    #[track_caller]
    pub fn delete(&mut self, kind: &str, name: &str) -> &mut Self {
        self.remove(&reference(kind, name));
        self.settle()
    }

    /// Makes random changes: it deletes objects that were applied, brings back their earlier versions, and adds
    /// replicas of pods. The same seed makes the same changes.
    #[track_caller]
    pub fn shuffle(&mut self, seed: u64, changes: usize) -> &mut Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        for _ in 0..changes {
            let Some(mut object) = rng.choice(&self.history).cloned() else { break };
            if object["kind"] == "Pod" {
                let name = object["metadata"]["name"].as_str().unwrap_or_default();
                object["metadata"]["name"] = format!("{name}-{}", rng.u8(..4)).into();
            }
            if rng.u8(..4) == 0 {
                self.remove(&object)
            } else {
                self.put(object)
            }
            self.settle();
        }
        self
    }

    /// The node of the pod called `name` or `namespace/name`, or nothing until it is bound.
    #[track_caller]
    pub fn node_of(&self, pod: &str) -> Option<&str> {
        self.store().pod(&self.pod(pod).uid)?.node.as_deref()
    }

    /// The object called `name` or `namespace/name` as the server has it now, with what plugins have written to it.
    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> Option<&Value> {
        let reference = reference(kind, name);
        let (namespace, name) = key(&reference);
        expect(self.store().apis_of(&reference)).into_iter().find_map(|api| self.store().get(api, namespace, name))
    }

    /// Judges that pod against every node: the rejections, the scores and the message.
    #[track_caller]
    pub fn explain(&mut self, pod: &str) -> Explanation {
        let pod = Arc::clone(self.pod(pod));
        self.sandboxes[1].engine.explain(&pod)
    }

    fn store(&self) -> &Store {
        &self.sandboxes[0].server.store
    }

    #[track_caller]
    fn pod(&self, name: &str) -> &Arc<Pod> {
        let found = self.pods.get(name).or_else(|| self.pods.get(&format!("default/{name}")));
        found.unwrap_or_else(|| panic!("there is no pod called {name}"))
    }

    #[track_caller]
    fn put(&mut self, object: Value) {
        if object["kind"] == Api::PODS.kind {
            self.remove(&object);
        }
        for sandbox in &mut self.sandboxes {
            let mut object = object.clone();
            // Copies of one manifest are different pods.
            if object["kind"] == Api::PODS.kind {
                object["metadata"]["uid"] = Value::Null;
            }
            expect(sandbox.server.store.apply(&object));
        }
    }

    #[track_caller]
    fn remove(&mut self, object: &Value) {
        let (namespace, name) = key(object);
        if object["kind"] == Api::PODS.kind {
            self.pods.remove(&format!("{namespace}/{name}"));
        }
        for Sandbox { server, .. } in &mut self.sandboxes {
            for api in expect(server.store.apis_of(object)) {
                server.store.delete(api, namespace, name);
            }
        }
    }

    fn remember_pods(&mut self) {
        let pods = self.sandboxes[0].server.store.pods();
        self.pods.extend(pods.map(|pod| (pod.to_string(), Arc::clone(pod))));
    }

    #[track_caller]
    fn settle(&mut self) -> &mut Self {
        self.remember_pods();
        let [mut cached, mut plain] = [Log::default(), Log::default()];
        expect(self.sandboxes[0].settle(&mut cached));
        expect(self.sandboxes[1].settle(&mut plain));
        self.remember_pods();
        assert_eq!(
            cached.decisions, plain.decisions,
            "the decisions with the cache (left) differ from those without it (right)"
        );
        for sandbox in &self.sandboxes {
            let totals = sandbox.engine.stats().totals;
            assert_eq!(totals.plugin_panics, 0, "a plugin panicked");
            assert_eq!(totals.disagreements, 0, "a cached result differs from what the plugin says now");
        }
        self.check_pending_pods(&cached.nominated);
        self
    }

    /// Panics if a pod fits and is not bound, unless its reservation is why. `nominated` have just been given a node.
    #[track_caller]
    fn check_pending_pods(&mut self, nominated: &BTreeSet<Uid>) {
        let waiting = self.sandboxes[0].waiting_pods();
        let is_up_to_its_reservation = |pod: &Pod| {
            let has_failed = pod.condition.as_ref().is_some_and(|it| it.reason == Reason::SchedulerError);
            (has_failed && nominated.contains(&pod.uid)) || waiting.iter().any(|(uid, _)| *uid == pod.uid)
        };
        let pending = self.store().pods().filter(|pod| pod.node.is_none() && !is_up_to_its_reservation(pod));
        for name in pending.map(ToString::to_string).collect::<Vec<_>>() {
            assert_eq!(self.explain(&name).node, None, "{name} fits, but nothing that it was seen to read has changed");
        }
    }
}

#[track_caller]
fn expect<T>(result: Result<T, Error>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

/// The least manifest that stands for the object called `name` or `namespace/name`.
fn reference(kind: &str, name: &str) -> Value {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    json!({"kind": kind, "metadata": {"namespace": namespace, "name": name}})
}

/// The namespace and the name in a manifest.
fn key(manifest: &Value) -> (&str, &str) {
    let metadata = &manifest["metadata"];
    (metadata["namespace"].as_str().unwrap_or("default"), metadata["name"].as_str().unwrap_or_default())
}

/// What a scheduler did with a pod, which is named `namespace/name`, or with another object.
#[derive(Debug, PartialEq)]
enum Decision {
    Bind(String, Name),
    Report(String, Option<Condition>),
    Evict(String),
    Write(String),
}

/// What one scheduler did after one change.
#[derive(Default)]
struct Log {
    decisions: Vec<Decision>,
    nominated: BTreeSet<Uid>,
}

impl Observer for Log {
    fn commanded(&mut self, command: &Command) {
        let decision = match command {
            Command::Bind { pod, node, .. } => Decision::Bind(pod.to_string(), node.clone()),
            Command::Report(report) => {
                if report.nominated_node.is_some() {
                    self.nominated.insert(report.pod.uid.clone());
                }
                Decision::Report(report.pod.to_string(), report.condition.clone())
            }
            Command::Evict { victim, .. } => Decision::Evict(victim.to_string()),
            Command::Write { writes, .. } => Decision::Write(format!("{writes:?}")),
            _ => return,
        };
        self.decisions.push(decision);
    }
}
