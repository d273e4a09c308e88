//! A device selector, which remembers its answers.
//!
//! An answer is kept under the values that the expression can read, so thousands of devices that differ only in a
//! serial number cost one evaluation.

use std::collections::{BTreeMap, VecDeque};
use std::sync::OnceLock;

use ahash::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;
use stowage_model::devices::{Attribute, Description, QualifiedName};
use stowage_model::{Name, Quantity, Shared};

use crate::cel::{self, CompileError, Path, Program, Value};

/// All are forgotten when there are this many.
const MAX_ANSWERS: usize = 2048;
const MAX_RECENT: usize = 8;
const MAX_DRIVERS: usize = 8;

/// A part of a device that an expression can read.
#[derive(Debug, PartialEq)]
enum Part {
    Driver,
    Shareable,
    Attribute(QualifiedName),
    Capacity(QualifiedName),
    Everything,
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Seen {
    Attribute(Option<Attribute>),
    Capacity(Option<Quantity>),
    Everything(Shared<Description>),
}

type Answer = Result<bool, Name>;

#[derive(Debug)]
pub(super) struct Selector {
    program: Program,
    parts: Vec<Part>,
    /// If it reads only the driver, as most classes do, its answers for the first few drivers. They need no lock.
    by_driver: Option<[OnceLock<(Name, Answer)>; MAX_DRIVERS]>,
    memory: Mutex<Memory>,
}

#[derive(Debug, Default)]
struct Memory {
    /// The last few devices. Like ones share their description, and are known by it without a look at any attribute.
    recent: VecDeque<(Shared<Description>, Answer)>,
    answers: HashMap<SmallVec<[Seen; 2]>, Answer>,
}

impl Part {
    fn of(path: &Path) -> Result<Self, CompileError> {
        let name = |domain: &str, name: &str| QualifiedName { domain: Some(domain.into()), name: name.into() };
        Ok(match Vec::from_iter(path.steps.iter().map(String::as_str))[..] {
            ["driver", ..] => Self::Driver,
            ["allowMultipleAllocations", ..] => Self::Shareable,
            ["attributes", domain, attribute, ..] => Self::Attribute(name(domain, attribute)),
            ["capacity", domain, capacity, ..] => Self::Capacity(name(domain, capacity)),
            [] | ["attributes" | "capacity", ..] => Self::Everything,
            [field, ..] => return Err(path.error(format!("a device has no field `{field}`"))),
        })
    }

    fn see(&self, device: &Shared<Description>) -> Seen {
        match self {
            Self::Driver => Seen::Attribute(Some(Attribute::Text(device.driver.clone()))),
            Self::Shareable => Seen::Attribute(Some(Attribute::Bool(device.shareable))),
            Self::Attribute(name) => Seen::Attribute(device.attribute(name).cloned()),
            Self::Capacity(name) => Seen::Capacity(device.capacity(name).map(|capacity| capacity.value)),
            Self::Everything => Seen::Everything(device.clone()),
        }
    }
}

impl Selector {
    pub(super) fn compile(source: &str) -> Result<Self, CompileError> {
        let program = Program::compile(source, &["device"])?;
        let mut parts = Vec::new();
        for path in program.paths() {
            let part = Part::of(path)?;
            if !parts.contains(&part) {
                parts.push(part);
            }
        }
        let by_driver = parts.iter().all(|part| *part == Part::Driver).then(Default::default);
        Ok(Self { program, parts, by_driver, memory: Mutex::default() })
    }

    /// Whether all devices of one driver get one answer.
    pub(super) fn reads_only_the_driver(&self) -> bool {
        self.by_driver.is_some()
    }

    pub(super) fn matches(&self, device: &Shared<Description>) -> Answer {
        for known in self.by_driver.iter().flatten() {
            let (driver, answer) = known.get_or_init(|| (device.driver.clone(), self.evaluate(device)));
            if *driver == device.driver {
                return answer.clone();
            }
        }
        let Memory { recent, answers } = &mut *self.memory.lock();
        if let Some((_, answer)) = recent.iter().find(|(known, _)| known == device) {
            return answer.clone();
        }
        if answers.len() >= MAX_ANSWERS {
            answers.clear();
        }
        let seen = self.parts.iter().map(|part| part.see(device)).collect();
        let answer = answers.entry(seen).or_insert_with(|| self.evaluate(device));
        recent.truncate(MAX_RECENT - 1);
        recent.push_front((device.clone(), answer.clone()));
        answer.clone()
    }

    fn evaluate(&self, device: &Description) -> Answer {
        let mut attributes = Vec::new();
        for (name, attribute) in &device.attributes {
            let is_read = |part: &Part| match part {
                Part::Attribute(read) => read.means(name, &device.driver),
                part => *part == Part::Everything,
            };
            if self.parts.iter().any(is_read) {
                attributes.push((name, value(name, attribute)?));
            }
        }
        let capacities = device.capacities.iter().map(|capacity| (&capacity.name, cel::quantity(capacity.value)));
        let fields = cel::map([
            ("driver", cel::text(&device.driver)),
            ("allowMultipleAllocations", cel::boolean(device.shareable)),
            ("attributes", by_domain(attributes, &device.driver)),
            ("capacity", by_domain(capacities, &device.driver)),
        ]);
        self.program.holds(&[("device", &fields)]).map_err(|error| format!("CEL runtime error: {error}").into())
    }
}

fn value(name: &QualifiedName, attribute: &Attribute) -> Result<Value, String> {
    match attribute {
        Attribute::Int(number) => Ok(cel::int(*number)),
        Attribute::Bool(holds) => Ok(cel::boolean(*holds)),
        Attribute::Text(text) => Ok(cel::text(text)),
        Attribute::Version(text) => {
            cel::version(text).ok_or_else(|| format!("attribute {}: {text:?} is not a semantic version", name.name))
        }
        Attribute::Unsupported(field) => Err(unsupported_attribute(name, field)),
    }
}

pub(super) fn unsupported_attribute(name: &QualifiedName, field: &str) -> String {
    format!("attribute {} uses {field}, which is not supported", name.name)
}

fn by_domain<'a>(entries: impl IntoIterator<Item = (&'a QualifiedName, Value)>, driver: &'a Name) -> Value {
    let mut domains: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (name, value) in entries {
        domains.entry(name.domain_or(driver)).or_default().push((&name.name, value));
    }
    cel::map_of_maps(domains.into_iter().map(|(domain, entries)| (domain, cel::map(entries))))
}
