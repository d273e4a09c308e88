//! Lengths of time as Kubernetes' configuration files write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::Text;
use crate::Quantity;

/// A duration such as `15s`, `1m30s` or `1.5h`. It is never negative, and is at most 292 years, as in Go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct GoDuration(pub Duration);

fn nanos(mut text: &str) -> Option<i64> {
    let is_numeric = |it: char| it.is_ascii_digit() || it == '.';
    let mut total = 0i64;
    loop {
        let (number, rest) = text.split_at(text.find(|it| !is_numeric(it))?);
        let (unit, rest) = rest.split_at(rest.find(is_numeric).unwrap_or(rest.len()));
        let unit = match unit {
            "ns" => 1,
            "us" | "µs" | "μs" => 1_000,
            "ms" => 1_000_000,
            "s" => 1_000_000_000,
            "m" => 60_000_000_000,
            "h" => 3_600_000_000_000,
            _ => return None,
        };
        let part = Quantity::parse(number).ok()?.nanos().checked_mul(unit)? / 1_000_000_000;
        total = total.checked_add(part.try_into().ok()?)?;
        if rest.is_empty() {
            return Some(total);
        }
        text = rest;
    }
}

impl FromStr for GoDuration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let nanos = if text == "0" { Some(0) } else { nanos(text) };
        let nanos = nanos.ok_or_else(|| format!("{text:?} is not a duration such as 15s or 1m30s"))?;
        Ok(Self(Duration::from_nanos(nanos.unsigned_abs())))
    }
}

impl fmt::Display for GoDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}s", self.0.as_secs_f64())
    }
}

impl<'de> Deserialize<'de> for GoDuration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Text::deserialize(deserializer)?.given().map_or(Ok(Self::default()), str::parse).map_err(de::Error::custom)
    }
}

impl Serialize for GoDuration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_add_up() {
        let millis =
            ["0", "15s", "1m30s", "1.5h", "250ms", "0s"].map(|it| it.parse::<GoDuration>().unwrap().0.as_millis());
        assert_eq!(millis, [0, 15_000, 90_000, 5_400_000, 250, 0]);
    }

    #[test]
    fn malformed_durations_are_refused() {
        for text in ["", "15", "s", "-1s", "1d", "1s5", "1.2.3s", "9999999h"] {
            assert!(text.parse::<GoDuration>().is_err(), "{text}");
        }
    }
}
