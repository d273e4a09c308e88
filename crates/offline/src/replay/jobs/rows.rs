//! Reads a CSV of jobs: a header, and a job a row.

use std::collections::BTreeMap;
use std::time::Duration;

use csv::{ReaderBuilder, StringRecord, Trim};
use stowage_model::{Name, Quantity, Resource};

use super::cells::{self, ArrivalTime};
use crate::Error;
use crate::error::Place;
use crate::read::line_breaks;
use crate::text::count;

/// A report's title may stand above the header, in at most this many lines.
const MOST_TITLE_LINES: usize = 20;

/// One job.
pub struct Row {
    pub place: Place,
    pub name: Option<Name>,
    pub namespace: Option<Name>,
    pub queue: Option<Name>,
    pub arrival: ArrivalTime,
    /// None for a service.
    pub duration: Option<Duration>,
    pub deadline: Option<Duration>,
    pub members: i32,
    pub priority: Option<i32>,
    /// Of each member.
    pub requests: BTreeMap<Name, Quantity>,
}

#[derive(Clone, PartialEq)]
enum Column {
    Arrival,
    Duration,
    Deadline,
    Members,
    Priority,
    Name,
    Namespace,
    Queue,
    Requests,
    Request(Resource),
    Unknown,
}

impl Column {
    fn named(heading: &str) -> Self {
        match heading.to_lowercase().as_str() {
            "arrival" => Self::Arrival,
            "duration" => Self::Duration,
            "deadline" => Self::Deadline,
            "members" => Self::Members,
            "priority" => Self::Priority,
            "name" => Self::Name,
            "namespace" => Self::Namespace,
            "queue" | "team" => Self::Queue,
            "requests" => Self::Requests,
            _ => resource(heading).map_or(Self::Unknown, Self::Request),
        }
    }
}

fn resource(name: &str) -> Option<Resource> {
    let name = name.to_lowercase();
    match name.as_str() {
        "gpu" | "gpus" => Some(Resource::named("nvidia.com/gpu")),
        "cpu" | "cpus" => Some(Resource::Cpu),
        "memory" | "ephemeral-storage" => Some(Resource::named(&name)),
        _ if name.split_once('/').is_some_and(|(domain, _)| domain.contains('.')) => Some(Resource::named(&name)),
        _ => None,
    }
}

/// The jobs of a file.
pub struct Table {
    pub rows: Vec<Row>,
    /// The headings of the columns that mean nothing here.
    pub ignored: Vec<String>,
}

impl Table {
    /// `file` says what errors call the text.
    pub fn read(text: &str, file: &Place) -> Result<Self, Error> {
        let delimiter = find_delimiter(text).ok_or_else(|| {
            Error::at(
                file,
                "it needs a header with the columns arrival and duration, as in arrival,duration,gpus,queue",
            )
        })?;
        let mut lines = Lines { text, offset: 0, line: 1 };
        let mut header: Option<Header> = None;
        let mut rows: Vec<Row> = Vec::new();
        for record in records(text, delimiter) {
            let record = record.map_err(|cause| Error::at(file, cause))?;
            let place = file.on_line(lines.of(&record));
            match &header {
                None if is_header(&record) => header = Some(Header::new(record, &place)?),
                // Files that were joined repeat their header.
                Some(header) if record != header.headings && !is_blank_or_comment(&record) => {
                    rows.push(header.row(&record, place)?);
                }
                _ => {}
            }
        }
        let is_dated = |row: &Row| matches!(row.arrival, ArrivalTime::Unix(_));
        let Some(first) = rows.first() else { return Err(Error::at(file, "it has a header, but no jobs")) };
        if let Some(odd) = rows.iter().find(|row| is_dated(row) != is_dated(first)) {
            let cause = format!("arrival: of this line and line {}, one has a date and one has not", first.place.line);
            return Err(Error::at(&odd.place, cause));
        }
        Ok(Self { rows, ignored: header.map(Header::ignored).unwrap_or_default() })
    }
}

fn records(text: &str, delimiter: u8) -> impl Iterator<Item = csv::Result<StringRecord>> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
    builder.from_reader(text.as_bytes()).into_records()
}

fn is_header(record: &StringRecord) -> bool {
    [Column::Arrival, Column::Duration].iter().all(|needed| record.iter().any(|it| Column::named(it) == *needed))
}

/// A `#` before further values begins no comment: it may be a job's name, or a spreadsheet's error.
fn is_blank_or_comment(record: &StringRecord) -> bool {
    let mut cells = record.iter();
    cells.next().is_none_or(|first| first.is_empty() || first.starts_with('#')) && cells.all(str::is_empty)
}

fn find_delimiter(text: &str) -> Option<u8> {
    let has_header =
        |delimiter: &u8| records(text, *delimiter).take(MOST_TITLE_LINES).flatten().any(|it| is_header(&it));
    b",;\t|".iter().copied().find(has_header)
}

/// Counts lines. The reader's own count is off after a blank line or a CRLF.
struct Lines<'a> {
    text: &'a str,
    offset: usize,
    line: u64,
}

impl Lines<'_> {
    /// The line on which `record` begins. Records must come in order.
    fn of(&mut self, record: &StringRecord) -> u64 {
        let bytes = self.text.as_bytes();
        let after_last = record.position().map_or(self.offset, |position| position.byte() as usize);
        let start = after_last + bytes[after_last..].iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
        self.line += line_breaks(&bytes[self.offset..start]);
        self.offset = start;
        self.line
    }
}

struct Header {
    headings: StringRecord,
    columns: Vec<Column>,
}

impl Header {
    fn new(headings: StringRecord, place: &Place) -> Result<Self, Error> {
        let columns: Vec<Column> = headings.iter().map(Column::named).collect();
        for (at, column) in columns.iter().enumerate().filter(|(_, column)| **column != Column::Unknown) {
            if let Some(earlier) = columns[..at].iter().position(|other| other == column) {
                let (first, second) = (&headings[earlier], &headings[at]);
                return Err(Error::at(place, format_args!("the columns {first:?} and {second:?} mean the same")));
            }
        }
        if !columns.iter().any(|column| matches!(column, Column::Requests | Column::Request(_))) {
            return Err(Error::at(place, "no column says what a job requests: add gpus, cpu, memory or requests"));
        }
        Ok(Self { headings, columns })
    }

    fn ignored(self) -> Vec<String> {
        let unknown = self.headings.iter().zip(&self.columns).filter(|(_, column)| **column == Column::Unknown);
        unknown.filter(|(heading, _)| !heading.is_empty()).map(|(heading, _)| format!("{heading:?}")).collect()
    }

    fn row(&self, record: &StringRecord, place: Place) -> Result<Row, Error> {
        let named = self.headings.len() - self.headings.iter().rev().take_while(|it| it.is_empty()).count();
        if record.len() < named || record.iter().skip(named).any(|cell| !cell.is_empty()) {
            let cause = format!("it has {}, and the header has {named} columns", count(record.len(), "value"));
            return Err(Error::at(place, cause));
        }
        let mut row = Row {
            place,
            name: None,
            namespace: None,
            queue: None,
            arrival: ArrivalTime::AfterStart(0),
            duration: None,
            deadline: None,
            members: 1,
            priority: None,
            requests: BTreeMap::new(),
        };
        for ((column, heading), text) in self.columns.iter().zip(&self.headings).zip(record) {
            row.set(column, text)
                .map_err(|cause| Error::at(&row.place, format_args!("{heading}: {text:.80?} {cause}")))?;
        }
        Ok(row)
    }
}

impl Row {
    fn set(&mut self, column: &Column, text: &str) -> Result<(), &'static str> {
        match column {
            Column::Arrival => self.arrival = cells::arrival(text)?,
            Column::Duration if text.eq_ignore_ascii_case("forever") => self.duration = None,
            Column::Duration => self.duration = Some(cells::duration(text)?),
            _ if text.is_empty() => {}
            Column::Deadline => self.deadline = Some(cells::duration(text)?),
            Column::Members => {
                self.members = Some(cells::whole_number(text)?).filter(|it| *it > 0).ok_or("is less than 1")?;
            }
            Column::Priority => self.priority = Some(cells::whole_number(text)?),
            Column::Name => self.name = Some(text.into()),
            Column::Namespace => self.namespace = Some(cells::object_name(text)?),
            Column::Queue => self.queue = Some(cells::object_name(text)?),
            Column::Request(resource) => self.request(resource, text)?,
            Column::Requests => {
                for pair in text.split([' ', ',', ';']).filter(|pair| !pair.is_empty()) {
                    let (name, amount) = pair.split_once('=').ok_or("is not a list such as cpu=8 nvidia.com/gpu=1")?;
                    self.request(&resource(name).ok_or("names a resource that nodes cannot have")?, amount)?;
                }
            }
            Column::Unknown => {}
        }
        Ok(())
    }

    fn request(&mut self, resource: &Resource, text: &str) -> Result<(), &'static str> {
        match self.requests.insert(resource.as_str().into(), cells::request(resource, text)?) {
            Some(_) => Err("names a resource that the job requests already"),
            None => Ok(()),
        }
    }
}
