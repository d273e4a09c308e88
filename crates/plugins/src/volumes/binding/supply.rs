//! Finds a volume, or the means to make one, for each waiting claim on one node.

use std::fmt;

use smallvec::SmallVec;
use stowage_framework::Objects;
use stowage_model::storage::{Capacity, CsiNode, Nearby, Reach, Terms, Volume};
use stowage_model::{Labels, Name, Object};

use super::needs::{ClaimProgress, Provisioner, Search, Want};

/// A node, and the storage around it.
#[derive(Clone, Copy)]
pub(super) struct Site<'a> {
    pub name: &'a Name,
    pub labels: &'a Labels,
    pub objects: Objects<'a>,
}

/// Where a claim's volume comes from.
pub(super) enum Source<'a> {
    Free(&'a Volume),
    Promised,
    Provisioner,
    /// The provisioner, which has been asked already for some node.
    Shared,
}

/// Why a claim gets no volume. It displays as the details.
pub(super) struct Shortage<'w> {
    want: &'w Want,
    cause: Cause,
}

enum Cause {
    Elsewhere,
    NoVolume,
    Topology,
    Capacity,
}

impl Shortage<'_> {
    pub fn reason(&self) -> &'static str {
        match self.cause {
            Cause::Capacity => "node(s) did not have enough free storage",
            _ => "node(s) didn't find available persistent volumes to bind",
        }
    }
}

impl fmt::Display for Shortage<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Terms { class, bytes, .. } = &*self.want.terms;
        match self.cause {
            Cause::Elsewhere => write!(f, "a claim of class {class} is already getting a volume on another node"),
            Cause::NoVolume => write!(f, "no free volume of class {class} suits a claim for {bytes} bytes"),
            Cause::Topology => write!(f, "the node is outside the allowedTopologies of class {class}"),
            Cause::Capacity => write!(f, "no CSIStorageCapacity of class {class} has {bytes} bytes"),
        }
    }
}

impl<'a> Site<'a> {
    /// Whether the node can use a volume.
    pub fn reaches(&self, reach: &Reach) -> bool {
        let is_migrated =
            |plugin| self.objects.get::<CsiNode>("", self.name).is_some_and(|node| node.migrated.contains(plugin));
        let affinity = match &reach.migrated {
            Some((plugin, affinity)) if is_migrated(plugin) => Some(affinity),
            _ => reach.affinity.as_ref(),
        };
        affinity.is_none_or(|affinity| affinity.matches(self.name, self.labels))
    }

    /// A source for each of `wants`, which take their pick in order.
    pub fn supply<'w>(&self, wants: &'w [Want]) -> Result<SmallVec<[Source<'a>; 2]>, Shortage<'w>> {
        self.supply_picking(wants, wants.len())
    }

    /// Whether each of `wants` has a source. Which volume the last one gets makes no difference to that.
    pub fn can_supply<'w>(&self, wants: &'w [Want]) -> Result<(), Shortage<'w>> {
        self.supply_picking(wants, wants.len().saturating_sub(1)).map(drop)
    }

    /// The first `choosy` get the smallest volume that suits them, and the others any.
    fn supply_picking<'w>(&self, wants: &'w [Want], choosy: usize) -> Result<SmallVec<[Source<'a>; 2]>, Shortage<'w>> {
        let is_elsewhere =
            |want: &&Want| matches!(&want.progress, ClaimProgress::Provisioning(node) if node != self.name);
        if let Some(want) = wants.iter().find(is_elsewhere) {
            return Err(Shortage { want, cause: Cause::Elsewhere });
        }
        let mut sources = SmallVec::new();
        for want in wants {
            let source = match &want.progress {
                ClaimProgress::Open(search) => self
                    .free_volume(&want.terms, *search, &sources, sources.len() < choosy)
                    .map_or_else(|| self.provision(want), |volume| Ok(Source::Free(volume))),
                ClaimProgress::Promised(reach) => {
                    self.reaches(reach).then_some(Source::Promised).ok_or(Cause::Elsewhere)
                }
                ClaimProgress::Provisioning(_) => self.provision(want),
                ClaimProgress::Shared => self.allowed_provisioner(want).map(|_| Source::Shared),
            };
            sources.push(source.map_err(|cause| Shortage { want, cause })?);
        }
        Ok(sources)
    }

    fn free_volume(&self, terms: &Terms, search: Search, taken: &[Source<'a>], smallest: bool) -> Option<&'a Volume> {
        let is_taken =
            |volume: &Volume| taken.iter().any(|it| matches!(it, Source::Free(it) if it.meta == volume.meta));
        let is_within_reach = |volume: &Volume| match &volume.only_host {
            Some(host) => self.labels.get(Nearby::HOSTNAME) == Some(host),
            None => self.reaches(&volume.reach),
        };
        let will_do = |volume: &Volume| volume.suits(terms) && !is_taken(volume) && is_within_reach(volume);
        let mut volumes = self.nearby::<Volume>(&terms.class, search);
        let first = volumes.find(|volume| will_do(volume))?;
        if !smallest {
            return Some(first);
        }
        let size = |volume: &'a Volume| (volume.bytes, &volume.meta.name);
        Some(
            volumes
                .fold(first, |best, volume| if size(volume) < size(best) && will_do(volume) { volume } else { best }),
        )
    }

    /// The claim's provisioner, if its volumes can be where the node is.
    fn allowed_provisioner<'w>(&self, want: &'w Want) -> Result<&'w Provisioner, Cause> {
        let provisioner = want.provisioner.as_ref().ok_or(Cause::NoVolume)?;
        if provisioner.topologies.as_ref().is_some_and(|allowed| !allowed.matches(self.name, self.labels)) {
            return Err(Cause::Topology);
        }
        Ok(provisioner)
    }

    fn provision(&self, want: &Want) -> Result<Source<'a>, Cause> {
        let provisioner = self.allowed_provisioner(want)?;
        let has_room = |pool: &Capacity| pool.largest >= want.terms.bytes && pool.nodes.matches(self.labels);
        match provisioner.capacity {
            Some(search) if !self.nearby(&want.terms.class, search).any(has_room) => Err(Cause::Capacity),
            _ => Ok(Source::Provisioner),
        }
    }

    /// At least the objects of `class` that the node can reach, some perhaps twice.
    fn nearby<T: Object>(&self, class: &Name, search: Search) -> impl Iterator<Item = &'a T> {
        let objects = self.objects;
        Nearby::lookups(self.name, self.labels, search.by_every_label)
            .flat_map(move |(index, value)| objects.tagged::<T>(index, class, value))
    }
}
