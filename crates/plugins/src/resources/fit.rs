//! The filter of NodeResourcesFit: a node has room for one more pod, and for each of its requests.

use smallvec::SmallVec;
use stowage_framework::host::resource_arrays::{self, BLOCK, Spare};
use stowage_framework::host::vectorized;
use stowage_framework::{Context, Filter, LikeNodes, NodeSet, Prepared, Table, Verdict, View};
use stowage_model::{Amount, Name, Resource, readable};

use super::Reads;

pub struct Fit {
    ignored: Vec<Name>,
    ignored_groups: Vec<Name>,
}

/// A pod's requests that are checked. A request for nothing always fits.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Needs {
    cpu: Amount,
    memory: Amount,
    ephemeral_storage: Amount,
    scalars: Vec<(Resource, Amount)>,
    /// Those that are checked only on a node that has some, since devices can serve them elsewhere.
    served: Vec<Name>,
}

impl Needs {
    #[inline(always)]
    fn each(&self, mut visit: impl FnMut(&Resource, Amount)) {
        let mut visit_if_any = |resource: &Resource, amount| {
            if amount > 0 {
                visit(resource, amount);
            }
        };
        visit_if_any(&Resource::Cpu, self.cpu);
        visit_if_any(&Resource::Memory, self.memory);
        visit_if_any(&Resource::EphemeralStorage, self.ephemeral_storage);
        self.scalars.iter().for_each(|(resource, amount)| visit_if_any(resource, *amount));
    }

    /// What all nodes have to spare of each thing that is needed, and how much is; if the arrays can tell exactly.
    #[inline]
    fn against<'a>(&self, (offered, used): Table<'a, Reads>) -> Option<SmallVec<[(Spare<'a>, f64); 6]>> {
        let mut demands = SmallVec::<[_; 6]>::new();
        demands.push(offered.spare_pods(used).zip(Some(1.0)));
        self.each(|resource, needed| demands.push(offered.spare(used, resource).zip(resource_arrays::exact(needed))));
        demands.into_iter().collect::<Option<_>>().filter(|_| self.served.is_empty())
    }
}

impl Fit {
    pub fn new(ignored: Vec<Name>, ignored_groups: Vec<Name>) -> Result<Self, String> {
        match ignored_groups.iter().find(|group| group.contains('/')) {
            Some(group) => {
                Err(format!("ignoredResourceGroups: {group:?} is not a group: leave out the part from the /"))
            }
            None => Ok(Self { ignored, ignored_groups }),
        }
    }

    fn ignores(&self, name: &Name) -> bool {
        let is_in = |group: &Name| name.split_once('/').is_some_and(|(own, _)| own == group);
        (self.ignored.contains(name) || self.ignored_groups.iter().any(is_in)) && Resource::is_extended(name)
    }
}

impl Filter for Fit {
    type Input = Needs;
    type Reads = Reads;

    const GUARDS_ROOM: bool = true;

    fn prepare(&self, cx: &Context<'_>) -> Prepared<Needs> {
        let requests = &cx.spec().requests;
        let checked = requests.scalars().iter().filter(|(name, _)| !self.ignores(name));
        Ok(Some(Needs {
            cpu: requests.cpu,
            memory: requests.memory,
            ephemeral_storage: requests.ephemeral_storage,
            scalars: checked.map(|(name, amount)| (Resource::Scalar(name.clone()), *amount)).collect(),
            served: crate::dynamic_resources::left_to_devices(cx),
        }))
    }

    fn check(&self, needs: &Needs, (room, load): View<'_, Reads>, verdict: &mut Verdict) {
        if load.pods >= room.pods {
            verdict.reject("Too many pods").detail(format_args!("holds {} of {} pods", load.pods, room.pods));
        }
        needs.each(|resource, needed| {
            let offered = room.resources.get(resource);
            let free = offered - load.requested.get(resource);
            if needed > free && (offered > 0 || needs.served.iter().all(|name| name != resource.as_str())) {
                report_shortage(resource, needed, offered, free, verdict);
            }
        });
    }

    fn check_all(&self, needs: &Needs, nodes: Table<'_, Reads>, fitting: &mut NodeSet) -> bool {
        let Some(demands) = needs.against(nodes) else { return false };
        demands.into_iter().for_each(|(spare, needed)| keep_roomy(spare, needed, fitting.words_mut()));
        true
    }

    /// Each resource gives its own reason, and leaves no hope on a node that has too little of it in all.
    fn group_nodes(&self, needs: &Needs, nodes: Table<'_, Reads>, like: &mut LikeNodes<'_>) -> bool {
        needs.against(nodes).is_some_and(|demands| {
            demands.into_iter().all(|(spare, needed)| {
                like.split(|nodes| keep_roomy(spare, needed, nodes.words_mut()))
                    && like.split(|nodes| keep_large(spare, needed, nodes.words_mut()))
            })
        })
    }

    fn capacity(&self, needs: &Needs, (room, load): View<'_, Reads>) -> Option<u32> {
        let mut pods = room.pods - load.pods;
        needs.each(|resource, needed| {
            let offered = room.resources.get(resource);
            let free = offered - load.requested.get(resource);
            // Most resources are not the tightest, and a product is much quicker than a 128-bit quotient.
            if offered > 0 && needed.saturating_mul(pods) > free {
                pods = free / needed;
            }
        });
        Some(pods.clamp(0, u32::MAX.into()) as u32)
    }

    fn needs(&self, needs: &Needs) -> Option<Vec<(Resource, Amount)>> {
        let mut amounts = Vec::new();
        needs.each(|resource, needed| amounts.push((resource.clone(), needed)));
        needs.served.is_empty().then_some(amounts)
    }
}

fn report_shortage(resource: &Resource, needed: Amount, offered: Amount, free: Amount, verdict: &mut Verdict) {
    let reason = format_args!("Insufficient {resource}");
    let verdict = if needed > offered { verdict.rule_out(reason) } else { verdict.reject(reason) };
    verdict.detail(std::fmt::from_fn(|f| {
        write!(f, "needs {} {resource}, {} free", readable(resource, needed), readable(resource, free.max(0)))
    }));
}

vectorized! {
    fn keep_roomy(spare: Spare, needed: f64, words: &mut [u64]) {
        let blocks = spare.offered.as_chunks::<BLOCK>().0.iter().zip(spare.used.as_chunks::<BLOCK>().0);
        for ((word, least), (offered, used)) in words.iter_mut().zip(spare.least).zip(blocks) {
            if *least < needed && *word != 0 {
                let mut roomy = 0;
                for at in 0..BLOCK {
                    roomy |= u64::from(used[at] + needed <= offered[at]) << at;
                }
                *word &= roomy;
            }
        }
    }
}

vectorized! {
    fn keep_large(spare: Spare, needed: f64, words: &mut [u64]) {
        for ((word, least), offered) in words.iter_mut().zip(spare.least).zip(spare.offered.as_chunks::<BLOCK>().0) {
            if *least < needed && *word != 0 {
                *word &= (0..BLOCK).fold(0, |large, at| large | u64::from(needed <= offered[at]) << at);
            }
        }
    }
}
