//! The ways in which pods lose their nodes: removal, outage and drain.

pub mod budgets;
pub mod drain;
pub mod outage;
pub mod owners;
pub mod removal;
