//! The plugin's stages, run on a store whose writes go to plain JSON objects.

mod brute_force;
mod choosing;
mod refereeing;
mod writing;

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde_json::{Value, json};
use stowage_framework::facet::Room;
use stowage_framework::host::{Nodes, Store};
use stowage_framework::{Action, Outcome, Reservation, Reserve, Write};
use stowage_model::{Decoder, Kind, Node, Pod};

use super::*;

const DRIVER: &str = "gpu.example.com";

struct World {
    plugin: DynamicResources,
    store: Store,
    decoder: Decoder,
    /// What the server has, by kind and name.
    stored: BTreeMap<(String, String), Value>,
    now: SystemTime,
    overlays: u64,
}

fn kinds() -> [Kind; 4] {
    [Kind::of::<ResourceClaim>(), Kind::of::<ResourceSlice>(), Kind::of::<DeviceClass>(), Kind::of::<DeviceTaintRule>()]
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"kind": kind, "metadata": {"name": name, "uid": name, "namespace": "default"}, "spec": spec})
}

/// Sets the fields of `extra` in the map `base`.
fn with(mut base: Value, extra: Value) -> Value {
    base.as_object_mut().unwrap().extend(extra.as_object().cloned().unwrap_or_default());
    base
}

/// The one slice of the pool `name`, on the node of that name unless `extra` says otherwise.
fn slice(name: &str, devices: Value, extra: Value) -> Value {
    let pool = json!({"name": name, "generation": 1, "resourceSliceCount": 1});
    object(
        "ResourceSlice",
        name,
        with(json!({"driver": DRIVER, "nodeName": name, "pool": pool, "devices": devices}), extra),
    )
}

fn gpus(count: usize) -> Value {
    (0..count).map(|n| json!({"name": format!("g{n}"), "attributes": {"index": {"int": n}}})).collect()
}

fn wish(extra: Value) -> Value {
    with(json!({"deviceClassName": "gpu"}), extra)
}

fn selecting(expression: &str) -> Value {
    json!({"selectors": [{"cel": {"expression": expression.replace("GPU", "device.attributes['gpu.example.com']")}}]})
}

/// A claim with one request `r`.
fn claim(name: &str, extra: Value) -> Value {
    object("ResourceClaim", name, json!({"devices": {"requests": [{"name": "r", "exactly": wish(extra)}]}}))
}

impl World {
    /// It has the class `gpu`.
    fn new(objects: impl IntoIterator<Item = Value>) -> Self {
        let mut world = Self {
            plugin: DynamicResources { catalog: Arc::default(), binding_timeout: DEFAULT_BINDING_TIMEOUT },
            store: Store::new(&kinds()),
            decoder: Decoder::default(),
            stored: BTreeMap::new(),
            now: SystemTime::UNIX_EPOCH + Duration::from_secs(2_000_000_000),
            overlays: 0,
        };
        world.put(object("DeviceClass", "gpu", selecting("device.driver == 'gpu.example.com'")));
        objects.into_iter().for_each(|object| world.put(object));
        world
    }

    fn put(&mut self, object: Value) {
        if let Some(kind) = kinds().into_iter().find(|kind| object["kind"] == kind.api.kind) {
            self.store.put(kind.decode(&object.to_string(), &self.decoder.interner).unwrap());
        }
        let key = [&object["kind"], &object["metadata"]["name"]].map(|text| text.as_str().unwrap().to_owned());
        self.stored.insert(key.into(), object);
    }

    fn stored(&self, kind: &str, name: &str) -> &Value {
        self.stored.get(&(kind.into(), name.into())).unwrap_or(&Value::Null)
    }

    fn status(&self, claim: &str) -> &Value {
        &self.stored("ResourceClaim", claim)["status"]
    }

    /// Each of a claim's devices, as `request=pool/device`.
    fn given(&self, claim: &str) -> Vec<String> {
        let results = self.status(claim)["allocation"]["devices"]["results"].as_array().into_iter().flatten();
        results.map(|it| format!("{}={}/{}", it["request"], it["pool"], it["device"]).replace('"', "")).collect()
    }

    fn pod_of(&mut self, name: &str, spec: Value) -> Pod {
        self.put(object("Pod", name, spec));
        self.decoder.pod(&self.stored("Pod", name).to_string()).unwrap()
    }

    fn pod(&mut self, name: &str, claims: &[&str]) -> Pod {
        let claims = Value::from_iter(claims.iter().map(|claim| json!({"name": claim, "resourceClaimName": claim})));
        self.pod_of(name, json!({"resourceClaims": claims}))
    }

    /// A node's rack is the first letter of its name. The node `plugin` has four of `example.com/gpu`.
    fn node(&self, name: &str) -> Node {
        let status = json!({"allocatable": {"example.com/gpu": if name == "plugin" { 4 } else { 0 }}});
        let node = json!({"metadata": {"name": name, "labels": {"rack": name[..1]}}, "status": status});
        self.decoder.node(&node.to_string()).unwrap()
    }

    fn demand(&self, pod: &Pod) -> Prepared<Demand> {
        Filter::prepare(&self.plugin, &Context::new(pod, &Nodes::default(), self.store.objects()))
    }

    fn view<'a>(&'a self, node: &'a Node) -> View<'a, Reads> {
        (&node.name, &node.labels, Room { resources: &node.allocatable, pods: 110 }, self.store.objects())
    }

    fn filter_view<T>(&self, node: &str, read: impl FnOnce(View<'_, <DynamicResources as Filter>::Reads>) -> T) -> T {
        let mut nodes = Nodes::default();
        let slot = nodes.slot_for(&node.into());
        nodes.set_node(slot, Some(self.node(node)));
        read(<<DynamicResources as Filter>::Reads as stowage_framework::Facets>::view(
            nodes.node_ref(slot, &self.store),
        ))
    }

    /// `fits`, the reason, or `error: ` and the error.
    fn verdict(&self, pod: &Pod, node: &str) -> String {
        let mut verdict = Verdict::with_reasons();
        self.filter_view(node, |view| self.plugin.check(&self.demand(pod).unwrap().unwrap(), view, &mut verdict));
        match verdict.outcome() {
            Outcome::Fits => "fits".into(),
            Outcome::Hopeless => verdict.findings()[0].reason.clone(),
            Outcome::Rejected => panic!("evictions free no device"),
            Outcome::Failed => format!("error: {}", verdict.findings()[0].reason),
        }
    }

    /// The verdict on a new pod with a new claim.
    fn judge(&mut self, wish: Value, node: &str) -> String {
        self.put(claim("judged", wish));
        let pod = self.pod("judged", &["judged"]);
        self.verdict(&pod, node)
    }

    fn reserve(&self, pod: &Pod, node: &str) -> Reservation {
        assert_eq!(self.verdict(pod, node), "fits");
        self.plugin.reserve(pod, &self.node(node), self.store.objects(), self.now).unwrap().unwrap()
    }

    /// Lays a reservation over the store, as if its writes were under way.
    fn assume(&mut self, reservation: &Reservation) {
        for assumed in reservation.steps.iter().filter_map(|step| step.assumed.as_ref()) {
            self.overlays += 1;
            self.store.assume(self.overlays, assumed);
        }
    }

    /// Makes each write twice, as after a lost reply.
    fn write<'a>(&mut self, writes: impl IntoIterator<Item = &'a Write>) -> Result<(), String> {
        for write in writes.into_iter().flat_map(|write| [write; 2]) {
            let mut object = self.stored(write.api.kind, &write.target.name).clone();
            match &write.action {
                Action::Create(new) if object.is_null() => self.put(with(new.clone(), json!({"kind": write.api.kind}))),
                Action::Create(_) => {}
                Action::Update(_) | Action::UpdateStatus(_) if object.is_null() => return Err("absent".into()),
                Action::Update(edit) | Action::UpdateStatus(edit) => {
                    edit(&mut object)?;
                    self.put(object);
                }
                Action::Delete => {
                    assert!(object["metadata"]["finalizers"].as_array().is_none_or(Vec::is_empty));
                    self.stored.remove(&(write.api.kind.into(), write.target.name.to_string()));
                    self.store.remove(Kind::of::<ResourceClaim>(), &write.target);
                }
            }
        }
        Ok(())
    }

    fn commit(&mut self, reservation: &Reservation) -> Result<(), String> {
        self.write(reservation.steps.iter().map(|step| &step.write))
    }

    /// Gives a new claim and its pod, both called `name`, their devices on `node`.
    fn place(&mut self, name: &str, wish: Value, node: &str) -> Reservation {
        self.put(claim(name, wish));
        let pod = self.pod(name, &[name]);
        let reservation = self.reserve(&pod, node);
        self.commit(&reservation).unwrap();
        reservation
    }
}
