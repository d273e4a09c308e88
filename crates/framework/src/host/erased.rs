//! Stages without their types. A *rule* is a stage together with one input, and its loops over nodes are monomorphic.

use std::any::Any;
use std::cell::RefCell;
use std::fmt::{self, Debug};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use ahash::AHasher;
use stowage_model::{Amount, Name, Pod, Resource};

use super::{NodeRef, Nodes, Store};
use crate::facet::{self, Mask};
use crate::{
    Admit, Bind, Consent, Context, Count, CountFilter, CountScore, EvictionRule, Facets, Filter, GangPlacement,
    GangPostFilter, Grouping, Groups, Holding, Input, KeyRange, LikeNodes, NodeSet, Objects, Outcome, Point,
    PostFilter, Prepared, Release, RequestSums, Reserve, Score, Sharing, Slot, Sort, Totals, Verdict,
};

/// A stage in a profile.
#[derive(Clone)]
pub struct Enabled {
    /// Its plugin's name.
    pub plugin: Name,
    /// Where it runs.
    pub point: Point,
    /// A score's weight.
    pub weight: i32,
    /// The stage.
    pub stage: Stage,
}

/// A stage of any type.
#[derive(Clone)]
#[expect(missing_docs, reason = "each variant is the trait of its name")]
pub enum Stage {
    Sort(Arc<dyn Sort>),
    Admit(Arc<dyn Admit>),
    Grouping(Arc<dyn Grouping>),
    GangPlacement(Arc<dyn GangPlacement>),
    Sums(RequestSums),
    Sharing(Arc<dyn Sharing>),
    Holding(Arc<dyn Holding>),
    Filter(Arc<dyn AnyFilter>),
    CountFilter(Arc<dyn AnyCountFilter>),
    Release(Arc<dyn Release>),
    EvictionRule(Arc<dyn AnyEvictionRule>),
    PostFilter(Arc<dyn PostFilter>),
    GangPostFilter(Arc<dyn GangPostFilter>),
    Score(Arc<dyn AnyScore>),
    CountScore(Arc<dyn AnyCountScore>),
    Survey(crate::survey::AnySurvey),
    DevicePreference(Arc<dyn crate::DevicePreference>),
    Reserve(Arc<dyn Reserve>),
    Bind(Arc<dyn Bind>),
}

impl Stage {
    /// Whether it is a filter that [guards room](Filter::GUARDS_ROOM).
    pub fn guards_room(&self) -> bool {
        match self {
            Self::Filter(filter) => filter.guards_room(),
            Self::CountFilter(filter) => filter.guards_room(),
            _ => false,
        }
    }
}

/// A stage with one input. Rules are equal if they have the same stage and equal inputs.
pub trait Rule: Any + Debug {
    /// Feeds the stage's identity and the input to `hasher`.
    fn hash_into(&self, hasher: &mut AHasher);
    /// Whether `other` is an equal rule.
    fn equals(&self, other: &dyn Any) -> bool;
    /// This rule, to pass to [`Rule::equals`].
    fn as_any(&self) -> &dyn Any;
}

struct Applied<S, I> {
    stage: Arc<S>,
    input: I,
}

impl<S, I: Debug> Debug for Applied<S, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.input.fmt(f)
    }
}

impl<S: 'static, I: Input> Rule for Applied<S, I> {
    fn hash_into(&self, hasher: &mut AHasher) {
        hasher.write_usize(Arc::as_ptr(&self.stage).addr());
        Hash::hash(&self.input, hasher);
    }

    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref::<Self>().is_some_and(|it| Arc::ptr_eq(&self.stage, &it.stage) && self.input == it.input)
    }

    fn as_any(&self) -> &dyn Any {
        self
    }
}

/// Fewer nodes than this are checked more quickly than they are grouped.
const FEWEST_TO_GROUP: usize = 4;

/// How a rule went over all nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// By the plugin's shortcut.
    AtOnce,
    /// Node by node.
    OneByOne,
    /// Node by node, and the filter failed on one.
    Failed,
}

/// A [`Filter`] of any type.
pub trait AnyFilter: Send + Sync {
    /// See [`Filter::GUARDS_ROOM`].
    fn guards_room(&self) -> bool;
    /// See [`Filter::prepare`].
    fn rule(&self, cx: &Context<'_>) -> Prepared<Box<dyn FilterRule>>;
}

/// A [`Filter`] with one input.
pub trait FilterRule: Rule {
    /// The facets that it reads.
    fn reads(&self) -> Mask;
    /// See [`Filter::CACHED`].
    fn cached(&self) -> bool;
    /// See [`Filter::check`].
    fn check(&self, node: NodeRef<'_>, verdict: &mut Verdict);
    /// See [`Filter::capacity`].
    fn capacity(&self, node: NodeRef<'_>) -> Option<u32>;
    /// See [`Filter::needs`].
    fn needs(&self) -> Option<Vec<(Resource, Amount)>>;

    /// Takes the nodes that it turns down out of `fitting`.
    fn narrow(&self, nodes: &Nodes, store: &Store, fitting: &mut NodeSet) -> Pass;
    /// Calls `each` with every [group](Filter::group_nodes) of `among` and its verdict. Or returns false, if there are
    /// no groups.
    fn check_groups(
        &self,
        nodes: &Nodes,
        store: &Store,
        among: &NodeSet,
        verdict: &mut Verdict,
        each: &mut dyn FnMut(&NodeSet, &mut Verdict),
    ) -> bool;
    /// Checks every node of `among`, and calls `each` for those that it turns down.
    fn each_objection(
        &self,
        nodes: &Nodes,
        store: &Store,
        among: &NodeSet,
        verdict: &mut Verdict,
        each: &mut dyn FnMut(Slot, &mut Verdict),
    );
}

impl<F: Filter> AnyFilter for Arc<F> {
    fn guards_room(&self) -> bool {
        F::GUARDS_ROOM
    }

    fn rule(&self, cx: &Context<'_>) -> Prepared<Box<dyn FilterRule>> {
        const { assert!(!F::Reads::MASK.meets(crate::facet::Samples::MASK), "only a score may read Samples") };
        Ok(self.prepare(cx)?.map(|input| Box::new(Applied { stage: Arc::clone(self), input }) as _))
    }
}

impl<F: Filter> FilterRule for Applied<F, F::Input> {
    fn reads(&self) -> Mask {
        F::Reads::MASK
    }

    fn cached(&self) -> bool {
        F::CACHED
    }

    fn check(&self, node: NodeRef<'_>, verdict: &mut Verdict) {
        self.stage.check(&self.input, F::Reads::view(node), verdict);
    }

    fn capacity(&self, node: NodeRef<'_>) -> Option<u32> {
        self.stage.capacity(&self.input, F::Reads::view(node))
    }

    fn needs(&self) -> Option<Vec<(Resource, Amount)>> {
        self.stage.needs(&self.input)
    }

    fn narrow(&self, nodes: &Nodes, store: &Store, fitting: &mut NodeSet) -> Pass {
        if self.stage.check_all(&self.input, F::Reads::table(nodes), fitting) {
            return Pass::AtOnce;
        }
        let (among, mut verdict, mut failed) = (fitting.clone(), Verdict::default(), false);
        let was_grouped = self.check_groups(nodes, store, &among, &mut verdict, &mut |group, verdict| {
            failed |= verdict.outcome() == Outcome::Failed;
            if !verdict.fits() {
                fitting.subtract(group);
            }
        });
        if !was_grouped {
            self.each_objection(nodes, store, &among, &mut verdict, &mut |slot, verdict| {
                failed |= verdict.outcome() == Outcome::Failed;
                fitting.set(slot, false);
            });
        }
        match (failed, was_grouped) {
            (true, _) => Pass::Failed,
            (false, true) => Pass::AtOnce,
            (false, false) => Pass::OneByOne,
        }
    }

    fn check_groups(
        &self,
        nodes: &Nodes,
        store: &Store,
        among: &NodeSet,
        verdict: &mut Verdict,
        each: &mut dyn FnMut(&NodeSet, &mut Verdict),
    ) -> bool {
        // A trial's victims free their devices for their own nodes only.
        let is_supposing = F::Reads::MASK.meets(facet::Objects::MASK) && store.supposes_any_gone();
        if is_supposing || among.nth(FEWEST_TO_GROUP - 1).is_none() {
            return false;
        }
        // Reads are held back at first: if the filter gives up, no verdict rests on them.
        let reads = RefCell::default();
        let mut like = LikeNodes::new(among, store.objects_into(&reads));
        if !self.stage.group_nodes(&self.input, F::Reads::table(nodes), &mut like) {
            return false;
        }
        store.node_reads().record_for_group(reads.take(), among);
        for group in like.into_groups() {
            let Some(first) = group.first() else { continue };
            verdict.reset();
            self.check(NodeRef { state: &nodes.states()[first], objects: store.objects_into(&reads) }, verdict);
            store.node_reads().record_for_group(reads.take(), &group);
            each(&group, verdict);
        }
        true
    }

    #[inline]
    fn each_objection(
        &self,
        nodes: &Nodes,
        store: &Store,
        among: &NodeSet,
        verdict: &mut Verdict,
        each: &mut dyn FnMut(Slot, &mut Verdict),
    ) {
        among.iter().for_each(|slot| {
            verdict.reset();
            self.check(nodes.node_ref(slot, store), verdict);
            if !verdict.fits() {
                each(slot, verdict);
            }
        });
    }
}

/// A [`Score`] of any type.
pub trait AnyScore: Send + Sync {
    /// See [`Score::prepare`].
    fn rule(&self, cx: &Context<'_>) -> Prepared<Box<dyn ScoreRule>>;
}

/// A [`Score`] with one input.
pub trait ScoreRule: Rule {
    /// The facets that it reads.
    fn reads(&self) -> Mask;
    /// See [`Score::CACHED`].
    fn cached(&self) -> bool;
    /// See [`Score::NORMALIZE`].
    fn normalize(&self) -> Option<fn(i32, KeyRange) -> i32>;
    /// See [`Score::score`].
    fn key(&self, node: NodeRef<'_>) -> i32;
    /// Writes the keys of at least the nodes in `wanted` to their slots of `keys`.
    fn fill(&self, nodes: &Nodes, store: &Store, wanted: &NodeSet, keys: &mut [i32]) -> Pass;
    /// See [`Score::remark`].
    fn remark(&self, node: NodeRef<'_>) -> Option<String>;
}

impl<S: Score> AnyScore for Arc<S> {
    fn rule(&self, cx: &Context<'_>) -> Prepared<Box<dyn ScoreRule>> {
        Ok(self.prepare(cx)?.map(|input| Box::new(Applied { stage: Arc::clone(self), input }) as _))
    }
}

impl<S: Score> ScoreRule for Applied<S, S::Input> {
    fn reads(&self) -> Mask {
        S::Reads::MASK
    }

    fn cached(&self) -> bool {
        S::CACHED
    }

    fn normalize(&self) -> Option<fn(i32, KeyRange) -> i32> {
        S::NORMALIZE
    }

    fn key(&self, node: NodeRef<'_>) -> i32 {
        self.stage.score(&self.input, S::Reads::view(node))
    }

    fn fill(&self, nodes: &Nodes, store: &Store, wanted: &NodeSet, keys: &mut [i32]) -> Pass {
        if self.stage.score_all(&self.input, S::Reads::table(nodes), keys) {
            return Pass::AtOnce;
        }
        wanted.iter().for_each(|slot| keys[slot] = self.key(nodes.node_ref(slot, store)));
        Pass::OneByOne
    }

    fn remark(&self, node: NodeRef<'_>) -> Option<String> {
        self.stage.remark(&self.input, S::Reads::view(node))
    }
}

/// A [`CountFilter`] of any type.
pub trait AnyCountFilter: Send + Sync {
    /// See [`CountFilter::GUARDS_ROOM`].
    fn guards_room(&self) -> bool;
    /// See [`CountFilter::prepare`].
    fn rule(&self, cx: &Context<'_>) -> Prepared<(Box<dyn CountFilterRule>, Vec<Count>)>;
}

/// A [`CountFilter`] with one input.
pub trait CountFilterRule: Rule {
    /// See [`CountFilter::check`].
    fn check(&self, index: usize, here: Option<u32>, totals: &[Totals], verdict: &mut Verdict);
    /// See [`CountFilter::placements_may_help`].
    fn placements_may_help(&self) -> bool;
}

impl<F: CountFilter> AnyCountFilter for Arc<F> {
    fn guards_room(&self) -> bool {
        F::GUARDS_ROOM
    }

    fn rule(&self, cx: &Context<'_>) -> Prepared<(Box<dyn CountFilterRule>, Vec<Count>)> {
        Ok(self.prepare(cx)?.map(|(input, counts)| (Box::new(Applied { stage: Arc::clone(self), input }) as _, counts)))
    }
}

impl<F: CountFilter> CountFilterRule for Applied<F, F::Input> {
    fn check(&self, index: usize, here: Option<u32>, totals: &[Totals], verdict: &mut Verdict) {
        self.stage.check(&self.input, index, here, totals, verdict);
    }

    fn placements_may_help(&self) -> bool {
        self.stage.placements_may_help(&self.input)
    }
}

/// An [`EvictionRule`] of any type.
pub trait AnyEvictionRule: Send + Sync {
    /// See [`EvictionRule::prepare`].
    fn rule(&self, cx: &Context<'_>) -> Prepared<Box<dyn EvictionInput>>;
}

/// An [`EvictionRule`] with one input.
pub trait EvictionInput: Rule {
    /// See [`EvictionRule::judge`].
    fn judge(&self, victim: &Pod, objects: Objects<'_>) -> Consent;
    /// See [`EvictionRule::priority_ceiling`].
    fn priority_ceiling(&self) -> Option<i32>;
}

impl<E: EvictionRule> AnyEvictionRule for Arc<E> {
    fn rule(&self, cx: &Context<'_>) -> Prepared<Box<dyn EvictionInput>> {
        Ok(self.prepare(cx)?.map(|input| Box::new(Applied { stage: Arc::clone(self), input }) as _))
    }
}

impl<E: EvictionRule> EvictionInput for Applied<E, E::Input> {
    fn judge(&self, victim: &Pod, objects: Objects<'_>) -> Consent {
        self.stage.judge(&self.input, victim, objects)
    }

    fn priority_ceiling(&self) -> Option<i32> {
        self.stage.priority_ceiling(&self.input)
    }
}

/// A [`CountScore`] of any type.
pub trait AnyCountScore: Send + Sync {
    /// See [`CountScore::prepare`].
    fn rule(&self, cx: &Context<'_>) -> Prepared<(Box<dyn CountScoreRule>, Vec<Count>)>;
}

/// A [`CountScore`] with one input.
pub trait CountScoreRule: Rule {
    /// See [`CountScore::score`].
    fn score(&self, groups: &Groups<'_>, scores: &mut [i64]);
}

impl<S: CountScore> AnyCountScore for Arc<S> {
    fn rule(&self, cx: &Context<'_>) -> Prepared<(Box<dyn CountScoreRule>, Vec<Count>)> {
        let prepared = self.prepare(cx)?.filter(|(_, counts)| !counts.is_empty());
        Ok(prepared.map(|(input, counts)| (Box::new(Applied { stage: Arc::clone(self), input }) as _, counts)))
    }
}

impl<S: CountScore> CountScoreRule for Applied<S, S::Input> {
    fn score(&self, groups: &Groups<'_>, scores: &mut [i64]) {
        self.stage.score(&self.input, groups, scores);
    }
}
