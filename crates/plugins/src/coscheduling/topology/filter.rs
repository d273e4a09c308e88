//! The hard rule: a member goes to the domain of the members that are placed already.

use stowage_framework::{Context, Filter, Gang, Member, NodeSet, Prepared, Table, Verdict, View, facet};
use stowage_model::{Labels, Name, Operator};

use super::Topology;
use super::asks::{self, Asks, REQUIRED, SLICE_REQUIRED, Slice};
use super::slices::sliced_members;

/// One domain that a member must stay in.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::coscheduling) struct Required {
    key: Name,
    /// Each label of the domain's path, with its value or its absence. Until a peer is placed, any domain will do.
    path: Vec<(Name, Option<Name>)>,
}

impl Filter for Topology {
    type Input = Vec<Required>;
    type Reads = facet::Labels;

    fn prepare(&self, cx: &Context<'_>) -> Prepared<Self::Input> {
        let pod = cx.pod();
        let is_annotated =
            [REQUIRED, SLICE_REQUIRED, asks::PREFERRED].iter().any(|it| pod.annotations.get(it).is_some());
        let Some(key) = (is_annotated || pod.scheduling_group.is_some()).then(|| cx.gang_key()).flatten() else {
            return Ok(None);
        };
        let group_key = asks::group_key(key, cx.objects());
        let asks = Asks::of(pod, group_key)?;
        // Reading the gang has the pod derived again after each placement of a peer, so only those that must do it.
        let Some(gang) = (!asks.required.is_empty() || asks.slice.is_some()).then(|| cx.gang()).flatten() else {
            return Ok(None);
        };

        let mut domains = Vec::new();
        for key in &asks.required {
            let shares_it =
                |it: &&Member| group_key == Some(key) || it.pod.template.annotations.get(REQUIRED) == Some(key);
            domains.push(self.domain_of(key, gang.placed_members().filter(shares_it), cx));
        }
        if let Some(slice) = &asks.slice {
            domains.push(self.domain_of(&slice.key, placed_in_slice(slice, gang, cx).into_iter(), cx));
        }
        Ok(Some(domains))
    }

    fn check(&self, domains: &Self::Input, labels: View<'_, Self::Reads>, verdict: &mut Verdict) {
        for Required { key, path } in domains {
            if labels.get(key).is_none() {
                verdict.rule_out(format_args!("node(s) had no label {key}"));
                return;
            }
            if path.iter().any(|(level, value)| labels.get(level) != value.as_ref()) {
                let values: Vec<_> = path.iter().filter_map(|(_, value)| value.as_deref()).collect();
                let verdict = verdict.rule_out(format_args!("node(s) were outside the {key} of the pod's gang"));
                return verdict.detail(format_args!("its peers are in {}", values.join("/")));
            }
        }
    }

    fn check_all(&self, domains: &Self::Input, labels: Table<'_, Self::Reads>, fitting: &mut NodeSet) -> bool {
        for Required { key, path } in domains {
            labels.keep(key, &Operator::Exists, fitting);
            for (level, value) in path {
                labels.keep(
                    level,
                    &value.clone().map_or(Operator::DoesNotExist, |it| Operator::In([it].into())),
                    fitting,
                );
            }
        }
        true
    }
}

impl Topology {
    /// The domain of `key` that holds the earliest of `peers`. One whose node is gone, or has lost the label, has none.
    fn domain_of<'a>(&self, key: &Name, peers: impl Iterator<Item = &'a Member>, cx: &Context<'_>) -> Required {
        let mut peers: Vec<_> = peers.filter_map(|member| Some((member.arrival, member.node?))).collect();
        let mut labels: Option<&Labels> = None;
        while labels.is_none()
            && let Some(at) = (0..peers.len()).min_by_key(|at| peers[*at])
        {
            labels = Some(cx.node_labels(peers.swap_remove(at).1)).filter(|labels| labels.get(key).is_some());
        }
        let path_of = |labels: &Labels| {
            self.levels.path_to(key).iter().map(|level| (level.clone(), labels.get(level).cloned())).collect()
        };
        Required { key: key.clone(), path: labels.map(path_of).unwrap_or_default() }
    }
}

/// The placed members of the pod's own slice.
fn placed_in_slice<'a>(slice: &Slice, gang: &'a Gang, cx: &Context<'_>) -> Vec<&'a Member> {
    if gang.placed() == 0 {
        return Vec::new();
    }
    let sliced = sliced_members(slice, cx.pod(), gang);
    let own = sliced.iter().find(|(member, _)| member.pod.uid == *cx.uid()).map(|(_, position)| position / slice.size);
    let peers = sliced.into_iter().filter(|(_, position)| Some(position / slice.size) == own);
    peers.map(|(member, _)| member).filter(|member| member.state.is_placed()).collect()
}
