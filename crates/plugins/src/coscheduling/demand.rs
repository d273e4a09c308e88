//! How many members of a gang that is short of its minimum must start together.

use std::collections::BTreeSet;

use stowage_framework::{Gang, Member, MemberState, Minimum, Refusal};
use stowage_model::Name;

use super::sources::run_of;

/// What must start now.
pub(super) struct Start {
    pub needed: Minimum,
    /// Nothing of this run has started before, so `minResources` applies.
    pub is_fresh: bool,
}

pub(super) fn start(gang: &Gang, minimum: &Minimum) -> Result<Start, Refusal> {
    let pending_as = |role: &Name| in_state(gang, MemberState::Pending).filter(|it| has_role(it, role)).count();
    let pending = gang.count(MemberState::Pending);

    // While some member runs, the others go on with whoever is there. Pods that have gone may never be made again.
    if gang.placed() > 0 {
        let missing = |role, least: usize| least.saturating_sub(gang.placed_as(role)).min(pending_as(role));
        let roles = minimum.roles.iter().map(|(role, least)| (role.clone(), missing(role, *least)));
        let needed = Minimum::new(minimum.members.saturating_sub(gang.placed()).min(pending), roles);
        return Ok(Start { needed, is_fresh: false });
    }

    let done = succeeded_in_this_run(gang);
    let done_as = |role: &Name| done.iter().filter(|member| has_role(member, role)).count();
    let too_few = |has: usize, what: String| {
        Refusal::Wait(format!("gang {} has {has} of the {what} that it needs to start", gang.key()))
    };
    if pending + done.len() < minimum.members {
        return Err(too_few(pending + done.len(), format!("{} pods", minimum.members)));
    }
    if let Some((role, least)) = minimum.roles.iter().find(|(role, least)| pending_as(role) + done_as(role) < *least) {
        return Err(match pending_as(role) + done_as(role) {
            0 => Refusal::Wait(format!("gang {} has no {role} pod, and needs {least} to start", gang.key())),
            has => too_few(has, format!("{least} {role} pods")),
        });
    }
    let roles = minimum.roles.iter().map(|(role, least)| (role.clone(), least.saturating_sub(done_as(role))));
    Ok(Start { needed: Minimum::new(minimum.members.saturating_sub(done.len()), roles), is_fresh: done.is_empty() })
}

/// The members that have done their work and count as peers of the pending ones, or the last retry of a Job could never
/// start. Those of an earlier Job under the same PodGroup do not count, and nor do those that a restart is deleting.
fn succeeded_in_this_run(gang: &Gang) -> Vec<&Member> {
    if gang.count(MemberState::Succeeded) == 0 {
        return Vec::new();
    }
    let runs: BTreeSet<_> = in_state(gang, MemberState::Pending).map(|member| run_of(&member.pod.template)).collect();
    let counts = |member: &&Member| !member.pod.terminating && runs.contains(&run_of(&member.pod.template));
    in_state(gang, MemberState::Succeeded).filter(counts).collect()
}

pub(super) fn in_state(gang: &Gang, state: MemberState) -> impl Iterator<Item = &Member> {
    gang.members().iter().filter(move |member| member.state == state)
}

fn has_role(member: &Member, role: &Name) -> bool {
    member.role.as_ref() == Some(role)
}
