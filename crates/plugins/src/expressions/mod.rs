//! Expressions: filters and scores written in CEL, in the configuration.
//!
//! An expression's field paths say what it reads. Those of the pod are its input, and those of the node pick its
//! facets, so it is cached and wakes pods like a plugin written in Rust.

mod facts;
mod rule;

use std::marker::PhantomData;

use facts::{Facts, Field, NodeParts};
use rule::Rule;
use serde::Deserialize;
use stowage_framework::facet::{Allocatable, Annotations, Labels, Name};
use stowage_framework::{Context, Facets, Filter, MAX_SCORE, Plugin, Prepared, Score, Verdict, View};
use stowage_model::Shared;

const MAX_RULES: usize = 64;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Args {
    filters: Vec<FilterArgs>,
    scores: Vec<ScoreArgs>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FilterArgs {
    expression: String,
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ScoreArgs {
    expression: String,
    weight: Option<std::num::NonZeroU32>,
}

/// Facets from which the parts of a node can be had.
trait Sight: Facets {
    fn parts(view: View<'_, Self>) -> NodeParts<'_>;
}

/// A stage that can be added with any facets.
trait Stage: Sized {
    fn reads(&self, field: Field) -> bool;
    fn add<R: Sight>(self, plugin: Plugin) -> Plugin;
}

/// Facets are types, so each choice of them is spelt out. A node's name never changes, and so is always among them.
macro_rules! sights {
    ($($reads:pat => ($($facet:ident $part:ident),*)),* $(,)?) => {
        $(#[allow(unused_parens, reason = "one choice is not a tuple")]
        impl Sight for (Name $(, $facet)*) {
            fn parts((name $(, $part)*): View<'_, Self>) -> NodeParts<'_> {
                #[allow(clippy::needless_update, reason = "one choice has every part")]
                NodeParts { $($part: Some($part),)* ..NodeParts::named(name) }
            }
        })*

        #[allow(unused_parens, reason = "one choice is not a tuple")]
        fn add(plugin: Plugin, stage: impl Stage) -> Plugin {
            match [Field::NodeLabels, Field::NodeAnnotations, Field::NodeAllocatable].map(|field| stage.reads(field)) {
                $($reads => stage.add::<(Name $(, $facet)*)>(plugin),)*
            }
        }
    };
}

sights! {
    [false, false, false] => (),
    [false, false, true] => (Allocatable room),
    [false, true, false] => (Annotations annotations),
    [false, true, true] => (Annotations annotations, Allocatable room),
    [true, false, false] => (Labels labels),
    [true, false, true] => (Labels labels, Allocatable room),
    [true, true, false] => (Labels labels, Annotations annotations),
    [true, true, true] => (Labels labels, Annotations annotations, Allocatable room),
}

pub fn plugin(Args { filters, scores }: Args) -> Result<Plugin, String> {
    if filters.len().max(scores.len()) > MAX_RULES {
        return Err(format!("there are more than {MAX_RULES} filters or scores"));
    }
    let in_place = |list, at| move |error| format!("{list}[{at}].expression: {error}");
    let (mut requirements, mut wishes) = (Vec::new(), Wishes(Vec::new()));
    for (at, FilterArgs { expression, reason }) in filters.into_iter().enumerate() {
        let rule = Rule::filter(&expression).map_err(in_place("filters", at))?;
        let reason = reason.filter(|reason| !reason.is_empty());
        let reason = reason.unwrap_or_else(|| format!("node(s) didn't satisfy filters[{at}] of Expressions"));
        requirements.push(Requirement { rule, reason });
    }
    for (at, ScoreArgs { expression, weight }) in scores.into_iter().enumerate() {
        let rule = Rule::score(&expression).map_err(in_place("scores", at))?;
        wishes.0.push((rule, weight.map_or(1, |weight| weight.get().into())));
    }

    let is_read = |field| wishes.reads(field) || requirements.iter().any(|it| it.reads(field));
    let reads_annotations = is_read(Field::PodAnnotations) || is_read(Field::NodeAnnotations);
    let plugin = if reads_annotations { Plugin::new() } else { Plugin::new().ignores_annotations() };
    Ok(add(requirements.into_iter().fold(plugin, add), wishes))
}

struct Seeing<S, R>(S, PhantomData<fn() -> R>);

/// One filter. Each is a stage of its own, so that pods which agree on what it reads share its results.
struct Requirement {
    rule: Rule<bool>,
    reason: String,
}

impl Stage for Requirement {
    fn reads(&self, field: Field) -> bool {
        self.rule.reads(field)
    }

    fn add<R: Sight>(self, plugin: Plugin) -> Plugin {
        plugin.filter(Seeing::<_, R>(self, PhantomData))
    }
}

impl<R: Sight> Filter for Seeing<Requirement, R> {
    type Input = Shared<Facts>;
    type Reads = R;

    fn prepare(&self, cx: &Context<'_>) -> Prepared<Self::Input> {
        Ok(Some(self.0.rule.facts_of(cx)))
    }

    fn check(&self, pod: &Self::Input, node: View<'_, R>, verdict: &mut Verdict) {
        match self.0.rule.evaluate(pod, &R::parts(node)) {
            Ok(true) => {}
            Ok(false) => _ = verdict.rule_out(&self.0.reason),
            Err(error) => verdict.rule_out(&self.0.reason).detail(format_args!("the expression failed: {error}")),
        }
    }
}

/// Every score, with its weight.
struct Wishes(Vec<(Rule<i64>, i64)>);

impl Stage for Wishes {
    fn reads(&self, field: Field) -> bool {
        self.0.iter().any(|(rule, _)| rule.reads(field))
    }

    fn add<R: Sight>(self, plugin: Plugin) -> Plugin {
        plugin.score(Seeing::<_, R>(self, PhantomData))
    }
}

impl<R: Sight> Score for Seeing<Wishes, R> {
    type Input = Vec<Shared<Facts>>;
    type Reads = R;

    fn prepare(&self, cx: &Context<'_>) -> Prepared<Self::Input> {
        let Wishes(rules) = &self.0;
        Ok((!rules.is_empty()).then(|| rules.iter().map(|(rule, _)| rule.facts_of(cx)).collect()))
    }

    fn score(&self, pod: &Self::Input, node: View<'_, R>) -> i32 {
        let (node, mut sum, mut weights) = (R::parts(node), 0, 0);
        for ((rule, weight), pod) in self.0.0.iter().zip(pod) {
            sum += weight * rule.evaluate(pod, &node).unwrap_or(0).clamp(0, MAX_SCORE.into());
            weights += weight;
        }
        (sum / weights) as i32
    }

    fn remark(&self, pod: &Self::Input, node: View<'_, R>) -> Option<String> {
        let node = R::parts(node);
        let results = self.0.0.iter().zip(pod).map(|((rule, _), pod)| rule.evaluate(pod, &node)).enumerate();
        let errors: Vec<_> =
            results.filter_map(|(at, it)| Some(format!("scores[{at}] failed, and counts 0: {}", it.err()?))).collect();
        (!errors.is_empty()).then(|| errors.join("; "))
    }
}
