//! Another scheduler on the same nodes. It keeps every rule among its own pods, but its view is so stale that it never
//! sees ours. Only the referee keeps it out of their room. What the referee allows lands late, or never.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use stowage_engine::{Review, Ruling, Settings, Time};
use stowage_model::devices::ResourceClaim;
use stowage_model::{Interner, Kind};

use crate::checks::hard_rules;
use crate::generate::{self, DRIVER, chance};
use crate::network::Network;
use crate::server::{LaggingServer, items, name, node_of, text};

const CLAIM: &str = "ResourceClaim";
/// The API server stores a write within this time of its review, or not at all.
const LONGEST_WRITE: Duration = Duration::from_secs(34);

/// A write of the second scheduler's.
pub enum Proposal {
    Binding {
        pod: Value,
        node: String,
    },
    /// The claim, with its allocation.
    Allocation(Value),
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Binding { pod, node } => write!(f, "{} on {node}", name(pod)),
            Self::Allocation(claim) => write!(f, "{} with {}", name(claim), claim["status"]["allocation"]),
        }
    }
}

pub struct SecondScheduler {
    dice: Rng,
    templates: Vec<Value>,
    made: usize,
    /// The nodes, and its own pods that take room or may come to.
    view: LaggingServer,
    /// The writes that were allowed, each with the last moment at which it can land.
    in_flight: Vec<(Proposal, Time)>,
    /// The pods and nodes of refused bindings, which it does not try again.
    refused: BTreeSet<(String, String)>,
}

impl SecondScheduler {
    pub fn new(mut dice: Rng, settings: &Settings) -> Self {
        let templates = (0..3).map(|_| generate::template(&mut dice)).collect();
        let view = LaggingServer::new(settings);
        Self { dice, templates, made: 0, view, in_flight: Vec::new(), refused: BTreeSet::new() }
    }

    /// Picks a node for one of its pods, or one or two devices for a new claim.
    pub fn propose(&mut self, server: &mut LaggingServer) -> Option<(Proposal, Review)> {
        self.catch_up(server);
        self.made += 1;
        if chance(&mut self.dice, 25) { self.propose_allocation(server) } else { self.propose_binding(server) }
    }

    /// Takes the referee's answer. `is_exact` says that the engine's view equals the server's.
    pub fn hear(&mut self, proposal: Proposal, ruling: Ruling, is_exact: bool, server: &LaggingServer, now: Time) {
        match (&proposal, ruling) {
            (Proposal::Binding { pod, node }, Ruling::Refused(message)) => {
                assert!(!is_exact || hard_rules(server, pod, node).is_err(), "refused with room to spare: {message}");
                self.refused.insert((name(pod).to_owned(), node.clone()));
                return;
            }
            (Proposal::Allocation(_), Ruling::Refused(_)) => return,
            (Proposal::Binding { pod, node }, Ruling::Allowed) => {
                let mut assumed = pod.clone();
                assumed["spec"]["nodeName"] = node.as_str().into();
                self.view.put(assumed);
            }
            (Proposal::Allocation(_), Ruling::Allowed) => {}
        }
        self.in_flight.push((proposal, now + LONGEST_WRITE));
    }

    /// Lands or loses some of the writes in flight, and all that cannot wait until `time`.
    pub fn finish_writes(&mut self, time: Time, server: &mut LaggingServer, network: &mut Network) {
        for (proposal, last_moment) in std::mem::take(&mut self.in_flight) {
            if last_moment >= time && chance(&mut self.dice, 70) {
                self.in_flight.push((proposal, last_moment));
            } else if chance(&mut self.dice, 70) {
                land(proposal, server, network);
            } else if let Proposal::Binding { pod, .. } = proposal {
                self.view.delete("Pod", name(&pod));
                network.saw("lost approval", 1);
            }
        }
    }

    /// It learns of new nodes and of departed pods no sooner than the engine does. The referee cannot answer for room
    /// that it has yet to hear of.
    fn catch_up(&mut self, server: &LaggingServer) {
        if server.is_caught_up("Node") {
            for node in
                server.all("Node").filter(|node| self.view.get("Node", name(node)).is_none()).collect::<Vec<_>>()
            {
                self.view.put(node.clone());
            }
        }
        if server.is_caught_up("Pod") {
            for pod in self.view.names("Pod") {
                let is_in_flight =
                    |(it, _): &(Proposal, Time)| matches!(it, Proposal::Binding { pod: it, .. } if name(it) == pod);
                if !server.placed().any(|placed| name(placed) == pod) && !self.in_flight.iter().any(is_in_flight) {
                    self.view.delete("Pod", &pod);
                }
            }
        }
    }

    fn propose_binding(&mut self, server: &mut LaggingServer) -> Option<(Proposal, Review)> {
        let is_waiting = |pod: &&Value| {
            name(pod).starts_with("theirs") && node_of(pod).is_none() && self.view.get("Pod", name(pod)).is_none()
        };
        let waiting = server.all("Pod").find(is_waiting).filter(|_| self.dice.bool()).cloned();
        let pod = waiting.unwrap_or_else(|| {
            let mut pod = self.templates[self.dice.usize(..self.templates.len())].clone();
            let pod_name = format!("theirs-{:03}", self.made);
            pod["metadata"]["name"] = pod_name.as_str().into();
            pod["spec"]["schedulerName"] = "other".into();
            server.put(pod);
            server.get("Pod", &pod_name).expect("just made").clone()
        });
        let mut nodes = self.view.names("Node");
        nodes.retain(|node| {
            hard_rules(&self.view, &pod, node).is_ok() && !self.refused.contains(&(name(&pod).to_owned(), node.clone()))
        });
        let node = self.dice.choice(nodes)?;
        let review = Review::Binding { pod: server.decode(&pod), node: node.as_str().into() };
        Some((Proposal::Binding { pod, node }, review))
    }

    fn propose_allocation(&mut self, server: &mut LaggingServer) -> Option<(Proposal, Review)> {
        // It misses only the claims of our living pods, and sees no deallocation before the engine does.
        let is_alive = |user: &Value| {
            server.get("Pod", text(&user["name"])).is_some_and(|pod| {
                !["Failed", "Succeeded"].contains(&text(&pod["status"]["phase"]))
                    && pod["metadata"]["uid"] == user["uid"]
            })
        };
        let stored = server.all(CLAIM).filter(|claim| !items(&claim["status"]["reservedFor"]).iter().any(is_alive));
        let written = self.in_flight.iter().filter_map(|(proposal, _)| match proposal {
            Proposal::Allocation(claim) => Some(claim),
            Proposal::Binding { .. } => None,
        });
        let results =
            stored.chain(written).flat_map(|claim| items(&claim["status"]["allocation"]["devices"]["results"]));
        let taken: Vec<_> = results.map(|result| (&result["pool"], &result["device"])).collect();
        let devices = server.all("ResourceSlice").flat_map(|slice| {
            items(&slice["spec"]["devices"]).iter().map(move |device| (&slice["spec"]["pool"]["name"], &device["name"]))
        });
        let free: Vec<_> = devices.filter(|device| !taken.contains(device)).collect();
        let (pool, first) = *self.dice.choice(&free)?;
        let beside = free.iter().filter(|(its_pool, device)| *its_pool == pool && *device != first);
        let second = self.dice.choice(beside.collect::<Vec<_>>()).filter(|_| self.dice.bool()).map(|it| it.1);
        let result = |device| json!({"request": "gpu", "driver": DRIVER, "pool": pool, "device": device});
        let results: Vec<_> = std::iter::once(first).chain(second).map(result).collect();

        let claim_name = format!("theirs-{:03}", self.made);
        server.put(generate::device_claim(&mut self.dice, "a", &claim_name));
        let mut claim = server.get(CLAIM, &claim_name).expect("just made").clone();
        claim["status"] = json!({"allocation": {"devices": {"results": results}}});
        let object = Kind::of::<ResourceClaim>().decode(&claim.to_string(), &Interner::default()).expect("a claim");
        Some((Proposal::Allocation(claim), Review::Write(object)))
    }
}

fn land(proposal: Proposal, server: &mut LaggingServer, network: &mut Network) {
    match proposal {
        Proposal::Binding { pod, node } => {
            if server.get("Pod", name(&pod)).is_some_and(|stored| node_of(stored).is_none()) {
                let verdict = if network.judged { hard_rules(server, &pod, &node) } else { Ok(()) };
                assert_eq!(verdict, Ok(()), "the referee let {} onto {node}", name(&pod));
                server.bind(name(&pod), &node);
                network.saw("approved binding", 1);
            }
        }
        Proposal::Allocation(claim) => {
            let version = |claim: &Value| claim["metadata"]["resourceVersion"].clone();
            if server.get(CLAIM, name(&claim)).map(version) == Some(version(&claim)) {
                server.put(claim);
                network.saw("approved allocation", 1);
            }
        }
    }
}
