//! The plugin traits of the stowage scheduler, and the views that plugins get.
//!
//! A plugin says once what it depends on, and caching and requeueing follow from that:
//!
//! - `prepare` turns a pod into an *input*. Pods with equal inputs share their results.
//! - `check` and `score` see the input and the [facets](facet) of a node that they declare, and never the pod.
//! - Other objects are reached through [`Objects`], which records each read, absence included.
//!
//! Plugins do no I/O and keep no state that alters an answer. What they want written, they return as a [`Write`].
//!
//! | Stage | Runs | Trait |
//! | --- | --- | --- |
//! | sort | when a pod is queued | [`Sort`] |
//! | admit | before any node | [`Admit`], [`Grouping`] |
//! | filter | per node, or per domain | [`Filter`], [`CountFilter`] |
//! | post-filter | when no node fits | [`Release`], [`PostFilter`] |
//! | score | per node, or per domain | [`Score`], [`CountScore`] |
//! | reserve | on the winner | [`Reserve`] |
//! | bind | last | [`Bind`] |

mod context;
mod count;
pub mod facet;
#[doc(hidden)]
pub mod host;
mod indexes;
pub mod lanes;
mod node_set;
mod objects;
mod plugin;
mod profile;
mod registry;
mod stages;
mod verdict;
mod write;

pub use context::{Context, PlacedRule, Prepared, Refusal};
pub use count::{Count, Domains, PodQuery, Scope, Totals};
pub use facet::{Facets, Table, View};
pub use indexes::{ImageIndex, LabelIndex, NameIndex, NodeIndex};
#[doc(hidden)]
pub use multiversion;
pub use node_set::{Members, NodeSet, Slot};
pub use objects::Objects;
pub use plugin::{Plugin, Point};
pub use profile::Profile;
pub use registry::Registry;
pub use stages::{
    Admit, Bind, Binding, CountFilter, CountScore, Filter, Gang, GangProgress, Grouping, Groups, Input, KeyRange,
    MAX_SCORE, PostFilter, Progress, Proposal, Release, Relief, Reservation, Reserve, Score, Sort, Step, Trial,
};
pub use stowage_model as model;
pub use verdict::{Finding, Outcome, Verdict};
pub use write::{Action, Edit, Write};

/// Compiles a function for several sets of vector instructions, and picks one when it first runs.
#[macro_export]
macro_rules! vectorized {
    ($function:item) => {
        #[$crate::multiversion::multiversion(targets(
            "x86_64+avx512f+avx512bw+avx512dq+avx512vl+avx512vpopcntdq+bmi1+bmi2+popcnt",
            "x86_64+avx2+bmi1+bmi2+popcnt",
        ))]
        $function
    };
}
