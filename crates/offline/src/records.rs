//! Objects other than pods and nodes, kept as JSON until the controllers have had their turn.

use ahash::AHashMap;
use serde::Deserialize;
use serde_json::Value;
use stowage_model::decode::{Metadata, from_json};
use stowage_model::{Api, Interner, Meta, Name, Object, Uid};

use crate::error::Place;
use crate::{Error, edit};

/// Makes UIDs, the same for the same input.
#[derive(Default)]
pub struct Uids {
    series: &'static str,
    last: u64,
}

impl Uids {
    const PREFIX: &str = "simulated-";

    /// For the pods that are made during a run, whose UIDs must differ from those that the input was given.
    pub fn for_replacements() -> Self {
        Self { series: "again-", last: 0 }
    }

    pub fn next(&mut self) -> Uid {
        self.last += 1;
        format!("{}{}{}", Self::PREFIX, self.series, self.last).into()
    }

    /// Whether no cluster gave `uid`.
    pub fn is_made_here(uid: &Uid) -> bool {
        uid.starts_with(Self::PREFIX)
    }
}

/// One object, with where it came from.
#[derive(Clone)]
pub struct Record {
    pub api: &'static Api,
    /// With a namespace and a UID, whether or not the JSON has them.
    pub meta: Meta,
    /// It came with a UID, and so has been through the API server.
    pub stored: bool,
    pub json: Box<str>,
    pub place: Place,
    /// How many objects came up to and including it.
    pub order: usize,
    /// If it replaced objects of the same name, the first of them.
    pub earlier: Option<Box<Record>>,
}

impl Record {
    /// An object that a controller makes. Errors in it are reported at `place`, where its owner is.
    pub fn made(api: &'static Api, meta: Meta, object: &Value, place: &Place) -> Self {
        Self {
            api,
            meta,
            stored: false,
            json: edit::json(object).into(),
            place: place.clone(),
            order: 0,
            earlier: None,
        }
    }

    /// Whether a person may have written it: it has no UID, or it replaced an object of its name, as an edited
    /// export of a stored object does.
    pub fn may_be_edited(&self) -> bool {
        !self.stored || self.earlier.is_some()
    }

    pub fn read<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        from_json(&self.json).map_err(|cause| self.blame(cause))
    }

    pub fn metadata(&self) -> Result<Metadata<'_>, Error> {
        #[derive(Deserialize)]
        struct Wire<'a> {
            #[serde(borrow)]
            metadata: Option<Metadata<'a>>,
        }
        Ok(self.read::<Wire>()?.metadata.unwrap_or_default())
    }

    /// Decodes the JSON, which may lack the namespace and the UID that `meta` has.
    pub fn decode<T: Object>(&self, interner: &Interner) -> Result<T, Error> {
        T::decode(&self.json, interner).map_err(|cause| self.blame(cause))
    }

    pub fn blame(&self, cause: impl std::fmt::Display) -> Error {
        self.place.blame(self.api.kind, &self.meta, cause)
    }

    pub fn edit(&mut self, change: impl FnOnce(&mut Value)) -> Result<(), Error> {
        let mut object = self.read()?;
        change(&mut object);
        self.json = edit::json(&object).into();
        Ok(())
    }
}

/// The records of one kind, in the order in which their names first came.
struct Table {
    api: &'static Api,
    records: Vec<Record>,
    by_name: AHashMap<(Name, Name), usize>,
}

/// A table for each kind.
#[derive(Default)]
pub struct Records(Vec<Table>);

impl Records {
    pub fn all(&self, api: &Api) -> &[Record] {
        self.table(api).map_or(&[], |table| &table.records)
    }

    /// Removes all of one kind.
    pub fn take(&mut self, api: &'static Api) -> Vec<Record> {
        let table = self.table_mut(api);
        table.by_name.clear();
        std::mem::take(&mut table.records)
    }

    pub fn get(&self, api: &Api, namespace: &str, name: &str) -> Option<&Record> {
        let table = self.table(api)?;
        table.by_name.get(&(namespace.into(), name.into())).map(|at| &table.records[*at])
    }

    pub fn get_mut(&mut self, api: &'static Api, namespace: &str, name: &str) -> Option<&mut Record> {
        let table = self.table_mut(api);
        table.by_name.get(&(namespace.into(), name.into())).map(|at| &mut table.records[*at])
    }

    /// Changes the object of this name, if there is one.
    pub fn edit(
        &mut self,
        api: &'static Api,
        namespace: &str,
        name: &str,
        change: impl FnOnce(&mut Value),
    ) -> Result<(), Error> {
        self.get_mut(api, namespace, name).map_or(Ok(()), |record| record.edit(change))
    }

    /// Adds `record`, in place of any of its name.
    pub fn put(&mut self, record: Record) {
        let Table { records, by_name, .. } = self.table_mut(record.api);
        match *by_name.entry((record.meta.namespace.clone(), record.meta.name.clone())).or_insert(records.len()) {
            at if at < records.len() => records[at] = record,
            _ => records.push(record),
        }
    }

    pub fn into_all(self) -> impl Iterator<Item = Record> {
        self.0.into_iter().flat_map(|table| table.records)
    }

    fn table(&self, api: &Api) -> Option<&Table> {
        self.0.iter().find(|table| table.api.is_same(api))
    }

    fn table_mut(&mut self, api: &'static Api) -> &mut Table {
        let at = self.0.iter().position(|table| table.api.is_same(api)).unwrap_or_else(|| {
            self.0.push(Table { api, records: Vec::new(), by_name: AHashMap::new() });
            self.0.len() - 1
        });
        &mut self.0[at]
    }
}
