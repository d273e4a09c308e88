//! Which slice each member of a gang is in.

use std::rc::Rc;
use std::sync::Arc;

use ahash::HashMap;
use stowage_framework::{Gang, Member, MemberState};
use stowage_model::{Pod, Template, Uid};

use super::asks::{Asks, PodSet, Slice};
use super::rank::positions;

/// The members that ask for `slice`, as `template` does, each with its position among them in rank order.
pub(super) fn sliced_members<'a>(slice: &Slice, template: &Template, gang: &'a Gang) -> Vec<(&'a Member, usize)> {
    let is_live = |member: &&Member| {
        member.state.is_placed() || matches!(member.state, MemberState::Pending | MemberState::Gated)
    };
    let asks_the_same = |member: &&Member| {
        member.pod.template.annotations == template.annotations
            || Asks::of(&member.pod.template, None).is_ok_and(|asks| asks.slice.as_ref() == Some(slice))
    };
    let sliced: Vec<_> = gang.members().iter().filter(is_live).filter(asks_the_same).collect();
    let positions = positions(&sliced.iter().map(|member| &*member.pod).collect::<Vec<_>>());
    sliced.into_iter().zip(positions).collect()
}

/// The position in rank order of each member of `set`. Slices are counted over the whole gang, and not only over the
/// `members` that are to start.
pub(super) fn positions_in(set: &PodSet, members: &[Arc<Pod>], gang: &Gang) -> Vec<usize> {
    let pods: Vec<_> = set.members.iter().map(|member| &*members[*member]).collect();
    let Some(slice) = &set.asks.slice else { return positions(&pods) };
    let sliced = sliced_members(slice, &pods[0].template, gang);
    let by_uid: HashMap<&Uid, usize> =
        sliced.into_iter().map(|(member, position)| (&member.pod.uid, position)).collect();
    pods.iter().map(|pod| by_uid.get(&pod.uid).copied().unwrap_or(0)).collect()
}

/// A number for each of `members` that only those of one slice share; or none if no member is in a slice.
pub(super) fn parts(sets: &[PodSet], members: &[Arc<Pod>], gang: &Gang) -> Option<Rc<[usize]>> {
    let mut parts = None;
    let mut numbers = HashMap::default();
    for (place, set) in sets.iter().enumerate() {
        let Some(slice) = &set.asks.slice else { continue };
        let parts = parts.get_or_insert_with(|| vec![0; members.len()]);
        for (member, position) in set.members.iter().zip(positions_in(set, members, gang)) {
            let next = numbers.len() + 1;
            parts[*member] = *numbers.entry((place, position / slice.size)).or_insert(next);
        }
    }
    parts.map(Rc::from)
}
