//! ImageLocality: prefers nodes that already hold the pod's images.

use smallvec::SmallVec;
use stowage_framework::{Context, MAX_SCORE, Plugin, Prepared, Score, facet};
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
        // A rare image counts for less, or its few holders would draw every pod.
        let worth = |(name, holders): &(Name, usize)| {
            let bytes = held[held.binary_search_by(|image| image.name.cmp(name)).ok()?].bytes;
            Some((bytes as f64 * (*holders as f64 / wanted.nodes as f64)) as i64)
        };
        let most = MOST_BYTES * wanted.containers as i64;
        let bytes = wanted.images.iter().filter_map(worth).fold(0, i64::saturating_add).clamp(LEAST_BYTES, most);
        (i64::from(MAX_SCORE) * (bytes - LEAST_BYTES) / (most - LEAST_BYTES)) as i32
    }
}
