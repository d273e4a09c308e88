//! Passes over a key for every slot, for sums that have not earned levels. Keys are never negative.

use stowage_framework::host::vectorized;
use stowage_framework::{MAX_SCORE, NodeSet};

vectorized! {
    /// Adds each key, as a weighted score, to its total; or with `first`, starts the total with it.
    pub(super) fn add_scores(totals: &mut [i32], keys: &[i32], weight: i32, first: bool) {
        let kept = if first { 0 } else { -1 };
        for (total, key) in totals.iter_mut().zip(keys) {
            *total = (*total & kept) + (*key).clamp(0, MAX_SCORE) * weight;
        }
    }
}

vectorized! {
    /// The greatest key of a node in `nodes`, or -1.
    pub(super) fn greatest(keys: &[i32], nodes: &NodeSet) -> i32 {
        let mut best = [-1; 32];
        for (keys, word) in keys.as_chunks::<64>().0.iter().zip(nodes.words()) {
            for (keys, half) in keys.as_chunks::<32>().0.iter().zip([*word as u32, (word >> 32) as u32]) {
                for bit in 0..32 {
                    best[bit] = best[bit].max(if half & (1 << bit) == 0 { -1 } else { keys[bit] });
                }
            }
        }
        best.into_iter().fold(-1, i32::max)
    }
}

vectorized! {
    /// Adds the nodes in `nodes` whose key is `value` to `found`.
    pub(super) fn collect(keys: &[i32], nodes: &NodeSet, value: i32, found: &mut NodeSet) {
        for ((keys, word), found) in keys.as_chunks::<64>().0.iter().zip(nodes.words()).zip(found.words_mut()) {
            if *word != 0 && keys.iter().fold(false, |any, key| any | (*key == value)) {
                *found |= word & (0..64).fold(0, |bits, bit| bits | u64::from(keys[bit] == value) << bit);
            }
        }
    }
}
