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
//! | admit | before any node | [`Admit`] |
//! | share | between queues | [`Sharing`], [`Accounts`] |
//! | hold | for units that have waited long | [`Holding`] |
//! | gang | for pods that start together | [`Grouping`], [`GangPlacement`] |
//! | filter | per node, or per domain | [`Filter`], [`CountFilter`] |
//! | post-filter | when no node fits | [`Release`], [`EvictionRule`], [`PostFilter`], [`GangPostFilter`] |
//! | score | per node, or per domain | [`Score`], [`CountScore`], [`DevicePreference`] |
//! | reserve | on the winner | [`Reserve`] |
//! | bind | last | [`Bind`] |

mod cluster;
mod context;
mod count;
mod digest;
mod error;
pub mod facet;
mod gang;
#[doc(hidden)]
pub mod host;
mod indexes;
mod like_nodes;
mod node_set;
mod node_tree;
mod objects;
mod plugin;
mod profile;
mod queue_report;
mod registry;
mod stages;
mod sums;
mod survey;
mod verdict;
mod write;

pub use cluster::Cluster;
pub use context::{Context, PlacedRule, Prepared, Refusal};
pub use count::{Count, Domains, Outsider, PodQuery, Scope, Totals};
pub use digest::{Digest, Digested};
pub use error::PluginError;
pub use facet::{Facets, Table, View};
pub use gang::{Gang, GangDemand, GangKey, Member, MemberState, Membership, Minimum};
pub use host::NodeState;
pub use indexes::{ImageIndex, LabelIndex, NameIndex, NodeIndex};
pub use like_nodes::LikeNodes;
pub use node_set::{Members, NodeSet, Slot};
pub use node_tree::{NodeTree, TreeDomain};
pub use objects::{NodeSamples, Objects, Supposed};
pub use plugin::{Plugin, Point};
pub use profile::Profile;
pub use queue_report::QueueReport;
pub use registry::Registry;
pub use stages::{
    Accounts, Admit, Allowance, Arrangement, Bind, Binding, Consent, Contender, CountFilter, CountScore, Counting,
    Crowded, Entitlement, Estimator, EvictionRule, Filter, GangPlacement, GangPostFilter, GangTrial, Grouping, Groups,
    Head, Hold, HoldTrial, Holding, Input, KeyRange, MAX_SCORE, MOST_HOLDS, Placement, PostFilter, Progress, Proposal,
    QueueId, Release, Relief, Reservation, Reserve, Savepoint, Score, Sharing, Sort, Standing, StatusWriter, Step,
    Trial, Waiter,
};
pub use stages::{DevicePreference, DeviceShare, Share};
pub use stowage_model as model;
pub use sums::RequestSums;
pub use survey::Survey;
pub use verdict::{Finding, Outcome, Verdict};
pub use write::{Action, Edit, Write};
