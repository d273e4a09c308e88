//! Which domain each node is in, and whose pods count.

use std::collections::BTreeMap;
use std::rc::Rc;

use ahash::HashMap;
use stowage_framework::host::Nodes;
use stowage_framework::{Domains, Members, NodeSet, Scope, Slot};
use stowage_model::{Operator, repels};

use super::regrouping::Regrouping;

/// A domain's number. It means nothing outside its [`Partition`], and decides nothing.
pub(super) type Domain = u32;

/// The nodes, split into domains.
#[derive(Debug)]
pub(super) struct Partition {
    /// The nodes that are in a domain.
    pub present: NodeSet,
    /// The others, if there are any.
    pub absent: Option<NodeSet>,
    pub domains: u32,
    /// Each slot's domain and each domain's nodes. With none, each node is a domain, numbered by its slot.
    groups: Option<(Vec<Domain>, Vec<Members>)>,
}

impl Partition {
    fn new(domains: &Domains, nodes: &Nodes) -> Self {
        let mut present = nodes.live().clone();
        let required = match domains {
            Domains::Cluster => None,
            Domains::ByLabel(key) | Domains::PerNode(key) => Some(key),
            Domains::ByPath(keys) => keys.last(),
        };
        if let Some(key) = required {
            nodes.labels().keep(key, &Operator::Exists, &mut present);
        }
        let members: Option<Vec<Members>> = match domains {
            Domains::Cluster => {
                let mut all = Members::default();
                present.iter().for_each(|slot| all.insert(slot));
                Some(Vec::from_iter((!all.is_empty()).then_some(all)))
            }
            Domains::ByLabel(key) => (nodes.labels().values(key).map(|values| values.iter()))
                .filter(|values| values.len() < present.len())
                .map(|values| values.map(|(_, members)| members.clone()).collect()),
            Domains::PerNode(_) => None,
            Domains::ByPath(keys) => {
                let mut by_path = BTreeMap::<Vec<_>, Members>::new();
                for slot in present.iter() {
                    let labels = &nodes.states()[slot].node().labels;
                    by_path.entry(keys.iter().map(|key| labels.get(key)).collect()).or_default().insert(slot);
                }
                Some(by_path.into_values().collect())
            }
        };
        let groups = members.map(|members| {
            let mut domain_of = vec![0; nodes.capacity()];
            (0..).zip(&members).for_each(|(domain, members)| members.iter().for_each(|slot| domain_of[slot] = domain));
            (domain_of, members)
        });
        let mut absent = nodes.live().clone();
        absent.subtract(&present);
        let domains = groups.as_ref().map_or(present.len(), |(_, members)| members.len()) as u32;
        Self { present, absent: (!absent.is_empty()).then_some(absent), domains, groups }
    }

    #[inline]
    pub fn domain(&self, slot: Slot) -> Option<Domain> {
        self.present.contains(slot).then(|| self.groups.as_ref().map_or(slot as Domain, |(of, _)| of[slot]))
    }

    /// If so, a domain's number is its node's slot.
    pub fn has_a_domain_for_each_node(&self) -> bool {
        self.groups.is_none()
    }

    /// Every domain's number is below this.
    pub fn numbers(&self) -> usize {
        self.groups.as_ref().map_or(self.present.capacity(), |(_, members)| members.len())
    }

    /// Puts the nodes of `domain` into `set`, or takes them out.
    pub fn mark(&self, domain: Domain, set: &mut NodeSet, present: bool) {
        match &self.groups {
            None => set.set(domain as Slot, present),
            Some((_, members)) if present => members[domain as usize].add_to(set),
            Some((_, members)) => members[domain as usize].remove_from(set),
        }
    }

    /// How many domains have a node in `set`.
    pub fn domains_in(&self, set: &NodeSet) -> usize {
        match (&self.groups, &self.absent) {
            (Some((_, members)), _) => members.iter().filter(|members| members.meets(set)).count(),
            (None, None) => set.len(),
            (None, Some(_)) => {
                let mut common = set.clone();
                common.intersect(&self.present);
                common.len()
            }
        }
    }
}

/// A partition, and the nodes in it whose pods count.
#[derive(Debug)]
pub(super) struct Layout {
    pub partition: Rc<Partition>,
    pub scope: NodeSet,
    /// How many domains have a node in scope.
    pub domains: u32,
}

/// The layouts that no change to a node has altered since they were made.
#[derive(Default)]
pub(super) struct Layouts {
    partitions: HashMap<Domains, Rc<Partition>>,
    layouts: HashMap<(Domains, Scope), Rc<Layout>>,
}

impl Layouts {
    pub fn get(&mut self, domains: &Domains, scope: &Scope, nodes: &Nodes) -> Rc<Layout> {
        let layout = self.layouts.entry((domains.clone(), scope.clone())).or_insert_with(|| {
            let partition =
                self.partitions.entry(domains.clone()).or_insert_with(|| Rc::new(Partition::new(domains, nodes)));
            let mut within = partition.present.clone();
            scope.keys.iter().for_each(|key| nodes.labels().keep(key, &Operator::Exists, &mut within));
            if let Some(affinity) = &scope.affinity {
                nodes.labels().keep_affine(nodes.names(), affinity, &mut within);
            }
            if let Some(tolerations) = &scope.tolerations {
                let repelling = nodes.taints().iter().filter(|(taints, _)| repels(taints, tolerations));
                repelling.for_each(|(_, members)| members.remove_from(&mut within));
            }
            Rc::new(Layout {
                domains: partition.domains_in(&within) as u32,
                scope: within,
                partition: Rc::clone(partition),
            })
        });
        Rc::clone(layout)
    }

    /// The capacity of the node table that they were made for.
    pub fn capacity(&self) -> Option<usize> {
        self.partitions.values().next().map(|partition| partition.present.capacity())
    }

    pub fn drop_altered(&mut self, change: &Regrouping) {
        self.layouts.retain(|(domains, scope), _| !change.alters(domains, scope));
        self.partitions.retain(|domains, _| !change.alters_domains(domains));
    }

    pub fn drop_unused(&mut self) {
        self.layouts.retain(|_, layout| Rc::strong_count(layout) > 1);
        self.partitions.retain(|_, partition| Rc::strong_count(partition) > 1);
    }

    pub fn len(&self) -> usize {
        self.layouts.len() + self.partitions.len()
    }
}
