//! Label selectors as kubectl's `-l` takes them.

use std::str::FromStr;

use stowage_model::{Name, Node, Operator, Requirement, Selector};

/// Picks nodes by their labels, as in `zone=a`, `zone in (a,b),!spot`, or one by its name.
#[derive(Clone, Debug)]
pub struct NodeChoice {
    pub(crate) text: String,
    selector: Selector,
}

impl NodeChoice {
    pub(crate) fn picks(&self, node: &Node) -> bool {
        node.name == self.text || self.selector.matches(&node.labels)
    }
}

impl FromStr for NodeChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self { text: text.into(), selector: parse(text)? })
    }
}

pub(crate) fn parse(text: &str) -> Result<Selector, String> {
    let mut in_set = false;
    let parts = text.split(|character| {
        in_set = (in_set || character == '(') && character != ')';
        character == ',' && !in_set
    });
    let read = |part: &str| {
        requirement(part.trim()).ok_or_else(|| {
            format!("{part:?} is not one of KEY=VALUE, KEY!=VALUE, KEY in (A,B), KEY notin (A,B), KEY and !KEY")
        })
    };
    parts.map(read).collect()
}

fn is_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_./".contains(character)
}

fn word(text: &str) -> Option<Name> {
    text.trim().chars().all(is_word).then(|| text.trim().into())
}

fn requirement(text: &str) -> Option<Requirement> {
    let negated = text.strip_prefix('!').map(str::trim_start);
    let text = negated.unwrap_or(text);
    let (key, rest) = text.split_at(text.find(|character| !is_word(character)).unwrap_or(text.len()));
    let after = |operator| rest.trim_start().strip_prefix(operator);
    let set =
        |list: &str| list.trim().strip_prefix('(')?.strip_suffix(')')?.split(',').map(word).collect::<Option<_>>();
    let operator = if negated.is_some() {
        rest.is_empty().then_some(Operator::DoesNotExist)?
    } else if rest.is_empty() {
        Operator::Exists
    } else if let Some(value) = after("==").or(after("=")) {
        Operator::In([word(value)?].into())
    } else if let Some(value) = after("!=") {
        Operator::NotIn([word(value)?].into())
    } else if let Some(list) = after("in") {
        Operator::In(set(list)?)
    } else {
        Operator::NotIn(set(after("notin")?)?)
    };
    (!key.is_empty()).then(|| Requirement { key: key.into(), operator })
}

#[cfg(test)]
mod tests {
    use stowage_model::Labels;

    use super::*;

    #[test]
    fn every_form_picks_as_kubectl_does() {
        let labels: Labels = [("example.com/zone", "a"), ("spot", "")].into_iter().collect();
        let node = Node { name: "alder".into(), labels: labels.into(), ..Node::default() };
        let picks = |text: &str| text.parse::<NodeChoice>().unwrap().picks(&node);
        let picking = [
            "example.com/zone=a",
            "example.com/zone == a,spot",
            "example.com/zone in (b, a),!gpu",
            "x!=y",
            "spot=",
            "alder",
        ];
        assert_eq!(picking.map(picks), [true; 6]);
        assert_eq!(["example.com/zone notin (a,b)", "!spot", "spot,gpu", "birch"].map(picks), [false; 4]);
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "a=b,", "=a", "a in b", "a in (b", "!a=b", "a=b=c", "a: b"] {
            assert!(text.parse::<NodeChoice>().is_err(), "{text}");
        }
    }
}
