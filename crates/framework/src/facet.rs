//! The parts of a node that a plugin can ask to see.
//!
//! A plugin names them in a tuple, such as `type Reads = (Labels, Taints)`, and gets a tuple of just those. Its result
//! for a node is worked out again when one of them changes there.
//!
//! ```
//! # use stowage_framework::{Context, Filter, Prepared, Verdict, View, facet};
//! # struct Untainted;
//! impl Filter for Untainted {
//!     type Input = ();
//!     type Reads = (facet::Name, facet::Labels, facet::Taints);
//! #   fn prepare(&self, _: &Context<'_>) -> Prepared<()> { Ok(Some(())) }
//!
//!     fn check(&self, _: &(), node: View<'_, Self::Reads>, verdict: &mut Verdict) {
//!         let (_name, _labels, taints) = node;
//!         if !taints.is_empty() {
//!             verdict.rule_out("node(s) had taints");
//!         }
//!     }
//! }
//! ```
//!
//! With a facet left out, the same plugin does not compile:
//!
//! ```compile_fail,E0308
//! # use stowage_framework::{Context, Filter, Prepared, Verdict, View, facet};
//! # struct Untainted;
//! impl Filter for Untainted {
//!     type Input = ();
//!     type Reads = (facet::Name, facet::Labels);
//! #   fn prepare(&self, _: &Context<'_>) -> Prepared<()> { Ok(Some(())) }
//!
//!     fn check(&self, _: &(), node: View<'_, Self::Reads>, verdict: &mut Verdict) {
//!         let (_name, _labels, taints) = node;
//!         if !taints.is_empty() {
//!             verdict.rule_out("node(s) had taints");
//!         }
//!     }
//! }
//! ```

use std::ops::{BitOr, BitOrAssign};
use std::sync::Arc;

use stowage_model as model;
use stowage_model::{Amount, HostPort, Image, Pod, Resources, Shared, Taint};

use crate::host::resource_arrays::{Offered, Used};
use crate::host::{NodeRef, Nodes};
use crate::{ImageIndex, LabelIndex, NameIndex, NodeIndex};

/// What a plugin that reads `R` sees of one node.
pub type View<'a, R> = <R as Facets>::View<'a>;

/// What a plugin that reads `R` sees of all nodes at once.
pub type Table<'a, R> = <R as Facets>::Table<'a>;

/// One facet, or a tuple of up to six.
pub trait Facets: sealed::Sealed + 'static {
    /// Which facets these are.
    const MASK: Mask;
    /// See [`View`].
    type View<'a>;
    /// See [`Table`].
    type Table<'a>;

    #[doc(hidden)]
    fn view(node: NodeRef<'_>) -> Self::View<'_>;
    #[doc(hidden)]
    fn table(nodes: &Nodes) -> Self::Table<'_>;
}

pub(crate) mod sealed {
    pub trait Sealed {}
}

/// A set of facets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mask(u16);

impl Mask {
    /// How many facets there are.
    pub const COUNT: usize = 13;
    /// No facet.
    pub const NONE: Self = Self(0);
    /// Every facet.
    pub const ALL: Self = Self((1 << Self::COUNT) - 1);

    /// Whether the two have a facet in common.
    #[inline]
    pub const fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// These facets, but for those of `other`.
    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// The number of each facet in it, below [`Mask::COUNT`].
    #[inline]
    pub fn numbers(self) -> impl Iterator<Item = usize> {
        crate::node_set::ones(self.0.into())
    }
}

impl BitOr for Mask {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Mask {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

/// What a node offers to pods.
#[derive(Clone, Copy, Debug)]
pub struct Room<'a> {
    /// Its allocatable resources.
    pub resources: &'a Resources,
    /// The most pods that it takes.
    pub pods: Amount,
}

/// What the pods on a node take.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Load {
    /// The sum of their requests.
    pub requested: Resources,
    /// The sum of their padded cpu.
    pub padded_cpu: Amount,
    /// The sum of their padded memory.
    pub padded_memory: Amount,
    /// How many they are.
    pub pods: Amount,
}

macro_rules! facets {
    ($($(#[$doc:meta])* $bit:literal $name:ident: |$node:ident| -> $view:ty { $one:expr } |$nodes:pat_param| -> $table:ty { $all:expr })*) => {$(
        $(#[$doc])*
        pub enum $name {}

        impl sealed::Sealed for $name {}

        impl Facets for $name {
            const MASK: Mask = Mask(1 << $bit);
            type View<'a> = $view;
            type Table<'a> = $table;

            #[inline]
            fn view($node: NodeRef<'_>) -> Self::View<'_> {
                $one
            }

            fn table($nodes: &Nodes) -> Self::Table<'_> {
                $all
            }
        }
    )*};
}

facets! {
    /// The node's name.
    0 Name: |it| -> &'a model::Name { &it.state.node.name } |all| -> &'a NameIndex { all.names() }
    /// Its labels.
    1 Labels: |it| -> &'a model::Labels { &it.state.node.labels } |all| -> &'a LabelIndex { all.labels() }
    /// Its annotations.
    2 Annotations: |it| -> &'a model::Labels { &it.state.node.annotations } |_| -> () { Default::default() }
    /// Its taints. The table has each distinct list once.
    3 Taints: |it| -> &'a [Taint] { &it.state.node.taints } |all| -> &'a NodeIndex<Shared<Vec<Taint>>> { all.taints() }
    /// Whether it is cordoned.
    4 Unschedulable: |it| -> bool { it.state.node.unschedulable } |_| -> () { Default::default() }
    /// What it offers.
    5 Allocatable: |it| -> Room<'a> { it.state.room() } |all| -> Offered<'a> { Offered(all.arrays()) }
    /// What its pods take.
    6 Usage: |it| -> &'a Load { &it.state.load } |all| -> Used<'a> { Used(all.arrays()) }
    /// The host ports that its pods hold.
    7 Ports: |it| -> &'a [HostPort] { &it.state.ports } |_| -> () { Default::default() }
    /// Its pods, assumed ones included, in no fixed order.
    8 Pods: |it| -> &'a [Arc<Pod>] { &it.state.pods } |_| -> () { Default::default() }
    /// The images that it holds, sorted by name. The table has the holders of each name.
    9 Images: |it| -> &'a [Image] { &it.state.node.images } |all| -> &'a ImageIndex { all.images() }
    /// Its declared features.
    10 Features: |it| -> &'a [model::Name] { &it.state.node.features } |_| -> () { Default::default() }
    /// Other objects. The node counts as changed when one that was read for it changes.
    11 Objects: |it| -> crate::Objects<'a> { it.objects } |_| -> () { Default::default() }
    /// Its samples of the kinds that are polled, such as metrics. A filter that names this does not build.
    12 Samples: |it| -> crate::NodeSamples<'a> { it.objects.samples_of(&it.state.node.name) } |_| -> () { Default::default() }
}

macro_rules! tuples {
    ($(($($part:ident),+))*) => {$(
        impl<$($part: Facets),+> sealed::Sealed for ($($part,)+) {}

        impl<$($part: Facets),+> Facets for ($($part,)+) {
            const MASK: Mask = Mask($($part::MASK.0)|+);
            type View<'a> = ($($part::View<'a>,)+);
            type Table<'a> = ($($part::Table<'a>,)+);

            #[inline]
            fn view(node: NodeRef<'_>) -> Self::View<'_> {
                ($($part::view(node),)+)
            }

            fn table(nodes: &Nodes) -> Self::Table<'_> {
                ($($part::table(nodes),)+)
            }
        }
    )*};
}

tuples! { (A, B) (A, B, C) (A, B, C, D) (A, B, C, D, E) (A, B, C, D, E, F) }
