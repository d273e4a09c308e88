//! Groups the nodes that reach the same storage, such as those of one zone.

use smallvec::SmallVec;
use stowage_framework::{LabelIndex, LikeNodes, NameIndex};
use stowage_model::storage::{Nearby, Reach, Volume};
use stowage_model::{Name, NodeSelector, Shared};

use super::needs::{ClaimProgress, Needs};

/// Free volumes with more different affinities than this are left to each node.
const MOST_REACHES: usize = 32;

/// Returns false if single nodes differ: by local volumes, by reported capacity, or by the drivers that they migrated.
pub(super) fn group(needs: &Needs, names: &NameIndex, labels: &LabelIndex, like: &mut LikeNodes<'_>) -> bool {
    let objects = like.objects();
    let mut reaches: SmallVec<[&Shared<Reach>; 8]> = needs.bound.iter().collect();
    let mut topologies = SmallVec::<[&NodeSelector; 2]>::new();
    for want in &needs.waiting {
        let free = |index| objects.tagged::<Volume>(index, &want.terms.class, &Name::default());
        if let Some(provisioner) = &want.provisioner {
            if provisioner.capacity.is_some() {
                return false;
            }
            topologies.extend(provisioner.topologies.as_deref());
        }
        match &want.progress {
            ClaimProgress::Open(_) if free(Nearby::ON_SOME_HOST).next().is_some() => return false,
            ClaimProgress::Open(_) => {
                for volume in free(Nearby::BY_SOME_LABEL).chain(free(Nearby::ANYWHERE)) {
                    if !reaches.contains(&&volume.reach) {
                        reaches.push(&volume.reach);
                    }
                    if reaches.len() > MOST_REACHES {
                        return false;
                    }
                }
            }
            ClaimProgress::Promised(reach) => reaches.push(reach),
            ClaimProgress::Provisioning(_) => return false,
            ClaimProgress::Shared => {}
        }
    }
    let mut selectors = reaches.iter().filter_map(|reach| reach.affinity.as_ref()).chain(topologies);
    reaches.iter().all(|reach| reach.migrated.is_none())
        && selectors.all(|selector| like.split(|nodes| labels.keep_selected(names, selector, nodes)))
}
