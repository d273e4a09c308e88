//! What the engine needs to run plugins: the tables behind their views, and their stages with the types erased.
//!
//! Plugins use none of this, except in tests.

mod erased;
mod gangs;
mod nodes;
mod reads;
mod store;

pub use erased::{CountFilterRule, CountScoreRule, Enabled, EvictionInput, FilterRule, Pass, Rule, ScoreRule, Stage};
pub use gangs::{GangChange, Gangs, IndexedGang};
pub use nodes::{NodeRef, NodeState, Nodes};
pub use reads::{NodeReads, Read};
pub use store::Store;
