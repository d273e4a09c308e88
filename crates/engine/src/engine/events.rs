//! Takes in what happened in the cluster.

use std::sync::Arc;

use ahash::HashSet;
use stowage_model::{Name, Node, Pod, Uid};

use super::{Engine, Purpose};
use crate::cache::Added;
use crate::gangs::Standing;
use crate::queue::PodId;
use crate::{Event, Ticket, Time};

/// Where a pod's value came from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Watch,
    List,
    Read,
}

impl Engine {
    /// Takes in an event. Pods of equal rank are tried in the order in which they come in.
    pub fn handle(&mut self, event: Event, now: Time) {
        self.now = now;
        match event {
            Event::Pod(pod) => self.observe(pod, Source::Watch),
            Event::PodRead(pod) => self.observe(pod, Source::Read),
            Event::PodDeleted(uid) => self.remove_pod(&uid),
            Event::Pods(pods) => self.replace_pods(pods),
            Event::Node(node) => self.cache.set_node(*node),
            Event::NodeDeleted(name) => self.cache.remove_node(&name),
            Event::Nodes(nodes) => self.replace_nodes(nodes),
            Event::Object(object) => self.cache.change_objects(|store| store.put(object)),
            Event::ObjectDeleted(kind, meta) => self.cache.change_objects(|store| store.remove(kind, &meta)),
            Event::Objects(kind, objects) => self.cache.change_objects(|store| {
                store.set_unavailable(kind, None);
                store.replace(kind, objects);
            }),
            Event::Unavailable(kind, cause) => {
                self.cache.change_objects(|store| store.set_unavailable(kind, Some(cause)))
            }
            Event::Bound(ticket, _)
            | Event::Written(ticket, _)
            | Event::Evicted(ticket, _)
            | Event::Advised(ticket, _)
            | Event::Vetted(ticket, _) => self.take_reply(ticket, event),
        }
        self.pass_on_reads();
    }

    fn take_reply(&mut self, ticket: Ticket, reply: Event) {
        let Some(purpose) = self.tickets.remove(&ticket) else { return };
        match (purpose, reply) {
            (Purpose::Bind(uid, extender), Event::Bound(_, outcome)) => {
                match extender {
                    Some(extender) => self.close_call(&[extender]),
                    None => self.slots_in_use -= 1,
                }
                self.binding_ended(ticket, &uid, outcome);
            }
            (Purpose::Steps(writing), Event::Written(_, outcome)) => self.steps_ended(ticket, writing, outcome),
            (Purpose::Rollback(uid, writes, until), Event::Written(_, outcome)) => {
                // One that fails, as it does when its object is gone, must not keep the rest from being made.
                let rest = writes.into_iter().skip(outcome.versions.len() + 1).collect();
                self.resume_after(ticket, &uid, rest, until);
            }
            (Purpose::GangReport(key), Event::Written(..)) => _ = self.gang_reports_open.remove(&key),
            (Purpose::Tidy, Event::Written(..)) => {}
            (Purpose::Evict { victim, preemptor }, Event::Evicted(_, result)) => {
                self.eviction_ended(&victim, &preemptor, result)
            }
            (Purpose::Consult { uid, extenders, offered }, Event::Advised(_, advice)) => {
                self.close_call(&extenders);
                self.advised(ticket, &uid, offered, advice);
            }
            (Purpose::Consult { uid, extenders, .. }, Event::Vetted(_, vetted)) => {
                self.close_call(&extenders);
                self.vetted(ticket, &uid, vetted);
            }
            (purpose, _) => _ = self.tickets.insert(ticket, purpose),
        }
    }

    fn replace_nodes(&mut self, nodes: Vec<Node>) {
        let listed: HashSet<_> = nodes.iter().map(|node| &node.name).collect();
        let known = self.nodes().map(|state| &state.node().name);
        let gone: Vec<_> = known.filter(|name| !listed.contains(name)).cloned().collect();
        gone.iter().for_each(|name| self.cache.remove_node(name));
        nodes.into_iter().for_each(|node| self.cache.set_node(node));
    }

    /// An assumed pod that the list is too old to show as bound is in it all the same, and keeps its room.
    fn replace_pods(&mut self, pods: Vec<Arc<Pod>>) {
        let listed: HashSet<_> = pods.iter().map(|pod| &pod.uid).collect();
        let known = self.cache.placed_pods().chain(self.pending.iter().map(|entry| &entry.pod)).map(|pod| &pod.uid);
        let known = known.chain(self.cache.nominations.uids()).chain(self.gangs.uids());
        let mut gone: Vec<_> = known.filter(|uid| !listed.contains(uid)).cloned().collect();
        gone.sort_unstable();
        gone.iter().for_each(|uid| self.remove_pod(uid));
        drop(listed);
        self.cache.expect_pods(pods.len());
        pods.into_iter().for_each(|pod| self.observe(pod, Source::List));
    }

    fn observe(&mut self, pod: Arc<Pod>, source: Source) {
        let id = self.pending.id(&pod.uid);
        let known =
            id.map(|id| self.pending[id].pod.version).or_else(|| self.cache.placed(&pod.uid).map(|it| it.version));
        if known.map_or(source == Source::Read, |known| pod.version < known) {
            return;
        }
        match (&pod.node, id) {
            _ if pod.is_finished() => {
                self.remove_pod(&pod.uid);
                self.gangs.set(&pod, Standing::of_placed(&pod));
            }
            (Some(node), _) => self.observe_bound(&pod, node, id, source),
            (None, Some(id)) => self.update_pending(id, pod),
            (None, None) => {
                if known.is_some() {
                    self.remove_pod(&pod.uid);
                }
                self.admit(pod);
            }
        }
    }

    fn observe_bound(&mut self, pod: &Arc<Pod>, node: &Name, id: Option<PodId>, source: Source) {
        let added = self.cache.add(Arc::clone(pod), node);
        let standing = if self.being_evicted.contains(&pod.uid) { Standing::Aside } else { Standing::of_placed(pod) };
        self.gangs.set(pod, standing);
        if let Some(id) = id {
            self.landed(id, pod, added == Added::Confirmed);
            self.queue.remove(id);
            self.pending.remove(id);
        }
        if added == Added::New && source == Source::Watch && !self.settings.offline && !self.is_ours(pod) {
            self.detect_collision(pod, node);
        }
    }

    /// The API has no precondition on a node, so all that can be done about a race for its room is to tell.
    fn detect_collision(&mut self, theirs: &Pod, node: &Name) {
        let Some(state) = self.cache.live_slot(node).map(|slot| &self.cache.nodes.states()[slot]) else { return };
        let (room, load) = (state.room(), state.load());
        let exceeded = |resource| (1..load.requested.get(&resource)).contains(&room.resources.get(&resource));
        let overfull = load.pods > room.pods || theirs.spec().requests.iter().any(|(resource, _)| exceeded(resource));
        if overfull && state.pods().iter().any(|pod| self.is_ours(pod)) {
            self.totals.collisions += 1;
            tracing::warn!(?node, pod = ?theirs.to_string(), "another scheduler's pod over-commits a node that holds ours");
        }
    }

    fn is_ours(&self, pod: &Pod) -> bool {
        self.profile_of(pod).is_some()
    }

    pub(super) fn profile_of(&self, pod: &Pod) -> Option<usize> {
        let named = self.settings.profiles.iter().position(|profile| *profile.name() == pod.spec().scheduler_name);
        named.or(self.settings.fallback_profile)
    }

    /// Takes in an unbound pod that is not yet among ours.
    fn admit(&mut self, pod: Arc<Pod>) {
        self.cache.nominate(&pod, pod.nominated_node.as_ref().filter(|_| !pod.terminating));
        if let Some(profile) = self.profile_of(&pod).filter(|_| !pod.terminating) {
            let id = self.pending.insert(pod, profile, self.now);
            self.mark_pending(id);
            self.requeue(id);
        }
    }

    fn update_pending(&mut self, id: PodId, pod: Arc<Pod>) {
        let was_gated = !self.pending[id].pod.spec().gates.is_empty();
        let changed = self.pending.update(id, Arc::clone(&pod));
        let entry = &mut self.pending[id];
        if entry.flight.is_some() {
            return self.flight_updated(id, changed);
        } else if pod.terminating {
            return self.remove_pod(&pod.uid);
        } else if was_gated {
            entry.since = self.now;
        }
        let old = self.cache.nominations.node_of(&pod.uid).cloned();
        let nominated = if entry.touched { old.clone() } else { pod.nominated_node.clone() };
        if changed || nominated != old {
            entry.answer = None;
            // What extenders are about to say is about the pod as it was.
            let is_question = |ticket: &mut Ticket| matches!(self.tickets.get(ticket), Some(Purpose::Consult { .. }));
            let was_asking = entry.awaits.take_if(is_question).is_some();
            self.cache.nominate(&pod, nominated.as_ref());
            self.mark_pending(id);
            if was_asking || self.queue.is_waiting(id) {
                self.requeue(id);
            }
        }
    }

    /// Tells the pod's group that it is ours to place.
    pub(super) fn mark_pending(&mut self, id: PodId) {
        let entry = &self.pending[id];
        let ready = entry.pod.spec().gates.is_empty();
        self.gangs.set(&entry.pod, if ready { Standing::Pending(entry.arrival, id) } else { Standing::Aside });
    }

    pub(super) fn remove_pod(&mut self, uid: &Uid) {
        if let Some(id) = self.pending.id(uid) {
            self.end_flight(id, "was deleted");
            self.queue.remove(id);
            self.pending.remove(id);
        }
        self.cache.remove(uid);
        self.gangs.remove(uid);
        self.being_evicted.remove(uid);
    }
}
