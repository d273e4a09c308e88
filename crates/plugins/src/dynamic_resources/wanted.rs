//! A claim's requests, with their classes looked up and their selectors compiled.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use ahash::HashMap;
use parking_lot::Mutex;
use stowage_framework::{Objects, Refusal};
use stowage_model::devices::{Choice, ClaimSpec, ClassSpec, Constraint, Description, DeviceClass, QualifiedName};
use stowage_model::{Interner, Name, Quantity, Shared};

use super::selector::Selector;
use crate::cel::CompileError;

/// The catalog is emptied when it has this many claims or selectors. Inputs keep theirs alive.
const MAX_ENTRIES: usize = 256;

/// All that decides which devices suit a [`Wish`].
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Criteria {
    selectors: Box<[Name]>,
    capacities: Box<[(QualifiedName, Quantity)]>,
}

/// A [`Choice`], ready to be tried.
pub(super) struct Wish {
    pub choice: Choice,
    /// Its place in `firstAvailable`.
    pub rank: Option<usize>,
    pub class: Shared<ClassSpec>,
    /// Those that cover it, each with its place in the claim.
    pub constraints: Box<[(usize, Constraint)]>,
    pub criteria: Shared<Criteria>,
    /// The class's, then its own.
    selectors: Box<[Arc<Selector>]>,
}

impl Wish {
    pub(super) fn selects(&self, device: &Shared<Description>) -> Result<bool, String> {
        for (at, selector) in self.selectors.iter().enumerate() {
            if !selector.matches(device).map_err(|error| blame(&self.choice, &self.class, at, error))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether it selects `device`, and the device can grant the capacities that it asks for.
    pub(super) fn suits(&self, device: &Shared<Description>) -> Result<bool, String> {
        let grant = |(name, amount): &(_, Quantity)| device.capacity(name).and_then(|it| it.share(Some(*amount)));
        Ok(self.selects(device)? && self.choice.capacities.iter().all(|it| grant(it).is_some()))
    }

    /// Whether it might select some device of the same driver as `device`.
    pub(super) fn may_select_kin_of(&self, device: &Shared<Description>) -> bool {
        let leading = self.selectors.iter().take_while(|selector| selector.reads_only_the_driver());
        leading.map(|selector| selector.matches(device)).find(|answer| *answer != Ok(true)) != Some(Ok(false))
    }

    pub(super) fn is_under(&self, constraint: usize) -> bool {
        self.constraints.iter().any(|(place, _)| *place == constraint)
    }
}

fn blame(choice: &Choice, class: &ClassSpec, at: usize, error: impl fmt::Display) -> String {
    match at.checked_sub(class.selectors.len()) {
        None => format!("class {}: selector #{at}: {error}", choice.class),
        Some(at) => format!("request {}: selector #{at}: {error}", choice.name),
    }
}

/// What one claim asks for. Two are equal if their requests and classes are, whatever the claims are called.
pub(crate) struct Wanted {
    pub spec: Shared<ClaimSpec>,
    /// The wishes of each request.
    pub(super) requests: Box<[Box<[Wish]>]>,
}

impl Wanted {
    pub(super) fn wishes(&self) -> impl Iterator<Item = &Wish> {
        self.requests.iter().flatten()
    }
}

impl PartialEq for Wanted {
    fn eq(&self, other: &Self) -> bool {
        self.spec == other.spec && self.wishes().zip(other.wishes()).all(|(ours, theirs)| ours.class == theirs.class)
    }
}

impl Eq for Wanted {}

impl Hash for Wanted {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.spec.hash(state);
    }
}

impl fmt::Debug for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.spec.fmt(f)
    }
}

/// Keeps what was resolved and compiled, for the next replica. It alters no answer.
#[derive(Default)]
pub(crate) struct Catalog(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    claims: HashMap<Shared<ClaimSpec>, Arc<Wanted>>,
    selectors: HashMap<Name, Result<Arc<Selector>, CompileError>>,
    criteria: Interner,
}

impl Catalog {
    pub(crate) fn resolve(&self, spec: &Shared<ClaimSpec>, objects: Objects<'_>) -> Result<Arc<Wanted>, Refusal> {
        let mut entries = self.0.lock();
        let is_current = |wish: &Wish| class_of(&wish.choice, objects).is_ok_and(|class| *class == wish.class);
        if let Some(known) = entries.claims.get(spec).filter(|known| known.wishes().all(is_current)) {
            return Ok(Arc::clone(known));
        }
        if entries.claims.len().max(entries.selectors.len()) >= MAX_ENTRIES {
            *entries = Entries::default();
        }
        let mut requests = Vec::new();
        for request in &spec.requests {
            let choices = request.choices.iter().enumerate();
            let wishes = choices.map(|(at, choice)| entries.wish(spec, choice, request.ranked.then_some(at), objects));
            requests.push(wishes.collect::<Result<_, _>>()?);
        }
        let wanted = Arc::new(Wanted { spec: spec.clone(), requests: requests.into() });
        entries.claims.insert(spec.clone(), Arc::clone(&wanted));
        Ok(wanted)
    }
}

impl Entries {
    fn wish(
        &mut self,
        spec: &ClaimSpec,
        choice: &Choice,
        rank: Option<usize>,
        objects: Objects<'_>,
    ) -> Result<Wish, Refusal> {
        let class = class_of(choice, objects)?;
        let compile = |(at, source): (usize, &Name)| {
            let known = self.selectors.entry(source.clone()).or_insert_with(|| Selector::compile(source).map(Arc::new));
            let refuse = |error| Refusal::Error(blame(choice, class, at, format_args!("CEL compile error: {error}")));
            known.clone().map_err(refuse)
        };
        let sources = class.selectors.iter().chain(&choice.selectors);
        let criteria =
            Criteria { selectors: sources.clone().cloned().collect(), capacities: choice.capacities.clone() };
        let covers =
            |constraint: &Constraint| Choice::is_among(&choice.name, constraint.requests.iter().map(|it| &**it));
        Ok(Wish {
            choice: choice.clone(),
            rank,
            class: class.clone(),
            constraints: spec.constraints.iter().cloned().enumerate().filter(|(_, it)| covers(it)).collect(),
            criteria: self.criteria.share(criteria),
            selectors: sources.enumerate().map(compile).collect::<Result<_, _>>()?,
        })
    }
}

fn class_of<'a>(choice: &Choice, objects: Objects<'a>) -> Result<&'a Shared<ClassSpec>, Refusal> {
    let Some(class) = objects.get::<DeviceClass>("", &choice.class) else {
        objects.need::<DeviceClass>()?;
        let message = format!("request {}: device class {} does not exist", choice.name, choice.class);
        return Err(Refusal::Unschedulable(message));
    };
    Ok(&class.spec)
}
