//! A decoded cluster with a backlog, ready to be given to one engine after another.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use stowage_engine::{Command, Engine, Event, Settings, Time};
use stowage_model::{Decoder, Kind, Node, Pod};

use crate::workloads::Workload;

/// Nodes, objects and running pods, and the pods to place.
pub struct Cluster {
    /// How its engines are set up.
    pub settings: Settings,
    /// Its nodes.
    pub nodes: Vec<Node>,
    /// The pods to place, in order.
    pub backlog: Vec<Arc<Pod>>,
    state: Vec<Event>,
    kinds: Vec<Kind>,
    decoder: Decoder,
    made: u64,
}

impl Cluster {
    /// One with what `workload` makes, whose default plugins get `args`, by plugin name.
    pub fn new(workload: Workload, nodes: u32, pods: u32, args: &Value) -> Self {
        let profile =
            stowage_plugins::default_profile("stowage", &stowage_plugins::registry(), args).expect("valid arguments");
        let decoder = Decoder { annotations: profile.reads_annotations(), ..Decoder::default() };
        let settings = Settings { offline: true, ..Settings::new(vec![profile]) };
        let (kinds, state, backlog) = (settings.kinds(), Vec::new(), Vec::new());
        let mut cluster = Self { settings, nodes: Vec::new(), backlog, state, kinds, decoder, made: 0 };
        workload(nodes, pods, &mut |object| match cluster.decode(object) {
            Event::Node(node) => cluster.nodes.push(*node),
            Event::Pod(pod) if pod.node.is_none() => cluster.backlog.push(pod),
            event => cluster.state.push(event),
        });
        cluster
    }

    /// The event that a watch would give for a new object.
    pub fn decode(&mut self, mut object: Value) -> Event {
        self.made += 1;
        object["metadata"]["uid"] = json!(format!("00000000-0000-4000-8000-{:012x}", self.made));
        let json = object.to_string();
        match object["kind"].as_str().expect("a kind") {
            "Pod" => Event::Pod(Arc::new(self.decoder.pod(&json).expect("a valid pod"))),
            "Node" => Event::Node(Box::new(self.decoder.node(&json).expect("a valid node"))),
            kind => {
                let kind =
                    self.kinds.iter().find(|known| known.api.kind == kind && known.api.group != "scheduling.k8s.io");
                Event::Object(
                    kind.expect("a watched kind").decode(&json, &self.decoder.interner).expect("a valid object"),
                )
            }
        }
    }

    /// An engine that knows all but the backlog.
    pub fn engine(&self) -> Engine {
        let mut engine = Engine::new(self.settings.clone());
        engine.handle(Event::Nodes(self.nodes.clone()), Time::ZERO);
        self.state.iter().for_each(|event| engine.handle(event.clone(), Time::ZERO));
        engine
    }

    /// How long a new engine takes from queueing the first pod, before any column exists, to the last decision.
    /// Panics unless every pod got a node or a nomination.
    pub fn time_backlog(&self) -> Duration {
        let mut engine = self.engine();
        let started = Instant::now();
        schedule(&mut engine, &self.backlog);
        let took = started.elapsed();
        let bound = engine.commands().filter(|command| matches!(command, Command::Bind { .. })).count();
        let stats = engine.stats();
        assert_eq!((bound + stats.nominations, stats.totals.disagreements), (self.backlog.len(), 0));
        took
    }
}

/// Kept out of line, so that a profile tells it from the set-up.
#[inline(never)]
fn schedule(engine: &mut Engine, backlog: &[Arc<Pod>]) {
    backlog.iter().for_each(|pod| engine.handle(Event::Pod(Arc::clone(pod)), Time::ZERO));
    while engine.step(Time::ZERO).is_some() {}
}
