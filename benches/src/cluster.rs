//! A decoded cluster with a backlog, ready to be given to one engine after another.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use stowage_apiserver::{Sandbox, Server, StoredObject};
use stowage_engine::{Settings, Time};
use stowage_model::{Decoder, Kind, Meta, Node, Pod};

use crate::workloads::Workload;

/// Nodes, objects and running pods, and the pods to place.
pub struct Cluster {
    /// How its engines are set up.
    pub settings: Settings,
    /// Its nodes.
    pub nodes: Vec<Node>,
    /// The pods to place, in order.
    pub backlog: Vec<Arc<Pod>>,
    /// Pods that are pending before the backlog comes, and stay so.
    waiting: Vec<Arc<Pod>>,
    running: Vec<Arc<Pod>>,
    objects: Vec<Arc<StoredObject>>,
    kinds: Vec<Kind>,
    decoder: Decoder,
    made: u64,
}

impl Cluster {
    /// One with what `workload` makes, whose default plugins get `args`, by plugin name.
    pub fn new(workload: Workload, nodes: u32, pods: u32, args: &Value) -> Self {
        let profile =
            stowage_plugins::default_profile("stowage", &stowage_plugins::registry(), args).expect("valid arguments");
        let settings = Settings { fallback_profile: Some(0), ..Settings::new(vec![profile]) };
        let mut cluster = Self {
            kinds: settings.kinds(),
            decoder: settings.decoder(),
            settings,
            nodes: Vec::new(),
            backlog: Vec::new(),
            waiting: Vec::new(),
            running: Vec::new(),
            objects: Vec::new(),
            made: 0,
        };
        workload(nodes, pods, &mut |object| cluster.add(object));
        cluster
    }

    /// Decodes a new pod.
    pub fn decode_pod(&mut self, mut pod: Value) -> Arc<Pod> {
        self.give_uid(&mut pod);
        Arc::new(self.decoder.pod(&pod.to_string()).expect("a valid pod"))
    }

    /// A server that holds all but the backlog, with a new engine.
    pub fn sandbox(&self) -> Sandbox {
        let mut server = Server::new(&self.settings, Time::ZERO);
        self.nodes.iter().for_each(|node| server.store.load_node(node.clone()));
        self.objects.iter().for_each(|object| server.store.load_object(Arc::clone(object)));
        self.running.iter().for_each(|pod| server.store.load_pod(Arc::clone(pod)));
        Sandbox::new(&self.settings, server).expect("valid objects")
    }

    /// How long a new engine takes to queue the backlog and decide on it, from before any column exists.
    /// Panics unless all of it is bound.
    pub fn time_backlog(&self) -> Duration {
        let mut sandbox = self.sandbox();
        // The engine takes in the running pods before the clock starts, and with queues that needs a step.
        sandbox.submit(&self.waiting);
        sandbox.run(&mut ()).expect("the pods come to rest");
        assert!(sandbox.engine.waiting_units().iter().all(|unit| !unit.holds.is_empty()));
        let before = sandbox.scheduling_time();
        sandbox.submit(&self.backlog);
        sandbox.settle(&mut ()).expect("the pods come to rest");
        let pending = sandbox.server.store.pods().filter(|pod| pod.node.is_none()).count();
        assert_eq!((pending, sandbox.engine.stats().totals.disagreements), (self.waiting.len(), 0));
        sandbox.scheduling_time() - before
    }

    fn add(&mut self, mut object: Value) {
        if object["kind"] == "Pod" {
            let pod = self.decode_pod(object);
            let pods = match &pod.node {
                Some(_) => &mut self.running,
                None if pod.name.starts_with("waiting-") => &mut self.waiting,
                None => &mut self.backlog,
            };
            return pods.push(pod);
        }
        self.give_uid(&mut object);
        let json = object.to_string();
        if object["kind"] == "Node" {
            return self.nodes.push(self.decoder.node(&json).expect("a valid node"));
        }
        let is_its = |kind: &&Kind| object["kind"] == kind.api.kind && kind.api.group != "scheduling.k8s.io";
        let kind = self.kinds.iter().find(is_its).expect("a watched kind");
        let interner = &self.decoder.interner;
        let meta: Meta = kind.decode(&json, interner).expect("a valid object").identity().clone();
        let stored = StoredObject::new(kind.api, meta, json.into(), &self.kinds, interner).expect("a valid object");
        self.objects.push(Arc::new(stored));
    }

    fn give_uid(&mut self, object: &mut Value) {
        self.made += 1;
        object["metadata"]["uid"] = json!(format!("00000000-0000-4000-8000-{:012x}", self.made));
    }
}
