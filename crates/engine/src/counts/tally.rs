//! A number for each domain, of which most may be 0.

use ahash::HashMap;

use super::layout::Domain;

/// So few domains always get an array.
const FEW_DOMAINS: usize = 64;
/// So do more, if at least one in this many is expected to hold pods.
const DENSE_SHARE: usize = 8;

#[derive(Debug)]
pub(super) enum Tally {
    /// Without zeros.
    Sparse(HashMap<Domain, i32>),
    Dense(Vec<i32>),
}

impl Tally {
    /// All zeros, for domains numbered below `domains`, of which about `occupied` will hold pods.
    pub fn new(domains: usize, occupied: usize) -> Self {
        if domains <= FEW_DOMAINS.max(occupied * DENSE_SHARE) {
            Self::Dense(vec![0; domains])
        } else {
            Self::Sparse(HashMap::default())
        }
    }

    #[inline]
    pub fn get(&self, domain: Domain) -> u32 {
        match self {
            Self::Sparse(pods) => pods.get(&domain).map_or(0, |pods| *pods as u32),
            Self::Dense(pods) => pods[domain as usize] as u32,
        }
    }

    /// Each domain's number, if they are kept as an array.
    pub fn as_slice(&self) -> Option<&[i32]> {
        if let Self::Dense(pods) = self { Some(pods) } else { None }
    }

    /// Returns the old number and the new one.
    #[inline]
    pub fn add(&mut self, domain: Domain, change: i32) -> (u32, u32) {
        let pods = match self {
            Self::Sparse(pods) => pods.entry(domain).or_default(),
            Self::Dense(pods) => &mut pods[domain as usize],
        };
        let (old, new) = (*pods, pods.saturating_add(change).max(0));
        *pods = new;
        if let (Self::Sparse(pods), 0) = (self, new) {
            pods.remove(&domain);
        }
        (old as u32, new as u32)
    }

    /// Calls `visit` for each domain that holds pods, in no fixed order.
    pub fn each(&self, mut visit: impl FnMut(Domain, u32)) {
        match self {
            Self::Sparse(pods) => pods.iter().for_each(|(domain, pods)| visit(*domain, *pods as u32)),
            Self::Dense(pods) => {
                (0..).zip(pods).filter(|it| *it.1 > 0).for_each(|(domain, pods)| visit(domain, *pods as u32))
            }
        }
    }
}
