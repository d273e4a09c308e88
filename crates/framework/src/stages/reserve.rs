//! The stages on the chosen node.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use stowage_model::devices::Device;
use stowage_model::{AnyObject, Name, Node, Pod, Uid};

use crate::{Objects, Prepared, Write};

/// Picks what else a pod needs on its node, such as volumes and devices.
pub trait Reserve: Send + Sync + 'static {
    /// Runs once the pod has passed every filter on `node`. `objects` shows earlier reservations.
    fn reserve(&self, pod: &Pod, node: &Node, objects: Objects<'_>, now: SystemTime) -> Prepared<Reservation>;

    /// For the referee: why another scheduler may not store `proposed`, if that takes what was reserved for one of our
    /// pods. `our_pod` looks a pod up by its UID, and finds none that is another scheduler's.
    fn objection_to(
        &self,
        _proposed: &dyn AnyObject,
        _objects: Objects<'_>,
        _our_pod: &dyn Fn(&Uid) -> Option<Arc<Pod>>,
    ) -> Option<String> {
        None
    }

    /// The same, given the profile's preferences among devices. This is what the engine calls, so a plugin that
    /// allocates devices implements it too.
    fn reserve_preferring(
        &self,
        pod: &Pod,
        node: &Node,
        objects: Objects<'_>,
        now: SystemTime,
        _preferences: &[&dyn DevicePreference],
    ) -> Prepared<Reservation> {
        self.reserve(pod, node, objects, now)
    }
}

/// Says which devices of the chosen node to take, where several would do. It cannot keep a pod from any.
pub trait DevicePreference: Send + Sync + 'static {
    /// What it costs to give the pod its share of each of `devices`. The costs of all plugins are added up, and the
    /// cheapest devices are tried first. `costs` has a 0 for each device.
    fn costs(&self, devices: &[DeviceShare<'_>], node: &Node, objects: Objects<'_>, costs: &mut [i32]);
}

/// Thousandths of a device. Of several capacities, the scarcest counts.
pub type Share = u16;

/// A device of the chosen node, and what the pod would take of it.
#[derive(Clone, Copy, Debug)]
pub struct DeviceShare<'a> {
    /// The device.
    pub device: &'a Device,
    /// What no claim holds.
    pub free: Share,
    /// What the first request that selects the device takes of it, or 0 if none does. It may exceed what is free.
    pub taken: Share,
}

impl DeviceShare<'_> {
    /// All of a device.
    pub const WHOLE: Share = 1000;
}

/// What must happen between choosing a node and binding the pod, which holds its room meanwhile.
#[derive(Default)]
pub struct Reservation {
    /// Made in order. If one fails, the pod is scheduled afresh.
    pub steps: Vec<Step>,
    /// Made, before the pod is tried again, if it is not bound after all. They must be harmless after any number of
    /// the steps.
    pub rollback: Vec<Write>,
    /// Asked after the steps and whenever something that it read changes, and how long to go on asking.
    #[expect(clippy::type_complexity, reason = "an alias would hide the signature that authors must write")]
    pub condition: Option<(Box<dyn Fn(Objects<'_>) -> Progress>, Duration)>,
}

/// One write of a reservation.
pub struct Step {
    /// The write.
    pub write: Write,
    /// Its object as it will be afterwards. Readers see this at once, and until the watch shows the write or the
    /// write is known not to happen. The watched object itself is never altered.
    pub assumed: Option<Arc<dyn AnyObject>>,
}

/// Whether a pod can be bound.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Yes.
    Ready,
    /// Not yet.
    Waiting,
    /// No, for this cause: roll back and schedule it afresh.
    Failed(String),
}

/// Says how a pod is bound. The first plugin to answer decides.
pub trait Bind: Send + Sync + 'static {
    /// The binding to send, or `None` to leave the pod to the next plugin.
    fn bind(&self, pod: &Pod, node: &Node) -> Option<Binding>;
}

/// What a binding carries besides the pod and the node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Binding {
    /// The API server adds these to the pod as it binds it.
    pub annotations: Vec<(Name, Name)>,
}
