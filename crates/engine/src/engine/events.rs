//! Routes what happened in the cluster to the parts that it concerns.

use std::sync::Arc;

use ahash::HashSet;
use stowage_model::{AnyObject, Kind, Name, Node, Pod, Uid};

use super::Engine;
use crate::cache::Added;
use crate::cycle::SchedulingCycle;
use crate::pending::PodState;
use crate::protocol::{Event, Time};
use crate::queue::PodId;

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
        self.set_time(now);
        let SchedulingCycle { mut handle, bindings, evictions } = self.cycle();
        let cache = handle.evaluator.cache_mut();
        match event {
            Event::Pod(pod) => self.observe(pod, Source::Watch),
            Event::PodRead(pod) => self.observe(pod, Source::Read),
            Event::PodDeleted(uid) => {
                self.referee.pod_is_settled(&uid, &mut self.evaluator);
                self.remove_pod(&uid);
            }
            Event::Pods(pods) => self.replace_pods(pods),
            Event::Node(node) => cache.set_node(*node),
            Event::NodeDeleted(name) => cache.remove_node(&name),
            Event::Nodes(nodes) => self.replace_nodes(nodes),
            Event::Object(object) => self.put_object(object),
            Event::ObjectDeleted(kind, meta) => {
                cache.change_objects(|store| store.remove(kind, &meta));
                self.referee.objects_changed(Some(&meta), &mut self.evaluator);
            }
            Event::Objects(kind, objects) => self.replace_objects(kind, objects),
            Event::Unavailable(kind, cause) => cache.change_objects(|store| store.set_unavailable(kind, Some(cause))),
            Event::Bound(ticket, outcome) => bindings.answered(ticket, outcome, &mut handle),
            Event::Written(ticket, outcome) => {
                bindings.written(ticket, &outcome, &mut handle);
                self.gang_statuses.written(ticket, &outcome, now);
                self.queue_statuses.written(ticket, &outcome);
                self.with_referee(now, |referee, handle| referee.written(ticket, &outcome, handle));
            }
            Event::Evicted(ticket, result) => evictions.answered(ticket, result, &mut handle),
            Event::Filtered(ticket, reply) => {
                if let Some((id, failure)) = handle.extenders.filtered(ticket, reply, handle.pods) {
                    handle.back_off(id, failure);
                }
            }
            Event::VictimsReviewed(ticket, reply) => {
                if let Some((id, failure)) = handle.extenders.victims_reviewed(ticket, reply, handle.pods) {
                    handle.back_off(id, failure);
                }
            }
        }
        self.pass_on_changes();
    }

    fn put_object(&mut self, object: Arc<dyn AnyObject>) {
        let is_new = !self.evaluator.cache().store().has_one_like(&*object);
        self.gang_statuses.object_changed(&*object, is_new, &self.evaluator, self.now);
        self.evaluator.cache_mut().change_objects(|store| store.put(Arc::clone(&object)));
        self.referee.objects_changed(Some(object.identity()), &mut self.evaluator);
    }

    fn replace_objects(&mut self, kind: Kind, objects: Vec<Arc<dyn AnyObject>>) {
        objects.iter().for_each(|object| self.gang_statuses.object_changed(&**object, true, &self.evaluator, self.now));
        self.evaluator.cache_mut().change_objects(|store| {
            store.set_unavailable(kind, None);
            store.replace(kind, objects);
        });
        self.referee.objects_changed(None, &mut self.evaluator);
        // The groups may come after their pods, and show that some gang is short of its minimum.
        self.holds.outdate();
    }

    fn replace_nodes(&mut self, nodes: Vec<Node>) {
        let listed: HashSet<_> = nodes.iter().map(|node| &node.name).collect();
        let known = self.nodes().map(|state| &state.node().name);
        let gone: Vec<_> = known.filter(|name| !listed.contains(name)).cloned().collect();
        let cache = self.evaluator.cache_mut();
        gone.iter().for_each(|name| cache.remove_node(name));
        nodes.into_iter().for_each(|node| cache.set_node(node));
    }

    /// An assumed pod that the list is too old to show as bound is in it all the same, and keeps its room.
    fn replace_pods(&mut self, pods: Vec<Arc<Pod>>) {
        let listed: HashSet<_> = pods.iter().map(|pod| &pod.uid).collect();
        let known = self.evaluator.cache().known_uids().chain(self.pods.iter().map(|(pod, _)| &pod.uid));
        let mut gone: Vec<_> = known.filter(|uid| !listed.contains(uid)).cloned().collect();
        gone.sort_unstable();
        gone.iter().for_each(|uid| self.remove_pod(uid));
        drop(listed);
        let unbound = pods.iter().filter(|pod| pod.node.is_none() && self.pods.id(&pod.uid).is_none());
        let to_queue = unbound.filter_map(|pod| self.evaluator.settings().profile_of(pod)).count();
        self.expect_pods(pods.len() - to_queue, to_queue);
        pods.into_iter().for_each(|pod| self.observe(pod, Source::List));
    }

    fn observe(&mut self, pod: Arc<Pod>, source: Source) {
        if pod.node.is_none() {
            self.referee.pod_is_unbound(&pod);
        }
        let id = self.pods.id(&pod.uid);
        let known_version = match id {
            Some(id) => Some(self.pods.pod(id).version),
            None => self.evaluator.cache().placed(&pod.uid).map(|placed| placed.version),
        };
        // A read may have been overtaken by the pod's deletion.
        if known_version.map_or(source == Source::Read, |known| pod.version < known) {
            return;
        }
        if pod.node.is_some() || pod.is_finished() {
            self.referee.pod_is_settled(&pod.uid, &mut self.evaluator);
        }
        match (&pod.node, id) {
            _ if pod.is_finished() => {
                self.drop_pending(&pod.uid);
                self.evaluator.cache_mut().finish(&pod);
            }
            (Some(node), _) => self.observe_bound(&pod, node, id, source),
            (None, Some(id)) => self.update_pending(id, pod),
            (None, None) => {
                if known_version.is_some() {
                    self.remove_pod(&pod.uid);
                }
                self.admit(pod);
            }
        }
    }

    fn observe_bound(&mut self, pod: &Arc<Pod>, node: &Name, id: Option<PodId>, source: Source) {
        let SchedulingCycle { mut handle, bindings, .. } = self.cycle();
        let cache = handle.evaluator.cache_mut();
        let added = cache.add(Arc::clone(pod), node);
        if let Some(id) = id {
            bindings.pod_bound(id, pod, added == Added::Confirmed, &mut handle);
            handle.pods.remove(id);
        }
        if matches!(added, Added::New | Added::Moved) {
            self.holds.outdate_if_needed();
        }
        if added == Added::New && source == Source::Watch && !self.is_ours(pod) {
            self.detect_collision(pod, node);
        }
    }

    /// Tells of a race for room that the referee did not see, or could not judge.
    fn detect_collision(&mut self, theirs: &Pod, node: &Name) {
        let cache = self.evaluator.cache();
        let Some(state) = cache.live_slot(node).map(|slot| cache.state(slot)) else { return };
        let (room, load) = (state.room(), state.load());
        let exceeded = |resource| (1..load.requested.get(&resource)).contains(&room.resources.get(&resource));
        let overfull = load.pods > room.pods || theirs.spec().requests.iter().any(|(resource, _)| exceeded(resource));
        if overfull && state.pods().iter().any(|pod| self.is_ours(pod)) {
            self.collisions += 1;
            tracing::warn!(?node, pod = ?theirs.to_string(), "another scheduler's pod over-commits a node that holds ours");
        }
    }

    fn is_ours(&self, pod: &Pod) -> bool {
        self.evaluator.settings().profile_of(pod).is_some()
    }

    /// Takes in an unbound pod that is not yet among ours.
    fn admit(&mut self, pod: Arc<Pod>) {
        let handle = self.cycle().handle;
        handle.evaluator.cache_mut().nominate(&pod, pod.nominated_node.as_ref().filter(|_| !pod.terminating));
        if let Some(profile) = handle.evaluator.settings().profile_of(&pod).filter(|_| !pod.terminating) {
            handle.evaluator.cache_mut().mark_pending(&pod);
            let queue = handle.cache().queue_of(&pod.uid);
            let id = handle.pods.insert(pod, profile, queue, handle.now);
            handle.pods.activate(id);
            if queue.is_some() {
                self.expect_hold(id);
            }
        }
    }

    fn update_pending(&mut self, id: PodId, pod: Arc<Pod>) {
        let SchedulingCycle { mut handle, bindings, .. } = self.cycle();
        let template_changed = handle.pods.update(id, Arc::clone(&pod), handle.now);
        let state = handle.pods.state(id);
        if state == PodState::Assumed {
            return bindings.pod_updated(id, template_changed, &mut handle);
        }
        if pod.terminating {
            handle.remove_pod(&pod.uid);
            return self.holds.outdate_if_needed();
        }
        let ours = handle.cache().nominations().node_of(&pod.uid).cloned();
        // Once we have written to the pod, the watch may show a nomination that we have since replaced.
        let nominated = if handle.pods.was_written_to(id) { ours.clone() } else { pod.nominated_node.clone() };
        if template_changed || nominated != ours {
            handle.pods.forget_answers(id);
            handle.evaluator.cache_mut().nominate(&pod, nominated.as_ref());
            handle.evaluator.cache_mut().mark_pending(&pod);
            // What extenders are about to say is about the pod as it was.
            if matches!(state, PodState::AskingExtenders(_)) || handle.pods.is_waiting(id) {
                handle.pods.activate(id);
            }
            self.place_in_its_queue(id);
        }
    }

    fn remove_pod(&mut self, uid: &Uid) {
        self.drop_pending(uid);
        self.evaluator.cache_mut().remove(uid);
    }

    /// Stops scheduling a pod, if it is one of ours that is not yet bound.
    fn drop_pending(&mut self, uid: &Uid) {
        let SchedulingCycle { mut handle, bindings, .. } = self.cycle();
        if let Some(id) = handle.pods.id(uid) {
            bindings.pod_deleted(id, &mut handle);
            handle.pods.remove(id);
            self.holds.outdate_if_needed();
        }
    }
}
