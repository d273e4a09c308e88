//! Walks the outer levels of a JSON document. It finds where each value ends, and leaves the rest to serde_json.

use serde::Deserialize;
use serde::de::IgnoredAny;
use stowage_model::decode::JsonScanner;

use super::lists::Unpacker;
use super::messages::{NOT_UTF_8, excerpt, json_cause};
use super::source::{Source, line_breaks};
use crate::error::Place;
use crate::{Error, limits};

/// Reads the rest of the object or array that `bracket` opened.
pub fn document(bracket: u8, opened: &Place, source: &mut Source<'_>, to: &mut Unpacker<'_>) -> Result<(), Error> {
    let mut walker = Walker { source, value: Vec::new() };
    if bracket == b'[' {
        walker.items(to)?;
        return to.end(opened);
    }
    loop {
        let (place, key) = walker.value()?;
        let key: String = parse(key, &place)?;
        walker.expect(b":")?;
        if key == "items" && walker.peek()? == Some(b'[') {
            walker.expect(b"[")?;
            walker.items(to)?;
        } else {
            let (place, value) = walker.value()?;
            parse::<IgnoredAny>(value, &place)?;
            to.field(&key, value, opened)?;
        }
        if walker.expect(b",}")? == b'}' {
            return to.end(opened);
        }
    }
}

/// Reads `json`, which begins at `place`, and gives an error its line in the file.
pub fn parse<'a, T: Deserialize<'a>>(json: &'a str, place: &Place) -> Result<T, Error> {
    serde_json::from_str(json).map_err(|error| {
        let cause = json_cause(&error);
        let line = json.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
        let place = place.on_line(place.line + error.line().saturating_sub(1) as u64);
        Error::at(place, format_args!("not valid JSON: {cause}{}", excerpt(line, error.column())))
    })
}

struct Walker<'a, 'b> {
    source: &'a mut Source<'b>,
    value: Vec<u8>,
}

impl Walker<'_, '_> {
    fn items(&mut self, to: &mut Unpacker<'_>) -> Result<(), Error> {
        to.begin_items();
        if self.peek()? == Some(b']') {
            return self.expect(b"]").map(drop);
        }
        loop {
            let (place, item) = self.value()?;
            // The sink finds syntax errors but not their lines, so on any error the item is parsed again here.
            to.item(item, &place).map_err(|error| parse::<IgnoredAny>(item, &place).err().unwrap_or(error))?;
            if self.expect(b",]")? == b']' {
                return Ok(());
            }
        }
    }

    fn peek(&mut self) -> Result<Option<u8>, Error> {
        self.value.clear();
        self.source.blanks(&mut self.value)
    }

    fn expect(&mut self, wanted: &[u8]) -> Result<u8, Error> {
        let next = self.peek()?;
        if let Some(byte) = next.filter(|byte| wanted.contains(byte)) {
            self.source.take(1, &mut self.value);
            return Ok(byte);
        }
        let wanted: Vec<_> = wanted.iter().map(|byte| format!("`{}`", char::from(*byte))).collect();
        let found = next.map_or("the end of the file".into(), |byte| format!("{:?}", char::from(byte)));
        Err(Error::at(
            &self.source.place,
            format_args!("not valid JSON: expected {}, found {found}", wanted.join(" or ")),
        ))
    }

    /// The text of the next value, unchecked.
    fn value(&mut self) -> Result<(Place, &str), Error> {
        self.peek()?;
        self.value.clear();
        let (place, mut scanner) = (self.source.place.clone(), JsonScanner::with_max_depth(limits::DEPTH));
        loop {
            let buffer = self.source.buffer()?;
            let (end, all) = (scanner.end(buffer), buffer.len());
            self.source.take(end.unwrap_or(all), &mut self.value);
            if scanner.is_too_deep() {
                return Err(Error::at(&self.source.place, limits::too_deep()));
            }
            if self.value.len() > limits::OBJECT_BYTES {
                return Err(Error::at(place, limits::too_large()));
            }
            if end.is_some() && self.value.is_empty() {
                return Err(Error::at(place, "not valid JSON: expected a value; is there a comma too many?"));
            }
            if end.is_some() || all == 0 {
                break;
            }
        }
        match str::from_utf8(&self.value) {
            Ok(text) => Ok((place, text)),
            Err(error) => {
                let lines = line_breaks(&self.value[..error.valid_up_to()]);
                Err(Error::at(place.on_line(place.line + lines), NOT_UTF_8))
            }
        }
    }
}
