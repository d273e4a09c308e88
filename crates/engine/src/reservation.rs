//! Volumes, devices and whatever else plugins reserve for a pod before it is bound.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use stowage_framework::host::Stage;
use stowage_framework::{Binding, Objects, Point, Progress, Refusal, Reservation, Slot, Write};
use stowage_model::{AnyObject, Condition, Name, Reason};

use crate::decide::CycleContext;
use crate::failure::Failure;
use crate::protocol::Time;

/// Says whether what a plugin reserved is ready.
pub(crate) type ReadinessCheck = Box<dyn Fn(Objects<'_>) -> Progress>;

/// The reservations of all plugins for one pod on one node, and its binding.
///
/// Most pods have nothing here, and it is moved several times for each, so it is one pointer wide.
#[derive(Default)]
pub(crate) struct Reserved(Option<Box<Contents>>);

#[derive(Default)]
struct Contents {
    plugins: Vec<Name>,
    writes: Vec<Write>,
    overlays: Vec<Overlay>,
    checks: Vec<ReadinessCheck>,
    timeout: Option<Duration>,
    rollback: Vec<Write>,
    binding: Binding,
}

/// An object as it will be once a write has been made. Plugins see it in place of the watched one.
#[derive(Clone)]
pub(crate) struct Overlay {
    pub id: u64,
    /// The place of its write in [`Reserved::take_writes`].
    pub write: usize,
    pub object: Arc<dyn AnyObject>,
}

impl Reserved {
    /// Asks the plugins what the pod needs on the node in `slot`, and how to bind it. Nothing changes yet.
    /// The overlays are numbered from `first_overlay`.
    pub fn for_pod(cycle: CycleContext<'_>, slot: Slot, now: Time, first_overlay: u64) -> Result<Self, Failure> {
        let node = cycle.cache.node(slot);
        let objects = cycle.cache.store().objects();
        let mut reserved = Self::default();
        let preferences = cycle.profile.stages_from(Point::Score).filter_map(|(_, enabled)| match &enabled.stage {
            Stage::DevicePreference(preference) => Some(&**preference),
            _ => None,
        });
        let preferences: Vec<_> = preferences.collect();
        for (place, enabled) in cycle.profile.stages_from(Point::Reserve) {
            cycle.plan.enter_stage(Some(place));
            match &enabled.stage {
                Stage::Reserve(reserve) => {
                    match reserve.reserve_preferring(
                        cycle.pod,
                        node,
                        objects,
                        SystemTime::UNIX_EPOCH + now,
                        &preferences,
                    ) {
                        Ok(None) => {}
                        Ok(Some(reservation)) => {
                            reserved.0.get_or_insert_default().add(&enabled.plugin, reservation, first_overlay)
                        }
                        Err(refusal) => return Err(reserve_failure(&enabled.plugin, &refusal)),
                    }
                }
                Stage::Bind(bind) => {
                    if let Some(binding) = bind.bind(cycle.pod, node) {
                        if binding != Binding::default() {
                            reserved.0.get_or_insert_default().binding = binding;
                        }
                        return Ok(reserved);
                    }
                }
                _ => {}
            }
        }
        Err(Failure::error("no plugin binds the pod"))
    }

    /// Whether anything must happen before the pod can be bound.
    pub fn delays_binding(&self) -> bool {
        self.0.as_ref().is_some_and(|it| !it.writes.is_empty() || !it.checks.is_empty())
    }

    /// The plugins that have reserved something.
    pub fn plugins(&self) -> &[Name] {
        self.0.as_ref().map_or(&[], |it| &it.plugins)
    }

    pub fn overlays(&self) -> &[Overlay] {
        self.0.as_ref().map_or(&[], |it| &it.overlays)
    }

    pub fn checks(&self) -> &[ReadinessCheck] {
        self.0.as_ref().map_or(&[], |it| &it.checks)
    }

    /// The longest that any plugin would wait for its check.
    pub fn timeout(&self) -> Option<Duration> {
        self.0.as_ref()?.timeout
    }

    pub fn binding(&self) -> Binding {
        self.0.as_ref().map(|it| it.binding.clone()).unwrap_or_default()
    }

    /// The writes, if there are any, and their overlays.
    pub fn take_writes(&mut self) -> Option<(Vec<Write>, Vec<Overlay>)> {
        let contents = self.0.as_mut().filter(|it| !it.writes.is_empty())?;
        Some((std::mem::take(&mut contents.writes), std::mem::take(&mut contents.overlays)))
    }

    /// The writes that undo it.
    pub fn take_rollback(&mut self) -> Vec<Write> {
        self.0.as_mut().map(|it| std::mem::take(&mut it.rollback)).unwrap_or_default()
    }
}

impl Contents {
    fn add(&mut self, plugin: &Name, Reservation { steps, rollback, condition }: Reservation, first_overlay: u64) {
        self.plugins.push(plugin.clone());
        for step in steps {
            if let Some(object) = step.assumed {
                let id = first_overlay + self.overlays.len() as u64;
                self.overlays.push(Overlay { id, write: self.writes.len(), object });
            }
            self.writes.push(step.write);
        }
        // The last plugin to reserve is the first to be rolled back.
        self.rollback.splice(..0, rollback);
        if let Some((check, timeout)) = condition {
            self.checks.push(check);
            self.timeout = self.timeout.max(Some(timeout));
        }
    }
}

fn reserve_failure(plugin: &Name, refusal: &Refusal) -> Failure {
    let reason =
        if matches!(refusal, Refusal::Unschedulable(_)) { Reason::Unschedulable } else { Reason::SchedulerError };
    Failure(Condition { reason, message: format!("running Reserve plugin \"{plugin}\": {}", refusal.cause()).into() })
}
