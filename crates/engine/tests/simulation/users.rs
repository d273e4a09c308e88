//! What users do to the cluster, and when its controllers get round to their work.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use stowage_apiserver::{Change, Lifetime};

use crate::generate::{self, GROUP, ZONE, chance, pick};
use crate::server::{LaggingServer, name, node_of, text};

const CLAIM: &str = "PersistentVolumeClaim";

/// Makes random changes.
pub struct Users {
    dice: Rng,
    templates: Vec<Value>,
    made: usize,
    /// Whether a node was ever deleted, which hides its pods from the engine's list of nodes.
    pub deleted_a_node: bool,
}

impl Users {
    pub fn new(mut dice: Rng, server: &mut LaggingServer) -> Self {
        let templates = (0..dice.usize(2..7)).map(|_| generate::template(&mut dice)).collect();
        let mut users = Self { dice, templates, made: 0, deleted_a_node: false };
        // Some clusters fill up at once, and some outgrow one word of a node set.
        let nodes = pick(&mut users.dice, &[1, 3, 5, 12, 16, 24, 62]);
        (0..nodes).for_each(|_| users.add_node(server));
        (0..users.dice.usize(..25)).for_each(|_| server.put(generate::fixture(&mut users.dice)));
        users
    }

    /// A change that takes nothing from a pod that is being placed.
    pub fn harmless_change(&mut self, server: &mut LaggingServer) {
        match self.dice.u8(..20) {
            0..=7 => self.add_pods(server),
            8 => self.add_gang(server),
            9..=12 => self.some(server, "Pod").into_iter().for_each(|pod| server.delete("Pod", &pod)),
            13 => self.edit(server, "Pod", |_, pod| {
                pod["status"]["phase"] = if node_of(pod).is_some() { "Failed" } else { "Pending" }.into()
            }),
            14 => self
                .edit(server, "Pod", |dice, pod| pod["metadata"]["labels"]["unread"] = dice.u8(..).to_string().into()),
            15 => self.edit(server, "Pod", |_, pod| pod["spec"]["schedulingGates"] = Value::Null),
            16 => self.add_node(server),
            17 => self.edit(server, "Node", |_, node| node["status"]["allocatable"]["cpu"] = 4.into()),
            _ => server.put(generate::fixture(&mut self.dice)),
        }
    }

    /// A change that a scheduler with a lagging watch cannot be blamed for running into.
    pub fn hostile_change(&mut self, server: &mut LaggingServer) {
        let Some(node) = self.some(server, "Node") else { return };
        match self.dice.u8(..9) {
            0 | 1 => server.put(generate::node(&mut self.dice, &node)),
            2 => {
                server.delete("Node", &node);
                self.deleted_a_node = true;
                if self.dice.bool() {
                    server.put(generate::node(&mut self.dice, &node));
                }
            }
            3 => self.edit(server, "Pod", |dice, pod| pod["metadata"]["labels"]["app"] = generate::app(dice).into()),
            4 => {
                let ordinary = |pod: &&Value| {
                    node_of(pod).is_none()
                        && pod["spec"]["resourceClaims"].is_null()
                        && pod["spec"]["volumes"].is_null()
                };
                let unbound = server.all("Pod").filter(ordinary).last().map(|pod| name(pod).to_owned());
                unbound.into_iter().for_each(|pod| server.bind(&pod, &node));
            }
            5 | 6 => {
                let mut pod = self.replica();
                pod["spec"]["schedulerName"] = "other".into();
                *(if self.dice.bool() {
                    &mut pod["spec"]["nodeName"]
                } else {
                    &mut pod["status"]["nominatedNodeName"]
                }) = node.into();
                server.put(pod);
            }
            7 => self.edit(server, "Pod", |dice, pod| {
                if node_of(pod).is_some() {
                    pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] =
                        pick(dice, &["100m", "2000m"]).into();
                }
            }),
            _ => {
                let kind = pick(
                    &mut self.dice,
                    &[
                        "Service",
                        "PodDisruptionBudget",
                        "StorageClass",
                        "CSINode",
                        "ResourceSlice",
                        "PersistentVolumeClaim",
                    ],
                );
                self.some(server, kind).into_iter().for_each(|name| server.delete(kind, &name));
            }
        }
    }

    /// One turn of the kubelets and controllers. They see each change with a chance of `percent`, in any order.
    pub fn controllers(&mut self, server: &mut LaggingServer, percent: u32) {
        self.provision_immediate_claims(server, percent);
        let mut changes = std::mem::take(&mut server.changes);
        self.dice.shuffle(&mut changes);
        for change in changes {
            if !chance(&mut self.dice, percent) {
                server.changes.push(change);
                continue;
            }
            if let Change::Written(api, claim) = &change
                && api.kind == CLAIM
                && percent < 100
                && self.dice.bool()
            {
                give_up_provisioning(server, &claim.name);
            }
            server.reconcile(&change);
        }
    }

    /// The server makes no volume for a class that binds immediately, since it cannot know the zone.
    fn provision_immediate_claims(&mut self, server: &mut LaggingServer, percent: u32) {
        let zonal = server.all(CLAIM).filter(|claim| claim["spec"]["storageClassName"] == "zonal");
        for claim in zonal.map(|claim| claim["metadata"].clone()).collect::<Vec<_>>() {
            let name = format!("disk-{}", text(&claim["uid"]));
            if server.get("PersistentVolume", &name).is_none() && chance(&mut self.dice, percent) {
                let mut volume = generate::volume(&name, "zonal", ZONE, pick(&mut self.dice, &["east", "west"]));
                volume["spec"]["claimRef"] = claim;
                server.put(volume);
            }
        }
    }

    fn fresh_name(&mut self, stem: &str) -> String {
        self.made += 1;
        format!("{stem}-{:03}", self.made)
    }

    fn some(&mut self, server: &LaggingServer, kind: &str) -> Option<String> {
        self.dice.choice(server.names(kind))
    }

    fn edit(&mut self, server: &mut LaggingServer, kind: &str, edit: impl FnOnce(&mut Rng, &mut Value)) {
        if let Some(name) = self.some(server, kind) {
            server.edit(kind, &name, |object| edit(&mut self.dice, object));
        }
    }

    fn add_node(&mut self, server: &mut LaggingServer) {
        let name = self.fresh_name("node");
        server.put(generate::node(&mut self.dice, &name));
        generate::equipment(&mut self.dice, &name).into_iter().for_each(|object| server.put(object));
    }

    fn replica(&mut self) -> Value {
        let mut pod = self.templates[self.dice.usize(..self.templates.len())].clone();
        pod["metadata"]["name"] = self.fresh_name("pod").into();
        pod
    }

    fn add_pods(&mut self, server: &mut LaggingServer) {
        let mut pod = self.replica();
        let (extra, shares) = (self.dice.u8(..10), chance(&mut self.dice, 25));
        let mut claim = self.fresh_name("claim");
        for _ in 0..pick(&mut self.dice, &[1, 1, 3, 8]) {
            pod["metadata"]["name"] = self.fresh_name("pod").into();
            if !shares {
                claim = self.fresh_name("claim");
            }
            self.equip(server, &mut pod, extra, &claim);
            server.put(pod.clone());
            if chance(&mut self.dice, 30) {
                let runs_for = pick(&mut self.dice, &[None, Some(Duration::from_secs(20))]);
                server.set_lifetime(name(&pod), Lifetime { runs_for, grace_period: Duration::from_secs(30) });
            }
        }
    }

    fn equip(&mut self, server: &mut LaggingServer, pod: &mut Value, extra: u8, claim: &str) {
        let namespace = text(&pod["metadata"]["namespace"]).to_owned();
        let object = match extra {
            0 | 1 => {
                pod["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]);
                generate::claim(&mut self.dice, &namespace, claim)
            }
            2 => {
                pod["spec"]["resourceClaims"] = json!([{"name": "gpu", "resourceClaimName": claim}]);
                generate::device_claim(&mut self.dice, &namespace, claim)
            }
            3 if self.dice.bool() => return pod["spec"]["schedulingGates"] = json!([{"name": "quota"}]),
            _ => return,
        };
        if server.get(text(&object["kind"]), claim).is_none() {
            server.put(object);
        }
    }

    fn add_gang(&mut self, server: &mut LaggingServer) {
        let gang = generate::gang(&mut self.dice);
        // Some gangs wait for their PodGroup.
        if chance(&mut self.dice, 70) {
            server.put(generate::pod_group(gang));
        }
        for _ in 0..self.dice.usize(1..6) {
            let mut pod =
                if gang == "even" { generate::plain_pod(&self.fresh_name("pod"), 1000) } else { self.replica() };
            pod["metadata"]["namespace"] = "a".into();
            pod["metadata"]["labels"][GROUP] = gang.into();
            if gang == "even" {
                pod["spec"]["priority"] = 50.into();
            } else {
                let (extra, claim) = (self.dice.u8(..10), self.fresh_name("claim"));
                self.equip(server, &mut pod, extra, &claim);
                // The minimum is the oldest members, and a restarted engine has only this to tell which those are.
                // The world's clock starts in this minute.
                let created = format!("2004-01-10T13:{:02}:{:02}Z", 37 + self.made / 60, self.made % 60);
                pod["metadata"]["creationTimestamp"] = created.into();
            }
            server.put(pod);
        }
    }
}

/// A provisioner that fails asks for another node.
fn give_up_provisioning(server: &mut LaggingServer, claim: &str) {
    server.edit(CLAIM, claim, |claim| {
        if claim["spec"]["volumeName"].is_null() {
            claim["metadata"]["annotations"] = json!({});
        }
    });
}
