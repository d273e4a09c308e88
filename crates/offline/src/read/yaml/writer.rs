//! Writes the parser's events as JSON. That is two to three times as fast as a way through serde and a tree of values.

use std::collections::BTreeMap;
use std::ops::Range;

use ahash::HashMap;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_saphyr::granit_parser::{Event, Marker, ParseResult, ScanError};

use super::budget::Budget;
use super::scalar;
use crate::{Error, limits};

/// About what keeping an anchor costs, besides its JSON.
const ANCHOR_BYTES: usize = 128;

/// Why a document cannot be read.
pub enum Failure {
    Syntax(ScanError),
    /// It is YAML, but past a limit or more than JSON can hold.
    Content(Marker, String),
    /// An object in it was refused.
    Object(Error),
}

/// A map's fields, each as JSON.
pub type Fields = BTreeMap<String, Box<RawValue>>;

struct Anchored {
    json: Box<[u8]>,
    levels: usize,
}

pub struct Writer<'a, Events> {
    events: Events,
    budget: &'a Budget,
    /// Where the last event began.
    pub at: Marker,
    /// What has been written since it was last cleared.
    pub json: Vec<u8>,
    /// How deep the node that is being written has reached.
    deepest: usize,
    anchors: HashMap<usize, Anchored>,
    anchored_bytes: usize,
}

impl<'a, Events: Iterator<Item = ParseResult<'static>>> Writer<'a, Events> {
    pub fn new(events: Events, budget: &'a Budget) -> Self {
        Self {
            events,
            budget,
            at: Marker::default(),
            json: Vec::new(),
            deepest: 0,
            anchors: HashMap::default(),
            anchored_bytes: 0,
        }
    }

    /// The next event, or nothing at the end of a map, a list or the text.
    #[inline]
    pub fn next(&mut self) -> Result<Option<Event<'static>>, Failure> {
        let Some((event, span)) = self.events.next().transpose().map_err(Failure::Syntax)? else { return Ok(None) };
        self.at = span.start;
        Ok(Some(event).filter(|event| !matches!(event, Event::MappingEnd { .. } | Event::SequenceEnd { .. })))
    }

    /// The event that begins a key's value.
    #[inline]
    pub fn next_value(&mut self) -> Result<Event<'static>, Failure> {
        self.next()?.ok_or_else(|| self.refuse("a key has no value"))
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.json).expect("JSON is text")
    }

    /// Writes the node that `event` begins, inside `depth` others.
    pub fn node(&mut self, event: Event<'static>, depth: usize) -> Result<(), Failure> {
        let (start, anchor) = (self.json.len(), event.anchor_id());
        let deepest_before = std::mem::replace(&mut self.deepest, depth);
        match event {
            Event::Scalar { value, style, tag, .. } => match scalar::resolve(&value, style, tag.as_deref()) {
                Some(typed) => self.write(&typed),
                None => self.write(&value),
            },
            Event::Alias { anchor_id, .. } => self.deepest += self.replay(anchor_id)?,
            _ if depth >= limits::DEPTH => return Err(self.refuse(limits::too_deep())),
            Event::SequenceStart { .. } => self.list(depth + 1)?,
            _ => self.map(depth + 1)?,
        }
        if self.deepest > limits::DEPTH {
            return Err(self.refuse(limits::too_deep()));
        }
        let levels = self.deepest - depth;
        self.deepest = self.deepest.max(deepest_before);
        anchor.map_or(Ok(()), |anchor| self.keep(anchor, start, levels))
    }

    fn list(&mut self, depth: usize) -> Result<(), Failure> {
        self.json.push(b'[');
        while let Some(item) = self.next()? {
            self.node(item, depth)?;
            self.json.push(b',');
        }
        self.close(b']');
        Ok(())
    }

    fn map(&mut self, depth: usize) -> Result<(), Failure> {
        let start = self.json.len();
        let (mut merged, mut last_key, mut is_sorted) = (Fields::new(), 0..0, true);
        self.json.push(b'{');
        while let Some(event) = self.next()? {
            if is_merge_key(&event) {
                self.merge(&mut merged, depth)?;
                continue;
            }
            let key = self.key(event)?;
            is_sorted &= self.json[last_key] < self.json[key.clone()];
            last_key = key;
            self.json.push(b':');
            let value = self.next_value()?;
            self.node(value, depth)?;
            self.json.push(b',');
        }
        self.close(b'}');
        // kubectl writes keys in order, which shows that none is there twice. Otherwise the last one wins.
        if !is_sorted || !merged.is_empty() {
            merged.append(&mut serde_json::from_slice(&self.json[start..]).expect("a map that was just written"));
            self.json.truncate(start);
            self.write(&merged);
        }
        Ok(())
    }

    /// Writes a key, and returns where it stands.
    pub fn key(&mut self, event: Event<'static>) -> Result<Range<usize>, Failure> {
        let start = self.json.len();
        match &event {
            Event::Scalar { value, .. } => self.write(value),
            Event::Alias { anchor_id, .. } => _ = self.replay(*anchor_id)?,
            _ => {}
        }
        match self.json.get(start) {
            Some(b'"') => {}
            None | Some(b'{' | b'[') => return Err(self.refuse("not valid YAML: a key is a map or a list")),
            Some(_) => {
                self.json.insert(start, b'"');
                self.json.push(b'"');
            }
        }
        event.anchor_id().map_or(Ok(()), |anchor| self.keep(anchor, start, 0))?;
        Ok(start..self.json.len())
    }

    /// Reads the value of a `<<` into `merged`. In a list of maps, the earlier one wins.
    pub fn merge(&mut self, merged: &mut Fields, depth: usize) -> Result<(), Failure> {
        let (start, value) = (self.json.len(), self.next_value()?);
        self.node(value, depth)?;
        let json = self.json.split_off(start);
        let json = str::from_utf8(&json).expect("JSON is text");
        let items: Vec<&RawValue> = serde_json::from_str(json).unwrap_or_default();
        let alone = Some(json).filter(|json| !json.starts_with('['));
        for map in items.iter().rev().map(|item| item.get()).chain(alone) {
            let map: Option<Fields> = serde_json::from_str(map)
                .map_err(|_| self.refuse("not valid YAML: `<<` takes a map or a list of maps"))?;
            merged.extend(map.into_iter().flatten());
        }
        Ok(())
    }

    fn keep(&mut self, anchor: usize, start: usize, levels: usize) -> Result<(), Failure> {
        self.budget.note_anchor();
        self.anchored_bytes += ANCHOR_BYTES + self.json.len() - start;
        if self.anchored_bytes > limits::OBJECT_BYTES {
            let limit = limits::OBJECT_BYTES >> 20;
            return Err(
                self.refuse(format!("with their aliases expanded, its anchors are past the limit of {limit} MiB"))
            );
        }
        self.anchors.insert(anchor, Anchored { json: self.json[start..].into(), levels });
        Ok(())
    }

    /// Writes what an alias stands for, and returns how many levels it has.
    fn replay(&mut self, anchor: usize) -> Result<usize, Failure> {
        let Anchored { json, levels } =
            self.anchors.get(&anchor).ok_or_else(|| self.refuse("an alias stands for what it is a part of"))?;
        if !self.budget.replay(json.len()) {
            let (too_large, growth) = (limits::too_large(), limits::ALIAS_GROWTH);
            let cause = format!("with its aliases expanded, {too_large}, or the file grows more than {growth} times");
            return Err(self.refuse(cause));
        }
        self.json.extend_from_slice(json);
        Ok(*levels)
    }

    fn write(&mut self, value: &impl Serialize) {
        serde_json::to_writer(&mut self.json, value).expect("writing to memory");
    }

    fn close(&mut self, bracket: u8) {
        self.json.pop_if(|last| *last == b',');
        self.json.push(bracket);
    }

    fn refuse(&self, cause: impl Into<String>) -> Failure {
        Failure::Content(self.at, cause.into())
    }
}

pub fn is_merge_key(event: &Event<'_>) -> bool {
    event.scalar().is_some_and(|(text, style)| text == "<<" && style.is_plain())
}
