//! What tells an object from an earlier one of the same name.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Name;

/// Room for a UUID.
const INLINE_BYTES: usize = 36;

/// An object's `metadata.uid`. It is the key of every pod, so a UUID is held inline, where using it follows no pointer.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Uid(Repr);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Repr {
    Inline([u8; INLINE_BYTES], u8),
    Long(Arc<str>),
}

impl Uid {
    /// Its text.
    pub fn as_str(&self) -> &str {
        match &self.0 {
            Repr::Inline(bytes, len) => str::from_utf8(&bytes[..usize::from(*len)]).expect("copied from a string"),
            Repr::Long(text) => text,
        }
    }

    /// Whether the object has none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        matches!(self.0, Repr::Inline(_, 0))
    }
}

impl From<&str> for Uid {
    fn from(text: &str) -> Self {
        let mut bytes = [0; INLINE_BYTES];
        let Some(start) = bytes.get_mut(..text.len()) else { return Self(Repr::Long(text.into())) };
        start.copy_from_slice(text.as_bytes());
        Self(Repr::Inline(bytes, text.len() as u8))
    }
}

impl From<String> for Uid {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl Default for Uid {
    fn default() -> Self {
        "".into()
    }
}

impl Hash for Uid {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match &self.0 {
            // Whole numbers hash without a call.
            Repr::Inline(bytes, _) => {
                let (words, rest) = bytes.as_chunks::<16>();
                words.iter().for_each(|word| state.write_u128(u128::from_ne_bytes(*word)));
                rest.as_chunks::<4>().0.iter().for_each(|word| state.write_u32(u32::from_ne_bytes(*word)));
            }
            Repr::Long(text) => text.hash(state),
        }
    }
}

impl Deref for Uid {
    type Target = str;

    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl fmt::Debug for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}

impl Serialize for Uid {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

impl<'de> Deserialize<'de> for Uid {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Name::deserialize(deserializer).map(|text| text.as_str().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uid_of_any_length_keeps_its_text() {
        let texts = [
            "",
            "é",
            "a\0",
            "a",
            "0a1b2c3d-0000-4000-8000-00000000002a",
            "0a1b2c3d-0000-4000-8000-00000000002a-mirror",
        ];
        for (text, other) in texts.into_iter().flat_map(|text| texts.map(|other| (text, other))) {
            assert_eq!((Uid::from(text).as_str(), Uid::from(text) == Uid::from(other)), (text, text == other));
        }
    }
}
