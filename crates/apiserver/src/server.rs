//! A store, a clock, and all that acts on them.

use stowage_engine::{Command, Event, Settings, Time};
use stowage_model::devices::ResourceClaim;
use stowage_model::storage::{Claim, Volume};
use stowage_model::{Object, Uid};

use crate::controllers::kubelet::{Kubelets, Lifetime};
use crate::controllers::{devices, volumes};
use crate::error::Error;
use crate::requests;
use crate::store::{Change, Store, Transition};

/// The API server, with the kubelets and controllers that a scheduler waits for. Nothing happens until it is asked to.
pub struct Server {
    /// The objects. Write to them as a cluster's users would.
    pub store: Store,
    kubelets: Kubelets,
    now: Time,
}

impl Server {
    /// An empty cluster, for an engine with `settings`.
    pub fn new(settings: &Settings, now: Time) -> Self {
        Self { store: Store::new(settings), kubelets: Kubelets::default(), now }
    }

    /// The time on its clock.
    pub fn now(&self) -> Time {
        self.now
    }

    /// Carries out a command, and returns the events that its sender gets back, in order. Extenders agree to everything.
    pub fn answer(&mut self, command: Command) -> Vec<Event> {
        requests::answer(&mut self.store, &self.kubelets, command, self.now)
    }

    /// Deletes a pod gracefully. One that has a node is terminating until [`Store::delete_pod`] ends it.
    pub fn terminate_pod(&mut self, uid: &Uid) {
        match self.store.pod(uid) {
            Some(pod) if pod.node.is_some() => self.store.transition(uid, &Transition::Terminate(self.now)),
            _ => self.store.delete_pod(uid),
        }
    }

    /// Says how long a stored pod lasts. If it is bound, it is started.
    pub fn set_lifetime(&mut self, pod: &Uid, lifetime: Lifetime) {
        self.kubelets.set_lifetime(&mut self.store, pod, lifetime, self.now);
    }

    /// When the next pod ends, or its grace period does.
    pub fn next_deadline(&self) -> Option<Time> {
        self.kubelets.next_deadline()
    }

    /// Moves the clock on to `time`, and ends the pods that are due. The clock never goes back.
    pub fn advance_to(&mut self, time: Time) {
        self.now = self.now.max(time);
        self.kubelets.tick(&mut self.store, self.now);
    }

    /// Lets the kubelets and controllers act on one change. Changes may be given to it late, and in any order.
    pub fn reconcile(&mut self, change: &Change) -> Result<(), Error> {
        let store = &mut self.store;
        match change {
            Change::Bound(pod) => self.kubelets.start(store, &pod.uid, self.now),
            Change::Preempted(pod) => self.kubelets.stop(store, &pod.uid, self.now),
            Change::Finished(pod) => devices::release_claims(store, pod)?,
            Change::Deleted(pod) => {
                self.kubelets.forget(&pod.uid);
                devices::release_claims(store, pod)?;
                volumes::delete_ephemeral_claims(store, pod)?;
            }
            Change::Written(api, volume) if api.is_same(&Volume::API) => {
                volumes::bind_to_its_claim(store, &volume.name)?;
            }
            Change::Written(api, claim) if api.is_same(&Claim::API) => volumes::provision(store, claim)?,
            Change::Written(api, claim) if api.is_same(&ResourceClaim::API) => {
                devices::drop_departed_users(store, &claim.namespace, &claim.name)?;
                devices::prepare(store, &claim.namespace, &claim.name)?;
            }
            Change::Written(..) => {}
        }
        Ok(())
    }

    /// Lets the kubelets and controllers do all that there is to do now.
    pub fn reconcile_all(&mut self) -> Result<(), Error> {
        while let Some(change) = self.store.next_change() {
            self.reconcile(&change)?;
        }
        Ok(())
    }
}
