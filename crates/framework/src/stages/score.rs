//! Preferences among the nodes that fit.

use crate::{Context, Count, Facets, Input, Prepared, Table, View};

/// The highest score. Scores are clamped to between 0 and this, and then multiplied by the plugin's weight.
pub const MAX_SCORE: i32 = 100;

/// The least and the greatest key among the fitting nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyRange {
    /// The least.
    pub min: i32,
    /// The greatest.
    pub max: i32,
}

/// A preference that rates each node by itself.
pub trait Score: Send + Sync + 'static {
    /// What it takes from the pod.
    type Input: Input;
    /// What it sees of a node.
    type Reads: Facets;

    /// Turns a node's key into its score, for a plugin whose scores are relative. Without it, the key is the score.
    const NORMALIZE: Option<fn(i32, KeyRange) -> i32> = None;

    /// Set this to false if the same input and node can give another key later.
    const CACHED: bool = true;

    /// Derives the input.
    fn prepare(&self, cx: &Context<'_>) -> Prepared<Self::Input>;

    /// Gives one node its key. It runs on nodes that do not fit, too.
    fn score(&self, input: &Self::Input, node: View<'_, Self::Reads>) -> i32;

    /// An optional shortcut: writes what [`Score::score`] gives for each node to its slot of `keys`, and returns
    /// true. `keys` starts with arbitrary values, and those of empty slots are ignored.
    fn score_all(&self, _input: &Self::Input, _nodes: Table<'_, Self::Reads>, _keys: &mut [i32]) -> bool {
        false
    }

    /// A remark on this node's key, for `explain`: an error that made it 0, say.
    fn remark(&self, _input: &Self::Input, _node: View<'_, Self::Reads>) -> Option<String> {
        None
    }
}

/// A preference about pods on other nodes.
pub trait CountScore: Send + Sync + 'static {
    /// What it takes from the pod, besides the counts.
    type Input: Input;

    /// Derives the input and declares at least one count.
    fn prepare(&self, cx: &Context<'_>) -> Prepared<(Self::Input, Vec<Count>)>;

    /// Writes each group's score to its place in `scores`, which may serve for raw values on the way.
    fn score(&self, input: &Self::Input, groups: &Groups<'_>, scores: &mut [i64]);
}

/// The fitting nodes, in groups that agree on every count. Two groups may be alike, and their order means nothing.
pub struct Groups<'a> {
    #[doc(hidden)]
    pub values: &'a [Option<u32>],
    #[doc(hidden)]
    pub counts: usize,
    #[doc(hidden)]
    pub domains: &'a dyn Fn(usize, bool) -> usize,
}

impl<'a> Groups<'a> {
    /// For each group and each count, the pods in the group's domain, or `None` if it is in no domain.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &'a [Option<u32>]> + Clone + use<'a> {
        self.values.chunks_exact(self.counts)
    }

    /// How many domains of the count at `index` hold a fitting node. Nodes that are in none form one more domain, or
    /// one each if domains are [per node](crate::Domains::PerNode).
    pub fn domains(&self, index: usize) -> usize {
        (self.domains)(index, false)
    }

    /// The same, leaving out every node that is in no domain of some count.
    pub fn complete_domains(&self, index: usize) -> usize {
        (self.domains)(index, true)
    }
}
