//! The counts of pods by domain that cross-node rules declare.
//!
//! Pods with one template form a *cohort*, which knows the counts that it counts in, so placing a replica updates
//! those and matches no selector. New cohorts and new counts find each other through an index of labels.

mod domain_count;
mod index;
mod layout;
mod regrouping;
mod tags;
mod tally;

pub(crate) use domain_count::{DomainCount, Figures};
pub(crate) use index::CountIndex;
pub(crate) use regrouping::Regrouping;
