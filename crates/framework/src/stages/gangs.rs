//! The stages for gangs: who belongs to one, and where it should go.

use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use stowage_model::{AnyObject, Api, Meta, Name, Pod, Template};

use crate::{
    Allowance, Cluster, Gang, GangDemand, GangKey, MemberState, Membership, Minimum, Objects, Prepared, Proposal,
    Refusal, Slot, Write,
};

/// A kind of gang. The engine starts a gang's minimum whole or not at all, and places further members singly.
pub trait Grouping: Send + Sync + 'static {
    /// The gang that `pod` belongs to, if it is of this kind. The answer must depend on the pod alone.
    fn membership(&self, pod: &Template) -> Option<Membership>;

    /// What the gang needs in order to work; or `None` if its pods come and go singly. Preemption leaves a gang its
    /// minimum, or evicts it whole.
    fn minimum(&self, gang: &Gang, objects: Objects<'_>) -> Prepared<Minimum>;

    /// Which members must start together, while the placed ones fall short of `minimum`. `may_evict` says whether the
    /// gang could evict a pod.
    ///
    /// By default the gang waits until it has enough members, and then all that its minimum lacks must start.
    fn demand(
        &self,
        gang: &Gang,
        minimum: &Minimum,
        _cluster: Cluster<'_>,
        _may_evict: Option<&dyn Fn(&Pod) -> bool>,
    ) -> Result<GangDemand, Refusal> {
        let members = gang.placed() + gang.count(MemberState::Pending);
        if members < minimum.members {
            let (name, wanted) = (gang.key(), minimum.members);
            return Err(Refusal::Wait(format!(
                "gang {name} has {members} of the {wanted} pods that it needs to start"
            )));
        }
        let roles =
            minimum.roles.iter().map(|(role, least)| (role.clone(), least.saturating_sub(gang.placed_as(role))));
        Ok(GangDemand::oldest_first(gang, Minimum::new(minimum.members.saturating_sub(gang.placed()), roles)))
    }

    /// The object that stands for the gang, if there is one. It gets the gang's events, and may have a status.
    fn object(&self, _gang: &GangKey, _objects: Objects<'_>) -> Option<(&'static Api, Meta)> {
        None
    }

    /// The gang that `object` stands for, if any.
    fn gang_of_object(&self, _object: &dyn AnyObject) -> Option<GangKey> {
        None
    }

    /// A write that brings the status of the gang's object up to date, if it is not. It runs at most once a second.
    fn status(&self, _gang: &Gang, _writer: StatusWriter<'_>, _objects: Objects<'_>) -> Option<Write> {
        None
    }
}

/// The profile that is asked for a gang's status.
#[derive(Clone, Copy, Debug)]
pub enum StatusWriter<'a> {
    /// The gang has, or has just had, a pod of this profile.
    Scheduler(&'a Name),
    /// The gang has no pod, so nothing says whose it is. Every profile is asked.
    Bystander(&'a Name),
}

/// Says where a gang should go as a whole. Upstream calls this `placementGenerate` and `placementScore`.
///
/// It only guides the search, and the filters still judge every member. So a rule that must hold, for late members
/// and for preemption too, belongs in a [`Filter`](crate::Filter).
pub trait GangPlacement: Send + Sync + 'static {
    /// Places those members for which it knows the best nodes. The engine then places the rest.
    fn arrange(&self, _trial: &mut dyn GangTrial) -> Arrangement {
        Arrangement::Undecided
    }

    /// The sets of nodes to try for `members`, best first, when there is no arrangement or room must be made. With
    /// none, the gang may go anywhere.
    fn placements(&self, gang: &Gang, members: &[Arc<Pod>], cluster: Cluster<'_>) -> Option<Vec<Placement>>;

    /// What keeps the gang from starting, for its message, if this stage knows.
    fn describe(&self, _trial: &mut dyn GangTrial) -> Option<String> {
        None
    }
}

/// What [`GangPlacement::arrange`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrangement {
    /// It has placed members in the trial.
    Made,
    /// It has none, and the engine should search.
    Undecided,
    /// These members cannot fit, so no search is needed.
    Impossible,
}

/// Keeps some members of a gang to some nodes. The default keeps nobody anywhere.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Placement {
    /// The nodes.
    pub nodes: Vec<Slot>,
    /// The places of the members that must stay on them, in ascending order.
    pub members: Rc<[usize]>,
    /// By member, a number that tells apart those that are alike now, but that a filter will treat differently once some
    /// are placed. The search takes like members with one number to be interchangeable. It may be empty.
    pub parts: Rc<[usize]>,
}

impl Placement {
    /// Keeps `members` to `nodes`.
    pub fn new(nodes: &[Slot], members: &Rc<[usize]>) -> Self {
        Self { nodes: nodes.to_vec(), members: Rc::clone(members), parts: Rc::default() }
    }

    /// Whether it keeps this member to its nodes.
    pub fn confines(&self, member: usize) -> bool {
        self.members.binary_search(&member).is_ok()
    }
}

/// A moment in a [`GangTrial`] to come back to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Savepoint(#[doc(hidden)] pub usize);

/// How the room on nodes is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counting {
    /// By [`Filter::capacity`](crate::Filter::capacity). It is quick, and never too low.
    Estimated,
    /// By placing members on each node until a filter objects.
    Measured,
}

/// A transaction in which a gang's members are placed and other pods evicted, to see what would happen. Filters see
/// each change at once, and the cluster sees none.
///
/// Members are named by their places in [`GangTrial::members`].
pub trait GangTrial {
    /// The gang, as the trial has changed it.
    fn gang(&self) -> &Gang;

    /// The members that should start, the most wanted first.
    fn members(&self) -> &[Arc<Pod>];

    /// The cluster, as the trial has changed it.
    fn cluster(&self) -> Cluster<'_>;

    /// The time of the attempt.
    fn now(&self) -> SystemTime;

    /// Marks the present state.
    fn savepoint(&self) -> Savepoint;

    /// Undoes every change since `savepoint`. Later savepoints are void.
    fn roll_back(&mut self, savepoint: Savepoint);

    /// Whether every filter would treat the two members alike.
    fn are_alike(&mut self, a: usize, b: usize) -> bool;

    /// By slot, how many pods like `members` each node could take. They must be alike, and have no node yet.
    fn capacities(&mut self, members: &[usize], counting: Counting) -> Vec<u32>;

    /// The placements that the profile's stages propose; one that confines nobody if they propose none.
    fn placements(&mut self) -> Vec<Placement>;

    /// The node that a member has in the trial.
    fn node_of(&self, member: usize) -> Option<Slot>;

    /// Puts a member on the node in `slot`, if it passes every filter there.
    fn place(&mut self, member: usize, slot: Slot) -> bool;

    /// Puts a member on the best node that it fits, among `nodes` if some are given.
    fn place_best(&mut self, member: usize, nodes: Option<&[Slot]>) -> bool;

    /// Searches for nodes for the whole gang, of which no member may have one yet. A failed search changes nothing.
    fn place_all(&mut self) -> bool;

    /// The same, but in one placement alone. It takes no longer when there are many.
    fn place_all_in(&mut self, placement: &Placement) -> bool;

    /// Whether placing the members one by one is as good as a search: they are alike, and only share room.
    fn is_plain(&mut self) -> bool;

    /// Whether the gang is in a queue.
    fn is_for_queued_gang(&self) -> bool;

    /// Whether the gang has further pending pods that might fit where the members do not. [`GangTrial::place_all`] turns
    /// to those.
    fn has_substitutes(&mut self) -> bool;

    /// Whether a member may evict `victim`.
    fn may_evict(&mut self, member: usize, victim: &Pod) -> bool;

    /// The cheapest victims that the profile's [`PostFilter`](crate::PostFilter) stages find for a member, and their
    /// node. Only `nodes` are looked at if some are given, and a pod is no victim if it is `spared`.
    fn cheapest_victims(
        &mut self,
        member: usize,
        nodes: Option<&[Slot]>,
        spared: &dyn Fn(&Pod) -> bool,
    ) -> Option<(Slot, Proposal)>;

    /// Takes a placed pod off its node.
    fn evict(&mut self, victim: &Pod);

    /// Puts an evicted pod back.
    fn restore(&mut self, victim: &Pod);

    /// Takes one from an allowance, such as a disruption budget. See [`Trial::drawn`](crate::Trial::drawn).
    fn draw(&mut self, allowance: Allowance);
}
