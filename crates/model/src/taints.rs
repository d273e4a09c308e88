//! Taints, of nodes and of devices, and their tolerations.

use crate::Name;

/// What a taint does to a pod that does not tolerate it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    /// Keeps it away.
    NoSchedule,
    /// Lowers the node's score.
    PreferNoSchedule,
    /// Keeps it away, and evicts it.
    NoExecute,
    /// Nothing: `None`, or an effect that Kubernetes does not define.
    Other,
}

/// A mark that repels pods.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Taint {
    /// Its key.
    pub key: Name,
    /// Its value, which may be empty.
    pub value: Name,
    /// Its effect.
    pub effect: Effect,
}

impl Taint {
    /// Whether any of `tolerations` covers it.
    pub fn is_tolerated(&self, tolerations: &[Toleration]) -> bool {
        tolerations.iter().any(|toleration| toleration.tolerates(self))
    }
}

/// Whether one of `taints` keeps a pod with these tolerations away.
pub fn repels(taints: &[Taint], tolerations: &[Toleration]) -> bool {
    let hard = |taint: &&Taint| matches!(taint.effect, Effect::NoSchedule | Effect::NoExecute);
    taints.iter().filter(hard).any(|taint| !taint.is_tolerated(tolerations))
}

/// How a toleration compares a taint's value with its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum TolerationOperator {
    /// The two are equal.
    #[default]
    Equal,
    /// Any value will do.
    Exists,
    /// The taint's is the greater integer.
    Gt,
    /// The taint's is the lesser integer.
    Lt,
    /// One that Kubernetes does not define, which tolerates nothing.
    Other,
}

/// Leave to ignore some taints.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Toleration {
    /// The taints' key; empty means any.
    pub key: Name,
    /// How values are compared.
    pub operator: TolerationOperator,
    /// The value to compare with.
    pub value: Name,
    /// The taints' effect; none means any.
    pub effect: Option<Effect>,
}

impl Toleration {
    /// Whether it covers `taint`.
    pub fn tolerates(&self, taint: &Taint) -> bool {
        let numbers = || plain_integer(&taint.value).zip(plain_integer(&self.value));
        self.effect.is_none_or(|effect| effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && match self.operator {
                TolerationOperator::Equal => self.value == taint.value,
                TolerationOperator::Exists => true,
                TolerationOperator::Gt => numbers().is_some_and(|(theirs, ours)| theirs > ours),
                TolerationOperator::Lt => numbers().is_some_and(|(theirs, ours)| theirs < ours),
                TolerationOperator::Other => false,
            }
    }
}

/// Unlike node selectors, tolerations take an integer only in its shortest spelling: not `07` or `+7`.
fn plain_integer(text: &str) -> Option<i64> {
    text.parse().ok().filter(|number: &i64| number.to_string() == text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn taint(value: &str, effect: Effect) -> Taint {
        Taint { key: "tier".into(), value: value.into(), effect }
    }

    #[test]
    fn numeric_tolerations_need_plain_integers() {
        let above = Toleration { operator: TolerationOperator::Gt, value: "5".into(), ..Toleration::default() };
        let tolerated = ["7", "5", "07", "+7", "high"].map(|value| above.tolerates(&taint(value, Effect::NoSchedule)));
        assert_eq!(tolerated, [true, false, false, false, false]);
    }

    #[test]
    fn only_hard_effects_repel() {
        let effects = [Effect::NoSchedule, Effect::NoExecute, Effect::PreferNoSchedule, Effect::Other];
        assert_eq!(effects.map(|effect| repels(&[taint("", effect)], &[])), [true, true, false, false]);
    }
}
