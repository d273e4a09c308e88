//! The counts of pods by domain that cross-node rules declare.
//!
//! Pods with one template form a *cohort*, which knows the tallies that it counts in, so placing a replica updates
//! those and matches no selector. New cohorts and new tallies find each other through an index of labels.

mod census;
mod layout;
mod tags;
mod tally;

pub(crate) use census::Census;
pub(crate) use tally::Tally;
