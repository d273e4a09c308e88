//! One expression, and the results that it has given.

use std::sync::Arc;

use ahash::HashMap;
use parking_lot::Mutex;
use stowage_framework::Context;
use stowage_model::Shared;

use super::facts::{self, Fact, Facts, Field, NodeParts, Reads};
use crate::cel::{CompileError, Program, Value};

/// A rule forgets its results when they may take more than this.
const MEMO_BYTES: usize = 4 << 20;

type Outcome<T> = Result<T, Arc<str>>;
type Run<T> = fn(&Program, &[(&str, &Value)]) -> Result<T, String>;

/// An expression that gives a `T`.
pub struct Rule<T> {
    program: Program,
    run: Run<T>,
    reads: Reads,
    /// A run takes longer than all the rest of a decision, and most nodes look alike to a rule.
    memo: Mutex<Memo<T>>,
}

#[derive(Default)]
struct Memo<T> {
    by_facts: HashMap<(Shared<Facts>, Facts), Outcome<T>>,
    bytes: usize,
}

impl Rule<bool> {
    pub fn filter(source: &str) -> Result<Self, CompileError> {
        Self::new(source, Program::holds)
    }
}

impl Rule<i64> {
    pub fn score(source: &str) -> Result<Self, CompileError> {
        Self::new(source, Program::integer)
    }
}

impl<T: Clone + Default> Rule<T> {
    fn new(source: &str, run: Run<T>) -> Result<Self, CompileError> {
        let program = Program::compile(source, &["pod", "node"])?;
        Ok(Self { reads: Reads::new(program.paths())?, program, run, memo: Mutex::default() })
    }

    pub fn reads(&self, field: Field) -> bool {
        self.reads.contains(field)
    }

    pub fn facts_of(&self, cx: &Context<'_>) -> Shared<Facts> {
        self.reads.of_pod(cx).into()
    }

    /// The result depends on the facts alone, so a remembered one cannot be stale.
    pub fn evaluate(&self, pod: &Shared<Facts>, node: &NodeParts<'_>) -> Outcome<T> {
        let key = (pod.clone(), self.reads.of_node(node));
        let mut memo = self.memo.lock();
        if let Some(known) = memo.by_facts.get(&key) {
            return known.clone();
        }
        let (pod, node) = (facts::object("pod", pod), facts::object("node", &key.1));
        let outcome: Outcome<T> = (self.run)(&self.program, &[("pod", &pod), ("node", &node)]).map_err(Arc::from);

        let error_bytes = outcome.as_ref().err().map_or(0, |error| error.len());
        let bytes = size_of_val(&key) + error_bytes + key.0.iter().chain(&key.1).map(Fact::bytes).sum::<usize>();
        if memo.bytes + bytes > MEMO_BYTES {
            *memo = Memo::default();
        }
        memo.bytes += bytes;
        memo.by_facts.insert(key, outcome.clone());
        outcome
    }
}

#[cfg(test)]
mod tests {
    use stowage_model::{Labels, Name};

    use super::*;

    #[test]
    fn results_are_right_while_the_memo_fills_and_empties() {
        let rule = Rule::score("size(node.metadata.annotations['pad'])").unwrap();
        let (name, pod) = (Name::default(), Shared::default());
        for length in (0..40).chain(0..40).map(|step| 200_000 + step / 2) {
            let annotations: Labels = [("pad", "x".repeat(length))].into_iter().collect();
            let node = NodeParts { annotations: Some(&annotations), ..NodeParts::named(&name) };
            assert_eq!(rule.evaluate(&pod, &node), Ok(length as i64));
            assert!(rule.memo.lock().bytes <= MEMO_BYTES);
        }
    }

    #[test]
    fn only_the_fields_on_a_path_are_read() {
        let fields = [Field::PodName, Field::PodLabels, Field::NodeLabels, Field::NodeAnnotations];
        let read = |source| fields.map(|field| Rule::filter(source).unwrap().reads(field));
        assert_eq!(read("node.metadata.labels.a == pod.metadata.namespace"), [false, false, true, false]);
        assert_eq!(read("node.metadata.annotations[pod.metadata.name] == ''"), [true, false, false, true]);
        assert_eq!(read("size(pod.metadata) > 0"), [true, true, false, false]);
    }

    #[test]
    fn an_unknown_field_is_refused_with_its_place() {
        let cases = [
            ("true &&\n  node.metadata.lables['a'] == ''", "line 2, column 3: unknown field `lables`"),
            ("pod.status.phase == ''", "line 1, column 1: unknown field `status`"),
            ("pod.metadata.name.first == ''", "line 1, column 1: unknown field `first`"),
            ("has(node.metadata.labels.a.b)", "line 1, column 5: unknown field `b`"),
        ];
        for (source, start) in cases {
            let error = Rule::filter(source).err().unwrap().to_string();
            assert!(error.starts_with(start), "{error}");
        }
    }
}
