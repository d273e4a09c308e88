//! What a leader that stops cleanly tells the next one, in an annotation of the Lease.
//!
//! Without it the next leader's watch of pods must reach the server's current version. In a quiet cluster only a
//! bookmark can show that, and with an etcd before 3.4.31 or 3.5.13 none does.

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use stowage_model::Version;

use crate::decode::WatchedKind;

const ANNOTATION: &str = "stowage.scheduler/handover";

/// A watch of pods that has reached this version has shown all the room that the last leader gave away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Handover(pub(crate) Version);

impl Handover {
    /// For the leader that creates the Lease, and so has nobody's writes to wait for.
    pub(crate) const FIRST_TERM: Self = Self(0);

    /// The version that a watch of `kind` must reach to have shown the last leader's writes.
    ///
    /// It is `None` for a kind that the handover says nothing about.
    pub(crate) fn goal_of(self, kind: WatchedKind) -> Option<Version> {
        match kind {
            WatchedKind::Pods => Some(self.0),
            // A scheduler writes no node.
            WatchedKind::Nodes => Some(0),
            WatchedKind::Other(_) => None,
        }
    }

    /// The one that the last holder of `lease` left, if nobody holds it now.
    pub(crate) fn left_on(lease: &Lease) -> Option<Self> {
        let spec = lease.spec.as_ref().filter(|spec| crate::lease::holder(spec).is_none())?;
        let (term, version) = lease.metadata.annotations.as_ref()?.get(ANNOTATION)?.split_once('/')?;
        // Another program may have led since, and would have left the annotation as it was.
        (term.parse().ok() == Some(term_of(spec))).then_some(Self(version.parse().ok()?))
    }

    /// Replaces the annotation of a Lease that is about to be written with `spec`.
    pub(crate) fn annotate(handover: Option<Self>, metadata: &mut ObjectMeta, spec: &LeaseSpec) {
        let annotations = metadata.annotations.get_or_insert_default();
        match handover {
            Some(Self(version)) => annotations.insert(ANNOTATION.to_owned(), format!("{}/{version}", term_of(spec))),
            None => annotations.remove(ANNOTATION),
        };
    }
}

fn term_of(spec: &LeaseSpec) -> i32 {
    spec.lease_transitions.unwrap_or(0)
}

/// How the driver left things when it stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// A write that takes room may still land.
    InDoubt,
    /// Each is known to have landed or failed.
    Settled(Option<Handover>),
}
