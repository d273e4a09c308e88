//! What users, kubelets and controllers do to the cluster.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::generate::{self, GROUP, HOST, ZONE, chance, pick};
use crate::server::{Server, items, name, node_of, text};

const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// Makes random changes.
pub struct Users {
    dice: Rng,
    templates: Vec<Value>,
    made: usize,
    /// Whether a node was ever deleted, which hides its pods from the engine's list of nodes.
    pub deleted_a_node: bool,
}

impl Users {
    pub fn new(mut dice: Rng, server: &mut Server) -> Self {
        let templates = (0..dice.usize(2..7)).map(|_| generate::template(&mut dice)).collect();
        let mut users = Self { dice, templates, made: 0, deleted_a_node: false };
        // Some clusters fill up at once, and some outgrow one word of a node set.
        let nodes = pick(&mut users.dice, &[1, 3, 5, 12, 16, 24, 62]);
        (0..nodes).for_each(|_| users.add_node(server));
        (0..users.dice.usize(..25)).for_each(|_| _ = server.put(generate::fixture(&mut users.dice)));
        users
    }

    /// A change that takes nothing from a pod that is being placed.
    pub fn harmless_change(&mut self, server: &mut Server) {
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
            _ => {
                let fixture = generate::fixture(&mut self.dice);
                let uid = server.get(text(&fixture["kind"]), name(&fixture)).map(|old| old["metadata"]["uid"].clone());
                server.put(with_uid(fixture, uid));
            }
        }
    }

    /// A change that a scheduler with a lagging watch cannot be blamed for running into.
    pub fn hostile_change(&mut self, server: &mut Server) {
        let Some(node) = self.some(server, "Node") else { return };
        match self.dice.u8(..9) {
            0 | 1 => _ = server.put(generate::node(&mut self.dice, &node)),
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

    /// One turn of the kubelets and controllers, each of which acts with a chance of `percent`.
    pub fn controllers(&mut self, server: &mut Server, percent: u32) {
        let leaving = server.all("Pod").filter(|pod| !pod["metadata"]["deletionTimestamp"].is_null());
        let gone: Vec<_> =
            leaving.filter(|_| chance(&mut self.dice, percent)).map(|pod| name(pod).to_owned()).collect();
        gone.iter().for_each(|pod| server.delete("Pod", pod));
        let unbound = server.all("PersistentVolumeClaim").filter(|claim| claim["spec"]["volumeName"].is_null());
        for claim in unbound.filter(|_| chance(&mut self.dice, percent)).cloned().collect::<Vec<_>>() {
            self.serve_claim(server, claim, percent < 100);
        }
        for claim in server.names("ResourceClaim") {
            let users = items(&server.get("ResourceClaim", &claim).expect("listed")["status"]["reservedFor"]);
            let is_left =
                !users.is_empty() && users.iter().all(|user| server.get("Pod", text(&user["name"])).is_none());
            if is_left && chance(&mut self.dice, percent) {
                server.edit("ResourceClaim", &claim, |claim| claim["status"] = json!({}));
            }
        }
    }

    fn serve_claim(&mut self, server: &mut Server, mut claim: Value, may_give_up: bool) {
        let (uid, node) = (claim["metadata"]["uid"].clone(), claim["metadata"]["annotations"][SELECTED_NODE].clone());
        let fresh = format!("disk-{}", text(&uid));
        let chosen = server.all("PersistentVolume").find(|volume| volume["spec"]["claimRef"]["uid"] == uid).cloned();
        let mut volume = match chosen {
            Some(chosen) => chosen,
            None if claim["spec"]["storageClassName"] == "zonal" => {
                generate::volume(&fresh, "zonal", ZONE, pick(&mut self.dice, &["east", "west"]))
            }
            None if node.is_null() => return,
            None if may_give_up && self.dice.bool() => {
                claim["metadata"]["annotations"] = json!({});
                server.put(claim);
                return;
            }
            None => generate::volume(&fresh, "dynamic", HOST, text(&node)),
        };
        volume["spec"]["claimRef"] =
            json!({"namespace": claim["metadata"]["namespace"], "name": name(&claim), "uid": uid});
        volume["status"]["phase"] = "Bound".into();
        claim["spec"]["volumeName"] = name(&volume).into();
        claim["metadata"]["annotations"]["pv.kubernetes.io/bind-completed"] = "yes".into();
        claim["status"] = json!({"phase": "Bound"});
        server.put(volume);
        server.put(claim);
    }

    fn fresh_name(&mut self, stem: &str) -> String {
        self.made += 1;
        format!("{stem}-{:03}", self.made)
    }

    fn some(&mut self, server: &Server, kind: &str) -> Option<String> {
        self.dice.choice(server.names(kind))
    }

    fn edit(&mut self, server: &mut Server, kind: &str, edit: impl FnOnce(&mut Rng, &mut Value)) {
        if let Some(name) = self.some(server, kind) {
            server.edit(kind, &name, |object| edit(&mut self.dice, object));
        }
    }

    fn add_node(&mut self, server: &mut Server) {
        let name = self.fresh_name("node");
        server.put(generate::node(&mut self.dice, &name));
        generate::equipment(&mut self.dice, &name).into_iter().for_each(|object| _ = server.put(object));
    }

    fn replica(&mut self) -> Value {
        let mut pod = self.templates[self.dice.usize(..self.templates.len())].clone();
        pod["metadata"]["name"] = self.fresh_name("pod").into();
        pod
    }

    fn add_pods(&mut self, server: &mut Server) {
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
        }
    }

    fn equip(&mut self, server: &mut Server, pod: &mut Value, extra: u8, claim: &str) {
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

    fn add_gang(&mut self, server: &mut Server) {
        let gang = generate::gang(&mut self.dice);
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
            }
            server.put(pod);
        }
    }
}

fn with_uid(mut object: Value, uid: Option<Value>) -> Value {
    object["metadata"]["uid"] = uid.unwrap_or_default();
    object
}
