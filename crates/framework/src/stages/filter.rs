//! Hard rules.

use stowage_model::{Amount, Resource};

use crate::{Context, Count, Facets, Input, LikeNodes, NodeSet, Prepared, Table, Totals, Verdict, View};

/// A hard rule that judges each node by itself.
pub trait Filter: Send + Sync + 'static {
    /// What it takes from the pod.
    type Input: Input;
    /// What it sees of a node.
    type Reads: Facets;

    /// Set this to false if the same input and node can give another answer later. The filter then runs on every
    /// attempt, and pods that do not fit are tried again on a timer.
    const CACHED: bool = true;

    /// Set this to true for a rule about room that pods use up, and that every scheduler keeps in the same way. The
    /// referee then refuses another scheduler's binding that passes it without our pods, and not with them.
    const GUARDS_ROOM: bool = false;

    /// Derives the input.
    fn prepare(&self, cx: &Context<'_>) -> Prepared<Self::Input>;

    /// Judges one node.
    fn check(&self, input: &Self::Input, node: View<'_, Self::Reads>, verdict: &mut Verdict);

    /// An optional shortcut: takes out of `fitting` exactly the nodes that [`Filter::check`] would turn down, and
    /// returns true. Or leaves it alone and returns false, to have each node checked.
    fn check_all(&self, _input: &Self::Input, _nodes: Table<'_, Self::Reads>, _fitting: &mut NodeSet) -> bool {
        false
    }

    /// An optional shortcut: splits `like` until [`Filter::check`] would give all nodes of a group the same outcome and
    /// reasons, and returns true. Only one node of each group is then checked. Or returns false, to have each checked.
    ///
    /// A filter that reads objects must also read, through `like`, whatever could make two nodes of a group differ.
    fn group_nodes(&self, _input: &Self::Input, _nodes: Table<'_, Self::Reads>, _like: &mut LikeNodes<'_>) -> bool {
        false
    }

    /// For a rule about room: at most how many pods with this input a node that passes could take, one after another.
    /// Gangs are placed more quickly with it. It is asked only of filters that read `Usage` or `Ports`.
    fn capacity(&self, _input: &Self::Input, _node: View<'_, Self::Reads>) -> Option<u32> {
        None
    }

    /// For a rule that passes a node exactly when it has a place for one more pod and some amounts free: those amounts.
    /// Victims are found more quickly with it.
    fn needs(&self, _input: &Self::Input) -> Option<Vec<(Resource, Amount)>> {
        None
    }
}

/// A hard rule about pods on other nodes, such as spreading or anti-affinity.
///
/// One placement can move a whole zone, so no verdict is kept. The plugin declares counts, and judges their values.
pub trait CountFilter: Send + Sync + 'static {
    /// What it takes from the pod, besides the counts.
    type Input: Input;

    /// See [`Filter::GUARDS_ROOM`]. Of a count's objections the referee heeds only those made with [`Verdict::reject`].
    const GUARDS_ROOM: bool = false;

    /// Derives the input and declares the counts.
    fn prepare(&self, cx: &Context<'_>) -> Prepared<(Self::Input, Vec<Count>)>;

    /// Judges the nodes whose domain holds `here` pods of the count at `index`, or that are in no domain of it.
    /// A node's counts are judged in order, until one objects. `totals` has an entry for every count.
    fn check(&self, input: &Self::Input, index: usize, here: Option<u32>, totals: &[Totals], verdict: &mut Verdict);

    /// Whether placing another pod could make a node pass that did not, as with affinity or spreading. If not, as with
    /// anti-affinity, the order of a gang's members does not matter, and the search for its nodes is much shorter.
    fn placements_may_help(&self, _input: &Self::Input) -> bool {
        true
    }
}
