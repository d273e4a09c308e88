//! Quantities and semantic versions.

use ::cel::common::types::{CelBool, CelDouble, CelInt, CelString};
use ::cel::{DeclarationError, Env, ExecutionError, add_member_overload, add_overload};
use stowage_model::Quantity;

use super::values::opaque;

const NANOS: i128 = 1_000_000_000;

/// In billionths.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CelQuantity(pub(super) i128);

/// Without its build metadata, which has no part in comparisons.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CelVersion(semver::Version);

opaque!(CelQuantity, "kubernetes.Quantity");
opaque!(CelVersion, "kubernetes.Semver");

pub(super) fn declare(env: &mut Env) -> Result<(), DeclarationError> {
    add_overload!(env, fn quantity: (CelString) -> Result<CelQuantity>)?;
    add_overload!(env, fn is_quantity: (CelString) -> CelBool)?;
    add_overload!(env, fn sign: (CelQuantity) -> CelInt, id = "sign_of_quantity")?;
    add_member_overload!(env, fn sign: (CelQuantity) -> CelInt)?;
    add_member_overload!(env, fn is_integer: (CelQuantity) -> CelBool)?;
    add_member_overload!(env, fn as_integer: (CelQuantity) -> Result<CelInt>)?;
    add_member_overload!(env, fn as_approximate_float: (CelQuantity) -> CelDouble)?;
    add_member_overload!(env, fn add: (CelQuantity, CelQuantity) -> CelQuantity)?;
    add_member_overload!(env, fn add_int: (CelQuantity, CelInt) -> CelQuantity, name = "add")?;
    add_member_overload!(env, fn sub: (CelQuantity, CelQuantity) -> CelQuantity)?;
    add_member_overload!(env, fn sub_int: (CelQuantity, CelInt) -> CelQuantity, name = "sub")?;
    add_member_overload!(env, fn compare_to: (CelQuantity, CelQuantity) -> CelInt)?;
    add_member_overload!(env, fn is_greater_than: (CelQuantity, CelQuantity) -> CelBool)?;
    add_member_overload!(env, fn is_less_than: (CelQuantity, CelQuantity) -> CelBool)?;

    add_overload!(env, fn strict_semver: (CelString) -> Result<CelVersion>, name = "semver")?;
    add_overload!(env, fn any_semver: (CelString, CelBool) -> Result<CelVersion>, name = "semver")?;
    add_overload!(env, fn is_strict_semver: (CelString) -> CelBool, name = "isSemver")?;
    add_overload!(env, fn is_semver: (CelString, CelBool) -> CelBool)?;
    add_member_overload!(env, fn major: (CelVersion) -> CelInt)?;
    add_member_overload!(env, fn minor: (CelVersion) -> CelInt)?;
    add_member_overload!(env, fn patch: (CelVersion) -> CelInt)?;
    add_member_overload!(env, fn compare_to: (CelVersion, CelVersion) -> CelInt)?;
    add_member_overload!(env, fn is_greater_than: (CelVersion, CelVersion) -> CelBool)?;
    add_member_overload!(env, fn is_less_than: (CelVersion, CelVersion) -> CelBool)
}

fn compare_to<T: Ord>(left: &T, right: &T) -> CelInt {
    (left.cmp(right) as i64).into()
}

fn is_greater_than<T: Ord>(left: &T, right: &T) -> CelBool {
    (left > right).into()
}

fn is_less_than<T: Ord>(left: &T, right: &T) -> CelBool {
    (left < right).into()
}

fn quantity(text: &CelString<'_>) -> Result<CelQuantity, ExecutionError> {
    let parsed = text.parse::<Quantity>().map_err(|error| ExecutionError::function_error("quantity", error))?;
    Ok(CelQuantity(parsed.nanos()))
}

fn is_quantity(text: &CelString<'_>) -> CelBool {
    quantity(text).is_ok().into()
}

fn sign(this: &CelQuantity) -> CelInt {
    (this.0.signum() as i64).into()
}

fn is_integer(this: &CelQuantity) -> CelBool {
    as_integer(this).is_ok().into()
}

fn as_integer(this: &CelQuantity) -> Result<CelInt, ExecutionError> {
    let whole = i64::try_from(this.0 / NANOS).ok().filter(|_| this.0 % NANOS == 0);
    whole.map(CelInt::from).ok_or_else(|| ExecutionError::function_error("asInteger", "not a 64-bit integer"))
}

fn as_approximate_float(this: &CelQuantity) -> CelDouble {
    (this.0 as f64 / NANOS as f64).into()
}

fn add(left: &CelQuantity, right: &CelQuantity) -> CelQuantity {
    CelQuantity(left.0.saturating_add(right.0))
}

fn sub(left: &CelQuantity, right: &CelQuantity) -> CelQuantity {
    CelQuantity(left.0.saturating_sub(right.0))
}

fn add_int(left: &CelQuantity, right: &CelInt) -> CelQuantity {
    add(left, &CelQuantity(i128::from(*right.inner()) * NANOS))
}

fn sub_int(left: &CelQuantity, right: &CelInt) -> CelQuantity {
    sub(left, &CelQuantity(i128::from(*right.inner()) * NANOS))
}

impl CelVersion {
    /// `normalize` allows a leading `v`, leading zeros, and a missing minor or patch number.
    pub(super) fn parse(text: &str, normalize: bool) -> Result<Self, semver::Error> {
        let parsed = if normalize { normalized(text).parse() } else { text.parse() };
        Ok(Self(semver::Version { build: semver::BuildMetadata::EMPTY, ..parsed? }))
    }
}

fn normalized(text: &str) -> String {
    let text = text.strip_prefix('v').unwrap_or(text);
    let (numbers, rest) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
    let plain = |number: &str| number.parse::<u64>().map_or(number.to_owned(), |number| number.to_string());
    let mut numbers: Vec<_> = numbers.split('.').map(plain).collect();
    if rest.is_empty() && numbers.len() < 3 {
        numbers.resize(3, "0".into());
    }
    numbers.join(".") + rest
}

fn any_semver(text: &CelString<'_>, normalize: &CelBool) -> Result<CelVersion, ExecutionError> {
    CelVersion::parse(text, *normalize.inner()).map_err(|error| ExecutionError::function_error("semver", error))
}

fn strict_semver(text: &CelString<'_>) -> Result<CelVersion, ExecutionError> {
    any_semver(text, &false.into())
}

fn is_semver(text: &CelString<'_>, normalize: &CelBool) -> CelBool {
    any_semver(text, normalize).is_ok().into()
}

fn is_strict_semver(text: &CelString<'_>) -> CelBool {
    strict_semver(text).is_ok().into()
}

fn major(this: &CelVersion) -> CelInt {
    this.0.major.cast_signed().into()
}

fn minor(this: &CelVersion) -> CelInt {
    this.0.minor.cast_signed().into()
}

fn patch(this: &CelVersion) -> CelInt {
    this.0.patch.cast_signed().into()
}
