//! Cuts a list or a watch in Protobuf into objects as its pieces arrive, and hands on each as JSON.
//!
//! The server wraps a list, and each object of a watch, in an envelope: a magic number, then a message whose second field
//! is the content.

use stowage_model::decode::protobuf::{Fields, Head, STATUS, Schema};

use crate::client::{CallError, LARGEST_OBJECT};

const MAGIC: &[u8] = b"k8s\0";
/// The field of an envelope.
const CONTENT: u32 = 2;

/// The message in an envelope.
fn content_of(envelope: &[u8]) -> Result<&[u8], CallError> {
    Ok(Fields::of(after_magic(envelope)?).bytes(CONTENT)?)
}

fn after_magic(envelope: &[u8]) -> Result<&[u8], CallError> {
    envelope.strip_prefix(MAGIC).ok_or_else(|| CallError::malformed("Protobuf without Kubernetes' magic number"))
}

/// The JSON of the `Status` with which a server refuses a request.
pub(crate) fn status(envelope: &[u8]) -> Result<String, CallError> {
    Ok(STATUS.to_json(content_of(envelope)?, &mut Vec::new())?.to_owned())
}

/// The start of a record whose end has not come.
#[derive(Default)]
struct Unread(Vec<u8>);

impl Unread {
    /// Calls `take` until it finds no whole record at the front. It returns what follows the record.
    fn feed(
        &mut self,
        piece: &[u8],
        mut take: impl FnMut(&[u8]) -> Result<Option<&[u8]>, CallError>,
    ) -> Result<(), CallError> {
        self.0.extend_from_slice(piece);
        let mut rest = self.0.as_slice();
        while let Some(after) = take(rest)? {
            rest = after;
        }
        if rest.len() > LARGEST_OBJECT {
            return Err(CallError::Broken(format!("an object is longer than {LARGEST_OBJECT} bytes")));
        }
        self.0.drain(..self.0.len() - rest.len());
        Ok(())
    }
}

/// The events of a watch. Each is led by its length in four bytes.
pub(crate) struct Frames {
    schema: Schema,
    unread: Unread,
    json: Vec<u8>,
}

impl Frames {
    pub(crate) fn new(schema: Schema) -> Self {
        Self { schema, unread: Unread::default(), json: Vec::new() }
    }

    /// Hands on each event's type and object.
    pub(crate) fn feed(
        &mut self,
        piece: &[u8],
        mut each: impl FnMut(&str, &str) -> Result<(), CallError>,
    ) -> Result<(), CallError> {
        self.unread.feed(piece, |bytes| {
            let Some((length, bytes)) = bytes.split_first_chunk() else { return Ok(None) };
            let Some((event, rest)) = bytes.split_at_checked(u32::from_be_bytes(*length) as usize) else {
                return Ok(None);
            };
            let change = str::from_utf8(Fields::of(event).bytes(1)?).map_err(CallError::malformed)?;
            let envelope = Fields::of(Fields::of(event).bytes(2)?).bytes(1)?;
            let schema = if change == "ERROR" { STATUS } else { self.schema };
            each(change, schema.to_json(content_of(envelope)?, &mut self.json)?)?;
            Ok(Some(rest))
        })
    }
}

/// The items of one page of a list.
pub(crate) struct Items {
    schema: Schema,
    unread: Unread,
    json: Vec<u8>,
    position: Position,
    metadata: Vec<u8>,
}

/// Where in the page the next byte is.
#[derive(Clone, Copy, PartialEq)]
enum Position {
    BeforeMagic,
    BeforeList,
    /// With the number of its bytes that are left.
    InList(usize),
}

impl Items {
    pub(crate) fn new(schema: Schema) -> Self {
        let position = Position::BeforeMagic;
        Self { schema, unread: Unread::default(), json: Vec::new(), position, metadata: Vec::new() }
    }

    pub(crate) fn feed(
        &mut self,
        piece: &[u8],
        mut each: impl FnMut(&str) -> Result<(), CallError>,
    ) -> Result<(), CallError> {
        self.unread.feed(piece, |bytes| {
            match self.position {
                Position::BeforeMagic if bytes.len() >= MAGIC.len() => {
                    self.position = Position::BeforeList;
                    return after_magic(bytes).map(Some);
                }
                Position::BeforeMagic | Position::InList(0) => return Ok(None),
                _ => {}
            }
            let mut body = bytes;
            let head = match Head::take(&mut body) {
                Err(_) if bytes.len() < Head::LONGEST => return Ok(None),
                head => head?,
            };
            if self.position == Position::BeforeList && head.number == CONTENT {
                self.position = Position::InList(head.length);
                return Ok(Some(body));
            }
            let Some((field, rest)) = body.split_at_checked(head.length) else { return Ok(None) };
            if let Position::InList(left) = &mut self.position {
                let overrun = || CallError::malformed("an item is longer than its list");
                *left = left.checked_sub(bytes.len() - rest.len()).ok_or_else(overrun)?;
                match head.number {
                    1 => field.clone_into(&mut self.metadata),
                    2 => each(self.schema.to_json(field, &mut self.json)?)?,
                    _ => {}
                }
            }
            Ok(Some(rest))
        })
    }

    /// The page's `resourceVersion` and `continue`, if it has come whole.
    pub(crate) fn finish(self) -> Result<(String, String), CallError> {
        if self.position != Position::InList(0) {
            return Err(CallError::malformed("a list ends early"));
        }
        let text = |number| Fields::of(&self.metadata).bytes(number).map(String::from_utf8_lossy);
        Ok((text(2)?.into_owned(), text(3)?.into_owned()))
    }
}

#[cfg(test)]
mod tests {
    use stowage_model::decode::protobuf::NODE;

    use super::*;

    fn field(number: u8, value: impl AsRef<[u8]>) -> Vec<u8> {
        let length = value.as_ref().len();
        let head = [number << 3 | 2, length as u8 | 0x80, (length >> 7) as u8];
        [&head, value.as_ref()].concat()
    }

    fn envelope(content: &[u8]) -> Vec<u8> {
        [MAGIC, &field(1, field(1, "v1")), &field(2, content), &field(3, ""), &field(4, "")].concat()
    }

    fn node(name: &str) -> Vec<u8> {
        field(1, field(1, name))
    }

    fn page() -> Vec<u8> {
        let metadata = field(1, [field(2, "7"), field(3, "more")].concat());
        envelope(&[metadata, field(2, node("a")), field(2, node("b"))].concat())
    }

    fn list(body: &[u8], piece: usize) -> Result<(String, (String, String)), CallError> {
        let (mut items, mut seen) = (Items::new(NODE), String::new());
        for piece in body.chunks(piece) {
            items.feed(piece, |json| {
                seen.push_str(json);
                Ok(())
            })?;
        }
        Ok((seen, items.finish()?))
    }

    #[test]
    fn a_list_is_the_same_wherever_it_is_cut() {
        for piece in 1..=page().len() {
            let (items, metadata) = list(&page(), piece).unwrap();
            assert_eq!(items, r#"{"metadata":{"name":"a"}}{"metadata":{"name":"b"}}"#);
            assert_eq!(metadata, ("7".into(), "more".into()));
        }
    }

    #[test]
    fn a_list_that_lacks_a_byte_of_an_item_is_refused() {
        let end_of_items = page().len() - 2 * field(3, "").len();
        for length in 0..=end_of_items {
            assert_eq!(list(&page()[..length], 5).is_ok(), length == end_of_items);
        }
        assert!(list(br#"{"items": []}"#, 5).is_err());
    }

    #[test]
    fn a_watch_is_the_same_wherever_it_is_cut() {
        let frame = |change: &str, content: &[u8]| {
            let event = [field(1, change), field(2, field(1, envelope(content)))].concat();
            [&(event.len() as u32).to_be_bytes(), event.as_slice()].concat()
        };
        let body = [frame("ADDED", &node("a")), frame("ERROR", &field(3, "too old"))].concat();
        for piece in 1..=body.len() {
            let (mut frames, mut seen) = (Frames::new(NODE), String::new());
            let mut keep = |change: &str, json: &str| {
                seen.extend([change, json]);
                Ok(())
            };
            body.chunks(piece).for_each(|piece| frames.feed(piece, &mut keep).unwrap());
            assert_eq!(seen, r#"ADDED{"metadata":{"name":"a"}}ERROR{"message":"too old"}"#);
        }
    }

    #[test]
    fn an_event_that_never_ends_is_refused() {
        assert!(Frames::new(NODE).feed(&vec![0xff; LARGEST_OBJECT + 1], |_, _| Ok(())).is_err());
    }
}
