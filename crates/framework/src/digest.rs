//! The part of a plugin's work on a node that is the same for every pod.

use std::any::Any;
use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use crate::facet::{Mask, sealed};
use crate::host::{NodeRef, Nodes, Read};
use crate::objects::Digesting;
use crate::{Facets, View};

/// How many digests a node keeps. The oldest goes first.
const MOST_DIGESTS: usize = 4;

/// Works something out about a node, whatever the pod. A filter or score that reads [`Digested`] has that done once after each
/// change to the node, and not once for each input.
pub trait Digest: 'static {
    /// What it sees of a node.
    type Reads: Facets;
    /// What it makes of that.
    type Output: 'static;

    /// Digests one node.
    fn digest(&self, node: View<'_, Self::Reads>) -> Self::Output;
}

/// The facets that `D` reads, seen through `D`. It is its own view.
pub struct Digested<'a, D> {
    node: NodeRef<'a>,
    digest: PhantomData<D>,
}

impl<D: Digest> Digested<'_, D> {
    /// What `digest` makes of the node. It is kept for this very value, and not for an equal one.
    pub fn by(&self, digest: &Arc<D>) -> Rc<D::Output> {
        let NodeRef { state, objects } = self.node;
        let Some((store, slot)) = objects.keeper_of_digests() else {
            return Rc::new(digest.digest(D::Reads::view(self.node)));
        };
        let is_ours = |entry: &&Entry| std::ptr::addr_eq(Arc::as_ptr(&entry.digest), Arc::as_ptr(digest));
        if let Some(entry) = state.digests.0.borrow().iter().find(is_ours)
            && let Ok(output) = Rc::clone(&entry.output).downcast()
        {
            store.node_reads().cite(&entry.reads);
            return output;
        }
        let digesting = Digesting { slot, reads: RefCell::default() };
        let output =
            Rc::new(digest.digest(D::Reads::view(NodeRef { state, objects: store.objects_digesting(&digesting) })));
        let reads = digesting.reads.into_inner();
        // A change to any of them drops the node's digests.
        reads.iter().for_each(|read| store.node_reads().record(*read, slot));
        store.node_reads().note_digest(slot);
        let mut kept = state.digests.0.borrow_mut();
        kept.truncate(MOST_DIGESTS - 1);
        kept.insert(0, Entry { digest: Arc::<D>::clone(digest), output: Rc::<D::Output>::clone(&output), reads });
        output
    }
}

impl<D: Digest> sealed::Sealed for Digested<'static, D> {}

impl<D: Digest> Facets for Digested<'static, D> {
    const MASK: Mask = D::Reads::MASK;
    type View<'a> = Digested<'a, D>;
    type Table<'a> = ();

    #[inline]
    fn view(node: NodeRef<'_>) -> Digested<'_, D> {
        Digested { node, digest: PhantomData }
    }

    fn table(_: &Nodes) {}
}

/// The digests of one node. A copy of the node is made in order to be changed, so it starts with none.
#[derive(Default)]
pub(crate) struct Digests(RefCell<Vec<Entry>>);

struct Entry {
    /// Held so that its address is not used again.
    digest: Arc<dyn Any>,
    output: Rc<dyn Any>,
    reads: Vec<Read>,
}

impl Digests {
    pub(crate) fn clear(&mut self) {
        self.0.get_mut().clear();
    }
}

impl Clone for Digests {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl fmt::Debug for Digests {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Digests").finish_non_exhaustive()
    }
}
