//! The traits that plugins implement, one for each stage of a pod's way to its node.
//!
//! Any method may run any number of times for a pod, or not at all when its answer is already known.

mod filter;
mod gangs;
mod holding;
mod post_filter;
mod queueing;
mod reserve;
mod score;
mod sharing;

use std::fmt::Debug;
use std::hash::Hash;

pub use filter::{CountFilter, Filter};
pub use gangs::{Arrangement, Counting, GangPlacement, GangTrial, Grouping, Placement, Savepoint, StatusWriter};
pub use holding::{Contender, Hold, HoldTrial, Holding, MOST_HOLDS, Waiter};
pub use post_filter::{
    Allowance, Consent, Crowded, Estimator, EvictionRule, GangPostFilter, PostFilter, Proposal, Release, Relief, Trial,
};
pub use queueing::{Admit, Sort};
pub use reserve::{Bind, Binding, DevicePreference, DeviceShare, Progress, Reservation, Reserve, Share, Step};
pub use score::{CountScore, Groups, KeyRange, MAX_SCORE, Score};
pub use sharing::{Accounts, Entitlement, Head, QueueId, Sharing, Standing};

/// All that a plugin takes from a pod, and so the key under which its results are kept.
///
/// Make it resolved content, never an identity: a volume's node affinity, not its claim's name. Whatever is in it
/// needlessly keeps pods from sharing results.
pub trait Input: Hash + Eq + Debug + 'static {}

impl<T: Hash + Eq + Debug + 'static> Input for T {}
