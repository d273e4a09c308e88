//! The fields that expressions can read, and their values for one pod or node.

use std::collections::BTreeSet;

use smallvec::SmallVec;
use stowage_framework::Context;
use stowage_framework::facet::Room;
use stowage_model::{Labels, Name, Quantity, Resource};

use crate::cel::{self, CompileError, Path, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Field {
    PodName,
    PodNamespace,
    PodLabels,
    PodAnnotations,
    PodPriority,
    NodeName,
    NodeLabels,
    NodeAnnotations,
    NodeAllocatable,
}

const FIELDS: [(Field, [&str; 3]); 9] = [
    (Field::PodName, ["pod", "metadata", "name"]),
    (Field::PodNamespace, ["pod", "metadata", "namespace"]),
    (Field::PodLabels, ["pod", "metadata", "labels"]),
    (Field::PodAnnotations, ["pod", "metadata", "annotations"]),
    (Field::PodPriority, ["pod", "spec", "priority"]),
    (Field::NodeName, ["node", "metadata", "name"]),
    (Field::NodeLabels, ["node", "metadata", "labels"]),
    (Field::NodeAnnotations, ["node", "metadata", "annotations"]),
    (Field::NodeAllocatable, ["node", "status", "allocatable"]),
];

impl Field {
    fn is_map(self) -> bool {
        !matches!(self, Self::PodName | Self::PodNamespace | Self::PodPriority | Self::NodeName)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Scalar {
    Text(Name),
    Int(i32),
    Quantity(Quantity),
}

/// A field's value, or one entry of a map. An absent entry has no fact.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fact {
    field: Field,
    key: Name,
    value: Scalar,
}

impl Fact {
    /// The most memory that keeping it can take.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.key.len() + if let Scalar::Text(text) = &self.value { text.len() } else { 0 }
    }

    fn value(&self) -> Value {
        match &self.value {
            Scalar::Text(text) => cel::text(text),
            Scalar::Int(number) => cel::int((*number).into()),
            Scalar::Quantity(quantity) => cel::quantity(*quantity),
        }
    }
}

/// All that an expression can tell of one pod, or of one node.
pub type Facts = SmallVec<[Fact; 1]>;

/// The parts of a node that a rule's facets give it.
pub struct NodeParts<'a> {
    pub name: &'a Name,
    pub labels: Option<&'a Labels>,
    pub annotations: Option<&'a Labels>,
    pub room: Option<Room<'a>>,
}

impl<'a> NodeParts<'a> {
    pub fn named(name: &'a Name) -> Self {
        Self { name, labels: None, annotations: None, room: None }
    }
}

/// A field that an expression reads.
struct Read {
    field: Field,
    /// The keys that it reads of a map; none means all.
    keys: Option<BTreeSet<Name>>,
}

impl Read {
    fn one(&self, value: Scalar, facts: &mut Facts) {
        facts.push(Fact { field: self.field, key: Name::default(), value });
    }

    fn entries(&self, map: Option<&Labels>, facts: &mut Facts) {
        let Some(map) = map else { return };
        let fact = |(key, value): (&Name, &Name)| Fact {
            field: self.field,
            key: key.clone(),
            value: Scalar::Text(value.clone()),
        };
        match &self.keys {
            Some(keys) => facts.extend(keys.iter().filter_map(|key| Some((key, map.get(key)?))).map(fact)),
            None => facts.extend(map.iter().map(fact)),
        }
    }

    fn amounts(&self, room: Option<Room<'_>>, facts: &mut Facts) {
        let Some(room) = room else { return };
        for (resource, amount) in room.resources.iter().chain([(Resource::named("pods"), room.pods)]) {
            if self.keys.as_ref().is_none_or(|keys| keys.contains(resource.as_str())) {
                let value = Scalar::Quantity(Quantity::of(&resource, amount));
                facts.push(Fact { field: self.field, key: resource.as_str().into(), value });
            }
        }
    }
}

/// The fields that an expression reads.
pub struct Reads(Vec<Read>);

impl Reads {
    /// Refuses a path that leads to no field.
    pub fn new(paths: &[Path]) -> Result<Self, CompileError> {
        paths.iter().try_for_each(check)?;
        let read = |(field, place): (Field, [&str; 3])| {
            let mut uses = paths.iter().filter(|path| agreement(path, place) >= 3.min(1 + path.steps.len())).peekable();
            uses.peek()?;
            Some(Read { field, keys: uses.map(|path| path.steps.get(2).map(Name::new)).collect() })
        };
        Ok(Self(FIELDS.into_iter().filter_map(read).collect()))
    }

    pub fn contains(&self, field: Field) -> bool {
        self.0.iter().any(|read| read.field == field)
    }

    pub fn of_pod(&self, cx: &Context<'_>) -> Facts {
        let (pod, mut facts) = (cx.pod(), Facts::new());
        for read in &self.0 {
            match read.field {
                Field::PodName => read.one(Scalar::Text(cx.name().clone()), &mut facts),
                Field::PodNamespace => read.one(Scalar::Text(pod.namespace.clone()), &mut facts),
                Field::PodLabels => read.entries(Some(&pod.labels), &mut facts),
                Field::PodAnnotations => read.entries(Some(&pod.annotations), &mut facts),
                Field::PodPriority => read.one(Scalar::Int(pod.spec.priority), &mut facts),
                _ => {}
            }
        }
        facts
    }

    pub fn of_node(&self, node: &NodeParts<'_>) -> Facts {
        let mut facts = Facts::new();
        for read in &self.0 {
            match read.field {
                Field::NodeName => read.one(Scalar::Text(node.name.clone()), &mut facts),
                Field::NodeLabels => read.entries(node.labels, &mut facts),
                Field::NodeAnnotations => read.entries(node.annotations, &mut facts),
                Field::NodeAllocatable => read.amounts(node.room, &mut facts),
                _ => {}
            }
        }
        facts
    }
}

/// How many of the first words of `path` lead to the field at `place`.
fn agreement(path: &Path, place: [&str; 3]) -> usize {
    std::iter::once(&path.variable).chain(&path.steps).zip(place).take_while(|(word, known)| word == known).count()
}

fn check(path: &Path) -> Result<(), CompileError> {
    let reached = |(field, place): (Field, [&str; 3])| match agreement(path, place) {
        3 if field.is_map() => 4,
        words => words,
    };
    let known = FIELDS.into_iter().map(reached).max().unwrap_or(0).max(1);
    let Some(unknown) = path.steps.get(known - 1) else { return Ok(()) };
    let fields = FIELDS.iter().filter(|(_, place)| place[0] == path.variable).map(|(_, place)| place.join("."));
    let fields = fields.collect::<Vec<_>>().join(", ");
    Err(path.error(format!("unknown field `{unknown}`: an expression can read {fields}")))
}

/// The object called `variable`, with the fields that are known from `facts`.
pub fn object(variable: &str, facts: &[Fact]) -> Value {
    let value = |field: Field| {
        let mut own = facts.iter().filter(|fact| fact.field == field);
        if field.is_map() {
            Some(cel::map(own.map(|fact| (&fact.key, fact.value()))))
        } else {
            own.next().map(Fact::value)
        }
    };
    let sections = FIELDS.chunk_by(|a, b| a.1[..2] == b.1[..2]).filter(|section| section[0].1[0] == variable);
    cel::map(sections.map(|section| {
        (section[0].1[1], cel::map(section.iter().filter_map(|(field, place)| Some((place[2], value(*field)?)))))
    }))
}
