//! All that goes into the engine and all that comes out.

use std::sync::Arc;
use std::time::Duration;

use stowage_framework::{Binding, Write};
use stowage_model::{AnyObject, Api, Condition, Kind, Meta, Name, Node, Pod, Uid, Version};

/// The time since the Unix epoch, by a clock that never goes back.
pub type Time = Duration;

/// Ties a reply to its command. A reply that is repeated, or no longer wanted, is ignored.
pub type Ticket = u64;

/// Something that happened in the cluster.
#[derive(Clone, Debug)]
pub enum Event {
    /// A pod as the watch shows it. An older version than the known one is ignored.
    Pod(Arc<Pod>),
    /// A pod as a read or the reply to a write shows it. The same, but it cannot bring back a pod that is gone.
    PodRead(Arc<Pod>),
    /// The pod with this UID is gone.
    PodDeleted(Uid),
    /// Every pod, from a consistent list that began after all earlier watch events.
    Pods(Vec<Arc<Pod>>),
    /// A node, new or changed.
    Node(Box<Node>),
    /// The node of this name is gone.
    NodeDeleted(Name),
    /// Every node.
    Nodes(Vec<Node>),
    /// An object of one of [`Engine::kinds`](crate::Engine::kinds), new or changed.
    Object(Arc<dyn AnyObject>),
    /// The object with this namespace and name is gone.
    ObjectDeleted(Kind, Meta),
    /// Every object of a kind, which is thereby available. For a kind that the server lacks, none.
    Objects(Kind, Vec<Arc<dyn AnyObject>>),
    /// A kind cannot be listed, for this cause. It holds up only the pods that need it.
    Unavailable(Kind, String),
    /// The reply to [`Command::Bind`].
    Bound(Ticket, BindOutcome),
    /// The reply to [`Command::Write`].
    Written(Ticket, WriteOutcome),
    /// The reply to [`Command::Evict`]: whether the victim is being deleted or gone, or why not.
    Evicted(Ticket, Result<(), String>),
    /// The reply to [`Command::Consult`] with [`Question::Filter`], or why a required extender gave none.
    Filtered(Ticket, Result<FilterReply, String>),
    /// The reply to [`Command::Consult`] with [`Question::Preempt`]: the candidates that remain, with their victims.
    VictimsReviewed(Ticket, Result<Vec<(Name, Vec<Uid>)>, String>),
}

/// How a binding ended.
///
/// After a 404 or a 409, send what a read of the pod shows first, as [`Event::PodRead`] or [`Event::PodDeleted`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BindOutcome {
    /// The server stored it.
    Bound,
    /// The server did not store it, and never will.
    Refused(RequestError),
    /// It may have been stored, or may yet be: a timeout, a reset or a 5xx.
    Unknown(RequestError),
}

/// Why a request failed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RequestError {
    /// The cause, for people.
    pub cause: String,
    /// The least that the server asked us to wait.
    pub retry_after: Duration,
}

/// How a list of writes ended. A write must not be reported as failed while it may still be stored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WriteOutcome {
    /// The object's version after each write that succeeded, from the first on; 0 after a deletion.
    pub versions: Vec<Version>,
    /// Why the next one failed, if one did.
    pub error: Option<String>,
}

/// What the extenders said of a pod's nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FilterReply {
    /// The nodes that all of them accept, each with the weighted score to add.
    pub accepted: Vec<(Name, i64)>,
    /// Reasons for nodes that were turned down.
    pub rejected: Vec<(Name, String)>,
}

/// A write that someone else is making, and that the API server has yet to store.
#[derive(Clone, Debug)]
pub enum Review {
    /// A binding.
    Binding {
        /// The pod.
        pod: Arc<Pod>,
        /// The node that it is to go to.
        node: Name,
    },
    /// An update of an object, such as a claim's allocation: the object as it would be, at the version that it is now.
    Write(Arc<dyn AnyObject>),
}

/// The answer to a [`Review`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ruling {
    /// The write may be stored.
    Allowed,
    /// It takes room that we have given away. The message names the pod that came first.
    Refused(String),
}

/// Something to do in the cluster.
#[derive(Debug)]
pub enum Command {
    /// Send one binding, once, with the pod's UID and version as preconditions. It voids any unsent report on the pod.
    Bind {
        /// For [`Event::Bound`].
        ticket: Ticket,
        /// The pod.
        pod: Arc<Pod>,
        /// Its node.
        node: Name,
        /// Who binds it.
        binder: Binder,
    },
    /// Bring a pod's status to this state. It replaces any unsent report on the pod, and is never dropped.
    Report(Report),
    /// Read a pod, and send [`Event::PodRead`] or [`Event::PodDeleted`]. If the read fails, send nothing.
    Read(Arc<Pod>),
    /// Make these writes in order, up to the first that fails.
    Write {
        /// For [`Event::Written`].
        ticket: Ticket,
        /// The writes. If one changes a pod, send that as [`Event::PodRead`] before the reply.
        writes: Vec<Write>,
    },
    /// Mark a pod as preempted, and delete it with its UID as a precondition and its full grace period.
    Evict {
        /// For [`Event::Evicted`].
        ticket: Ticket,
        /// The pod to delete.
        victim: Arc<Pod>,
        /// Its node.
        node: Name,
        /// The pod that needs the room.
        preemptor: Arc<Pod>,
        /// Why it may have it, if more than its priority has a part in that.
        cause: Option<String>,
    },
    /// Ask extenders, in order.
    Consult {
        /// For [`Event::Filtered`] or [`Event::VictimsReviewed`].
        ticket: Ticket,
        /// The pod.
        pod: Arc<Pod>,
        /// Their places in [`Settings::extenders`](crate::Settings::extenders).
        extenders: Vec<usize>,
        /// What to ask.
        question: Question,
    },
    /// Record an event about an object other than a pod. It may be dropped.
    Event(Box<ObjectEvent>),
    /// A pod that we placed is bound: say so in an event and in the metrics. It comes once for each pod.
    Scheduled {
        /// The pod.
        pod: Arc<Pod>,
        /// Its node.
        node: Name,
        /// How long since it was first free to be scheduled.
        waited: Duration,
        /// How many attempts it took.
        attempts: u32,
    },
}

/// An event about an object, such as a gang's PodGroup.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ObjectEvent {
    /// The object's kind.
    pub api: &'static Api,
    /// The object.
    pub regarding: Meta,
    /// The profile that reports it.
    pub scheduler: Name,
    /// Such as `Scheduled`.
    pub reason: &'static str,
    /// Its type is `Warning`, and not `Normal`.
    pub is_warning: bool,
    /// The text.
    pub note: String,
}

/// Who sends a binding.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Binder {
    /// We do.
    Api(Binding),
    /// The extender at this place in [`Settings::extenders`](crate::Settings::extenders).
    Extender(usize),
}

/// The status that an unbound pod should have.
///
/// Write it with the pod's UID and version as preconditions, so that it cannot land on a bound pod, and send the pod
/// that results, or that a read shows after a conflict, as an event: that is what fences an unknown binding.
#[derive(Clone, Debug)]
pub struct Report {
    /// The pod, as last seen.
    pub pod: Arc<Pod>,
    /// Its `PodScheduled=False` condition. None leaves it as it is.
    pub condition: Option<Condition>,
    /// The condition calls for a `FailedScheduling` event too. It does not while the pod waits for something expected.
    pub warns: bool,
    /// Its `nominatedNodeName`. None clears it.
    pub nominated_node: Option<Name>,
}

/// What to ask extenders.
#[derive(Debug)]
pub enum Question {
    /// Which of these fitting nodes will do, and how well.
    Filter(Vec<Node>),
    /// Which of these candidates for preemption will do, each a node and its victims.
    Preempt(Vec<(Name, Vec<Arc<Pod>>)>),
}
