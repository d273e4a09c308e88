//! A number of pods, given outright or as a share.

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// A value such as `maxSurge` or `minAvailable`.
#[derive(Clone, Copy, PartialEq)]
pub enum IntOrPercent {
    Int(u32),
    Percent(u32),
}

impl IntOrPercent {
    pub fn is_zero(self) -> bool {
        matches!(self, Self::Int(0) | Self::Percent(0))
    }

    pub fn rounded_up(self, total: usize) -> usize {
        self.hundredths(total).div_ceil(100)
    }

    pub fn rounded_down(self, total: usize) -> usize {
        self.hundredths(total) / 100
    }

    fn hundredths(self, total: usize) -> usize {
        match self {
            Self::Int(number) => (number as usize).saturating_mul(100),
            Self::Percent(percent) => total.saturating_mul(percent as usize),
        }
    }
}

impl<'de> Deserialize<'de> for IntOrPercent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let read = match &value {
            Value::String(text) => text.strip_suffix('%').and_then(|it| it.parse().ok()).map(Self::Percent),
            other => other.as_u64().and_then(|it| it.try_into().ok()).map(Self::Int),
        };
        read.ok_or_else(|| {
            D::Error::custom(format!("{:.80} is not a number of pods or a percentage", value.to_string()))
        })
    }
}
