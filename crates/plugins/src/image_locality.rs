//! ImageLocality: prefers nodes that already hold the pod's images.

use smallvec::SmallVec;
use stowage_framework::{Context, MAX_SCORE, Plugin, Prepared, Score, Table, facet};
use stowage_model::{Image, Name};

use crate::NoArgs;

/// Fewer bytes than this score 0.
const LEAST_BYTES: i64 = 23 << 20;
/// This many for each container score 100.
const MOST_BYTES: i64 = 1000 << 20;

pub fn plugin(_: NoArgs) -> Result<Plugin, String> {
    Ok(Plugin::new().ignores_annotations().score(HeldImages))
}

struct HeldImages;

#[derive(Debug, PartialEq, Eq, Hash)]
struct Wanted {
    /// Each container's image that some node holds, and how many do.
    images: SmallVec<[(Name, usize); 2]>,
    containers: usize,
    nodes: usize,
}

impl Wanted {
    /// A rare image counts for less, or its few holders would draw every pod.
    fn worth(&self, bytes: i64, holders: usize) -> i64 {
        (bytes as f64 * (holders as f64 / self.nodes as f64)) as i64
    }

    fn score(&self, bytes: i64) -> i32 {
        if bytes <= LEAST_BYTES {
            return 0;
        }
        let most = MOST_BYTES * self.containers as i64;
        (i64::from(MAX_SCORE) * (bytes.min(most) - LEAST_BYTES) / (most - LEAST_BYTES)) as i32
    }
}

impl Score for HeldImages {
    type Input = Wanted;
    type Reads = facet::Images;

    fn prepare(&self, cx: &Context<'_>) -> Prepared<Wanted> {
        let all = &cx.spec().images;
        let counted = all.iter().map(|name| (name, cx.image_holders(name))).filter(|(_, holders)| *holders > 0);
        let images: SmallVec<_> = counted.map(|(name, holders)| (name.clone(), holders)).collect();
        Ok((!images.is_empty()).then(|| Wanted { images, containers: all.len(), nodes: cx.node_count() }))
    }

    fn score(&self, wanted: &Wanted, held: &[Image]) -> i32 {
        let worth = |(name, holders): &(Name, usize)| {
            let at = held.binary_search_by(|image| image.name.cmp(name)).ok()?;
            Some(wanted.worth(held[at].bytes, *holders))
        };
        wanted.score(wanted.images.iter().filter_map(worth).fold(0, i64::saturating_add))
    }

    fn score_all(&self, wanted: &Wanted, index: Table<'_, Self::Reads>, keys: &mut [i32]) -> bool {
        let mut sums = vec![0i64; keys.len()];
        for (name, holders) in &wanted.images {
            for (bytes, nodes) in index.get(name) {
                let worth = wanted.worth(*bytes, *holders);
                nodes.iter().for_each(|slot| sums[slot] = sums[slot].saturating_add(worth));
            }
        }
        keys.iter_mut().zip(sums).for_each(|(key, bytes)| *key = wanted.score(bytes));
        true
    }
}
