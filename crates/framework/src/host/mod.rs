//! What the engine needs to run plugins: the tables behind their views, and their stages with the types erased.
//!
//! It is no part of the plugin API, and changes freely. Only the built-in plugins' vector shortcuts and tests use it.

mod clock;
mod erased;
mod gangs;
mod nodes;
mod reads;
pub mod resource_arrays;
mod store;

pub use clock::Clock;
pub use erased::{CountFilterRule, CountScoreRule, Enabled, EvictionInput, FilterRule, Pass, Rule, ScoreRule, Stage};
pub use gangs::{GangChange, Gangs, IndexedGang};
pub use nodes::{NodeRef, NodeState, Nodes};
pub use reads::{NodeReads, Read};
pub(crate) use store::Shelf;
pub use store::Store;

pub use multiversion;

pub use crate::node_set::ones;
pub use crate::survey::{AnySurvey, Findings};

/// Compiles a function for several sets of vector instructions, and picks one when it first runs.
#[macro_export]
#[doc(hidden)]
macro_rules! __vectorized {
    ($function:item) => {
        #[$crate::host::multiversion::multiversion(targets(
            "x86_64+avx512f+avx512bw+avx512dq+avx512vl+avx512vpopcntdq+bmi1+bmi2+popcnt",
            "x86_64+avx2+bmi1+bmi2+popcnt",
        ))]
        $function
    };
}
pub use __vectorized as vectorized;
