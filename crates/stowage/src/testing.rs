//! Tests for plugins, with no cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
pub use stowage_engine::Explanation;
use stowage_engine::{Command, Engine, Event, Settings};
use stowage_framework::Registry;
use stowage_model::{Condition, Decoder, Kind, Meta, Name, Pod};

use crate::config::Config;

/// Longer than any delay after which a pod is tried again.
const PAUSE: Duration = Duration::from_secs(3600);
/// A plugin whose pods never come to rest would otherwise hang the test.
const MAX_STEPS: usize = 100_000;

/// Plays changes to two schedulers, one with the equivalence cache and one without, and panics
///
/// - if they decide differently,
/// - if a pod stays pending though it would fit, or
/// - if a plugin panics.
///
/// That catches state outside a plugin's input, an input whose `Eq` is too generous, and a wrong shortcut.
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
    engines: [Engine; 2],
    decoder: Decoder,
    now: Duration,
    version: u64,
    /// By `namespace/name`.
    pods: BTreeMap<String, Arc<Pod>>,
    pending: BTreeSet<String>,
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
        let engines = [true, false]
            .map(|cached| Engine::new(Settings { cached, few_nodes: 0, offline: true, ..load().settings() }));
        let decoder = load().decoder();
        Self {
            engines,
            decoder,
            now: Duration::ZERO,
            version: 0,
            pods: BTreeMap::new(),
            pending: BTreeSet::new(),
            history: Vec::new(),
        }
    }

    /// Adds or replaces the objects in some YAML, and schedules what is pending. A pod is replaced by a new pod.
    ///
    /// Objects are taken as the API server would store them: a Deployment makes no pods.
    #[track_caller]
    pub fn apply(&mut self, manifests: &str) -> &mut Self {
        let objects: Vec<Value> = serde_saphyr::from_multiple(manifests).unwrap_or_else(|error| panic!("{error}"));
        objects.iter().for_each(|object| self.put(object.clone()));
        self.history.extend(objects);
        self.settle()
    }

    /// Deletes an object, by `name` or `namespace/name`, and schedules what is pending.
    #[track_caller]
    pub fn delete(&mut self, kind: &str, name: &str) -> &mut Self {
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        self.remove(&serde_json::json!({"kind": kind, "metadata": {"namespace": namespace, "name": name}}));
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

    /// The node of the pod called `name` or `namespace/name`, or nothing while it is pending.
    #[track_caller]
    pub fn node_of(&self, pod: &str) -> Option<&str> {
        let uid = &self.pod(pod).uid;
        let mut nodes = self.engines[0].nodes();
        nodes.find(|node| node.pods().iter().any(|placed| placed.uid == *uid)).map(|it| it.node().name.as_str())
    }

    /// Judges that pod against every node: the rejections, the scores and the message.
    #[track_caller]
    pub fn explain(&mut self, pod: &str) -> Explanation {
        let pod = Arc::clone(self.pod(pod));
        self.engines[1].explain(&pod)
    }

    #[track_caller]
    fn pod(&self, name: &str) -> &Arc<Pod> {
        let found = self.pods.get(name).or_else(|| self.pods.get(&format!("default/{name}")));
        found.unwrap_or_else(|| panic!("there is no pod called {name}"))
    }

    fn send(&mut self, event: impl Fn() -> Event) {
        self.engines.iter_mut().for_each(|engine| engine.handle(event(), self.now));
    }

    /// The watched kinds that `object` is of.
    #[track_caller]
    fn kinds(&self, object: &Value) -> Vec<Kind> {
        let group = object["apiVersion"].as_str().map(|it| it.split_once('/').map_or("", |(group, _)| group));
        let is_its = |kind: &&Kind| object["kind"] == kind.api.kind && group.is_none_or(|it| it == kind.api.group);
        let kinds: Vec<_> = self.engines[0].kinds().iter().filter(is_its).copied().collect();
        assert!(!kinds.is_empty(), "no enabled plugin watches the kind {}", object["kind"]);
        kinds
    }

    #[track_caller]
    fn put(&mut self, mut object: Value) {
        self.version += 1;
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        let name = format!("{} {}", object["kind"], object["metadata"]["name"]);
        let refuse = |error| -> ! { panic!("{name} cannot be read: {error}") };
        match object["kind"].as_str() {
            Some("Pod") => {
                self.remove(&object);
                object["metadata"]["uid"] = format!("pod-{}", self.version).into();
                let pod = Arc::new(self.decoder.pod(&object.to_string()).unwrap_or_else(|it| refuse(it)));
                self.send(|| Event::Pod(Arc::clone(&pod)));
                self.pending.extend(pod.node.is_none().then(|| pod.to_string()));
                self.pods.insert(pod.to_string(), pod);
            }
            Some("Node") => {
                let node = self.decoder.node(&object.to_string()).unwrap_or_else(|it| refuse(it));
                self.send(|| Event::Node(Box::new(node.clone())));
            }
            _ => {
                for kind in self.kinds(&object) {
                    let decoded = kind.decode(&object.to_string(), &self.decoder.interner);
                    let decoded = decoded.unwrap_or_else(|it| refuse(it));
                    self.send(|| Event::Object(Arc::clone(&decoded)));
                }
            }
        }
    }

    #[track_caller]
    fn remove(&mut self, object: &Value) {
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
        match object["kind"].as_str() {
            Some("Pod") => {
                if let Some(pod) = self.pods.remove(&format!("{namespace}/{name}")) {
                    self.pending.remove(&pod.to_string());
                    self.send(|| Event::PodDeleted(pod.uid.clone()));
                }
            }
            Some("Node") => self.send(|| Event::NodeDeleted(name.into())),
            _ => {
                for kind in self.kinds(object) {
                    let namespace = if kind.api.namespaced { namespace } else { "" };
                    let meta = Meta { namespace: namespace.into(), name: name.into(), ..Meta::default() };
                    self.send(|| Event::ObjectDeleted(kind, meta.clone()));
                }
            }
        }
    }

    #[track_caller]
    fn settle(&mut self) -> &mut Self {
        self.now += PAUSE;
        let [cached, plain] = self.engines.each_mut().map(|engine| decisions(engine, self.now));
        assert_eq!(cached, plain, "the decisions with the cache (left) differ from those without it (right)");
        for engine in &self.engines {
            let totals = engine.stats().totals;
            assert_eq!(totals.plugin_panics, 0, "a plugin panicked");
            assert_eq!(totals.disagreements, 0, "a cached result differs from what the plugin says now");
        }
        for decision in cached {
            if let Decision::Bind(pod, _) | Decision::Evict(pod) = decision {
                self.pending.remove(&pod);
            }
        }
        for name in self.pending.clone() {
            assert_eq!(self.explain(&name).node, None, "{name} fits, but nothing that it was seen to read has changed");
        }
        self
    }
}

/// What an engine did with a pod, which is named `namespace/name`.
#[derive(Debug, PartialEq)]
enum Decision {
    Bind(String, Name),
    Report(String, Option<Condition>),
    Evict(String),
}

/// Runs `engine` until it rests. Its victims go at once.
fn decisions(engine: &mut Engine, now: Duration) -> Vec<Decision> {
    let mut decisions = Vec::new();
    for _ in 0..MAX_STEPS {
        let (attempt, commands) = (engine.step(now), engine.commands().collect::<Vec<_>>());
        if attempt.is_none() && commands.is_empty() {
            return decisions;
        }
        for command in commands {
            match command {
                Command::Bind { pod, node, .. } => decisions.push(Decision::Bind(pod.to_string(), node)),
                Command::Report(report) => decisions.push(Decision::Report(report.pod.to_string(), report.condition)),
                Command::Evict { ticket, victim, .. } => {
                    engine.handle(Event::Evicted(ticket, Ok(())), now);
                    engine.handle(Event::PodDeleted(victim.uid.clone()), now);
                    decisions.push(Decision::Evict(victim.to_string()));
                }
                _ => {}
            }
        }
    }
    panic!("the pending pods never come to rest");
}
