//! Walks the fields of a Protobuf message, without copying them.

use prost::encoding::{WireType, decode_key, decode_varint};

use crate::decode::DecodeError;

#[cold]
fn malformed(cause: impl std::fmt::Display) -> DecodeError {
    DecodeError(format!("not valid Protobuf: {cause}"))
}

/// What stands before a field's bytes, or the whole of a field that is a number.
#[derive(Clone, Copy, Debug)]
pub struct Head {
    /// The field's number.
    pub number: u32,
    /// How many bytes follow.
    pub length: usize,
    integer: Option<i64>,
}

impl Head {
    /// The most bytes that a head takes.
    pub const LONGEST: usize = 20;

    /// Takes a head off the front of `bytes`.
    #[inline]
    pub fn take(bytes: &mut &[u8]) -> Result<Self, DecodeError> {
        let (number, wire_type) = decode_key(bytes).map_err(malformed)?;
        let (length, integer) = match wire_type {
            WireType::Varint => (0, Some(decode_varint(bytes).map_err(malformed)?.cast_signed())),
            WireType::LengthDelimited => (prost::decode_length_delimiter(bytes).map_err(malformed)?, None),
            WireType::ThirtyTwoBit => (4, None),
            WireType::SixtyFourBit => (8, None),
            WireType::StartGroup | WireType::EndGroup => return Err(malformed("it has a group")),
        };
        Ok(Self { number, length, integer })
    }
}

/// A field's value.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    /// A number or a Boolean.
    Integer(i64),
    /// A text or a message.
    Bytes(&'a [u8]),
}

impl<'a> Value<'a> {
    pub(super) fn bytes(self) -> Result<&'a [u8], DecodeError> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(malformed("a number in place of bytes")) }
    }

    pub(super) fn integer(self) -> Result<i64, DecodeError> {
        if let Self::Integer(integer) = self { Ok(integer) } else { Err(malformed("bytes in place of a number")) }
    }
}

/// The fields of a message that are yet to be read.
#[derive(Clone, Copy)]
pub struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    /// All fields of `message`.
    pub fn of(message: &'a [u8]) -> Self {
        Self(message)
    }

    /// The bytes of the field `number`, which are empty if it is absent.
    pub fn bytes(self, number: u32) -> Result<&'a [u8], DecodeError> {
        self.find(number)?.map_or(Ok(&[]), Value::bytes)
    }

    pub(super) fn find(mut self, number: u32) -> Result<Option<Value<'a>>, DecodeError> {
        while let Some((found, value)) = self.read()? {
            if found == number {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    /// The next field's number and value.
    #[inline]
    pub(super) fn read(&mut self) -> Result<Option<(u32, Value<'a>)>, DecodeError> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let Head { number, length, integer } = Head::take(&mut self.0)?;
        let bytes = self.0.split_off(..length).ok_or_else(|| malformed("a field is longer than its message"))?;
        Ok(Some((number, integer.map_or(Value::Bytes(bytes), Value::Integer))))
    }

    /// Reads the next field only if it has this number.
    pub(super) fn read_if(&mut self, number: u32) -> Result<Option<Value<'a>>, DecodeError> {
        let mut ahead = *self;
        let Some((_, value)) = ahead.read()?.filter(|(found, _)| *found == number) else { return Ok(None) };
        *self = ahead;
        Ok(Some(value))
    }
}
