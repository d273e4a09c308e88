//! Kubernetes' notation for amounts, such as `500m`, `1.5Gi` and `1e3`.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Neg, Sub};
use std::str::FromStr;

use serde::de::{self, Deserialize, Deserializer, Visitor};

use crate::{Amount, Resource};

const NANO: i128 = 1_000_000_000;
const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// From 10⁻⁹ to 10¹⁸, in steps of a thousand.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

/// An exact amount, in billionths as in Kubernetes, which rounds anything finer away from zero.
///
/// Every value, sums included, is clamped to [`Quantity::MAX`] either way. It displays in its shortest exact notation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Quantity(i128);

/// Some text is not a quantity.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity: write a number with an optional suffix, such as 2, 500m or 1.5Gi")]
pub struct QuantityError(String);

impl Quantity {
    /// Nothing.
    pub const ZERO: Self = Self(0);
    /// The largest: 2¹⁰⁰ billionths, about 10²¹.
    pub const MAX: Self = Self(1 << 100);

    /// Reads Kubernetes' notation, in time that depends only on the length of `text`.
    pub fn parse(text: &str) -> Result<Self, QuantityError> {
        parse(text.trim()).ok_or_else(|| QuantityError(text.chars().take(64).collect()))
    }

    /// So many billionths.
    pub(crate) fn from_nanos(nanos: i128) -> Self {
        Self(nanos.clamp(-Self::MAX.0, Self::MAX.0))
    }

    /// So many thousandths.
    pub fn from_millis(millis: Amount) -> Self {
        Self::from_nanos(millis.saturating_mul(NANO / 1000))
    }

    /// So many whole units.
    pub fn from_units(units: Amount) -> Self {
        Self::from_nanos(units.saturating_mul(NANO))
    }

    /// The inverse of [`Quantity::amount`].
    pub fn of(resource: &Resource, amount: Amount) -> Self {
        if *resource == Resource::Cpu { Self::from_millis(amount) } else { Self::from_units(amount) }
    }

    /// The exact value, in billionths.
    pub fn nanos(self) -> i128 {
        self.0
    }

    /// Thousandths, rounded away from zero.
    pub fn millis(self) -> Amount {
        self.rounded::<1_000_000>()
    }

    /// Whole units, rounded away from zero.
    pub fn units(self) -> Amount {
        self.rounded::<1_000_000_000>()
    }

    /// Millicores if `resource` is cpu, and else whole units.
    pub fn amount(self, resource: &Resource) -> Amount {
        if *resource == Resource::Cpu { self.millis() } else { self.units() }
    }

    fn rounded<const STEP: u64>(self) -> Amount {
        let size = self.0.unsigned_abs();
        let steps = u64::try_from(size).map_or_else(|_| size.div_ceil(STEP.into()), |it| it.div_ceil(STEP).into());
        steps as i128 * self.0.signum()
    }
}

fn parse(text: &str) -> Option<Quantity> {
    let (negative, text) = match text.strip_prefix('-') {
        Some(rest) => (true, rest),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    };
    let (whole, rest) = split_digits(text);
    let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), split_digits);
    if suffix.len() == text.len() {
        return None;
    }
    let (tens, twos) = powers(suffix)?;

    // Move the point so that the digits before it count billionths. Zeros are implied past either end.
    let mut digits = whole.bytes().chain(fraction.bytes()).map(|digit| u128::from(digit - b'0'));
    let point = (whole.len() as i64).saturating_add(tens).saturating_add(9);
    let written = point.clamp(0, (whole.len() + fraction.len()) as i64);
    let limit = if twos == 0 { Quantity::MAX.0 } else { i128::from(i64::MAX) * NANO } as u128;
    let mut nanos = digits.by_ref().take(written as usize).fold(0, |sum, digit| (sum * 10 + digit).min(limit));
    nanos = nanos.saturating_mul(10u128.pow((point - written).clamp(0, 38) as u32));

    // The digits after it are multiplied from the right, and any remainder rounds up.
    let (mut carry, mut inexact) = (0, false);
    for digit in digits.rev() {
        let product = (digit << twos) + carry;
        (carry, inexact) = (product / 10, inexact || !product.is_multiple_of(10));
    }
    let nanos = nanos.saturating_mul(1 << twos).saturating_add(carry + u128::from(inexact)).min(limit) as i128;
    Some(Quantity(if negative { -nanos } else { nanos }))
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// The powers of ten and of two that `suffix` stands for.
fn powers(suffix: &str) -> Option<(i64, u32)> {
    if let Some(at) = BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((0, 10 * (at as u32 + 1)));
    }
    match DECIMAL_SUFFIXES.iter().position(|known| *known == suffix) {
        Some(at) => Some((3 * at as i64 - 9, 0)),
        None => Some((suffix.strip_prefix(['e', 'E'])?.parse().ok()?, 0)),
    }
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        Self::parse(text)
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spell = |number: i128, step: i128, suffixes: &[&'static str]| {
            let (mut number, mut at) = (number, 0);
            while at + 1 < suffixes.len() && number % step == 0 {
                (number, at) = (number / step, at + 1);
            }
            (number, suffixes[at])
        };
        let mut best = if self.0 == 0 { (0, "") } else { spell(self.0, 1000, &DECIMAL_SUFFIXES) };
        if self.0 % (1024 * NANO) == 0 && i64::try_from(self.0 / NANO).is_ok() {
            let binary = spell(self.0 / (1024 * NANO), 1024, &BINARY_SUFFIXES);
            best = if binary.0.abs() < best.0.abs() { binary } else { best };
        }
        write!(f, "{}{}", best.0, best.1)
    }
}

impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::from_nanos(self.0 + other.0)
    }
}

impl AddAssign for Quantity {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self::from_nanos(self.0 - other.0)
    }
}

impl Neg for Quantity {
    type Output = Self;

    fn neg(self) -> Self {
        Self(-self.0)
    }
}

impl Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::ZERO, Add::add)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(QuantityVisitor)
    }
}

struct QuantityVisitor;

impl Visitor<'_> for QuantityVisitor {
    type Value = Quantity;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a quantity, such as 2, 500m or 1.5Gi")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
        Quantity::parse(text).map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Quantity, E> {
        Ok(Quantity::from_units(number.into()))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Quantity, E> {
        Ok(Quantity::from_units(number.into()))
    }

    /// The shortest digits that give this float are what was written: 0.1 is a tenth, and no more.
    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Quantity, E> {
        self.visit_str(&format!("{number:e}"))
    }

    fn visit_unit<E: de::Error>(self) -> Result<Quantity, E> {
        Ok(Quantity::ZERO)
    }
}

/// An amount as people say it, such as `1.5` cores or `3.72Gi`. Bytes are cut to two decimals, towards zero.
pub fn readable(resource: &Resource, amount: Amount) -> impl fmt::Display + use<> {
    let in_bytes = !matches!(resource, Resource::Scalar(name) if !name.starts_with("hugepages-"));
    let size = amount.unsigned_abs();
    let power = (size.checked_ilog2().unwrap_or(0) as usize / 10).min(BINARY_SUFFIXES.len());
    let (thousandths, suffix) = match resource {
        Resource::Cpu => (size, ""),
        _ if in_bytes && power > 0 => ((size.saturating_mul(100) >> (10 * power)) * 10, BINARY_SUFFIXES[power - 1]),
        _ => (size.saturating_mul(1000), ""),
    };
    fmt::from_fn(move |f| {
        let decimals = format!(".{:03}", thousandths % 1000);
        let sign = if amount < 0 { "-" } else { "" };
        write!(f, "{sign}{}{}{suffix}", thousandths / 1000, decimals.trim_end_matches('0').trim_end_matches('.'))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nanos(text: &str) -> i128 {
        Quantity::parse(text).unwrap().nanos()
    }

    #[test]
    fn every_notation_is_exact() {
        let cases = [
            ("0", 0),
            ("+1", NANO),
            ("-500m", -NANO / 2),
            ("1.5Gi", (3 << 29) * NANO),
            (".5", NANO / 2),
            ("5.", 5 * NANO),
            (" 007k ", 7000 * NANO),
            ("1e3", 1000 * NANO),
            ("1E-3", NANO / 1000),
            ("1E", NANO.pow(3)),
            ("3u", 3000),
            ("0.0000000005Ki", 512),
            ("9007199254740993", 9_007_199_254_740_993 * NANO),
        ];
        cases.into_iter().for_each(|(text, expected)| assert_eq!(nanos(text), expected, "{text}"));
    }

    #[test]
    fn what_is_finer_than_a_billionth_rounds_away_from_zero() {
        assert_eq!(["0.1n", "-0.1n", "1e-9000000000000000000", "0.0000000001Ki"].map(nanos), [1, -1, 1, 103]);
        assert_eq!(nanos(&format!("1.{}1", "0".repeat(500))), NANO + 1);
    }

    #[test]
    fn huge_values_are_clamped() {
        let max = Quantity::MAX.nanos();
        assert_eq!(["1e9223372036854775807", "-1e99", "0e999999999", &"9".repeat(500)].map(nanos), [max, -max, 0, max]);
        assert_eq!(nanos("9000Ei"), i128::from(i64::MAX) * NANO);
        assert_eq!(Quantity::MAX + Quantity::MAX, Quantity::MAX);
    }

    #[test]
    fn malformed_text_is_refused() {
        for text in ["", "Gi", "-", "1GB", "1K", "1 Gi", "1.2.3", "1e", "1e1.5", "0x10", "1mi", "--1", "１"] {
            assert!(Quantity::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sums_are_rounded_last() {
        let half = Quantity::parse("500u").unwrap();
        assert_eq!((half.millis(), (half + half).millis(), half.units(), (-half).units()), (1, 1, 1, -1));
    }

    #[test]
    fn bare_numbers_mean_what_was_written() {
        let read: Vec<Quantity> = serde_json::from_str(r#"[0.1, 2, -1, 1e3, "1k", null]"#).unwrap();
        assert_eq!(read.iter().map(|it| it.millis()).collect::<Vec<_>>(), [100, 2000, -1000, 1_000_000, 1_000_000, 0]);
    }

    #[test]
    fn the_shortest_notation_is_shown() {
        let shown = ["1.5", "1024Mi", "1000M", "0Gi", "12", "1.5Gi"].map(|it| Quantity::parse(it).unwrap().to_string());
        assert_eq!(shown, ["1500m", "1Gi", "1G", "0", "12", "1536Mi"]);
    }

    #[test]
    fn amounts_read_as_people_say_them() {
        let cases = [("cpu", 1500), ("cpu", 2000), ("cpu", -50), ("memory", 4_000_000_000), ("a.io/gpu", 2048)];
        let shown = cases.map(|(name, amount)| readable(&Resource::named(name), amount).to_string());
        assert_eq!(shown, ["1.5", "2", "-0.05", "3.72Gi", "2048"]);
    }
}
