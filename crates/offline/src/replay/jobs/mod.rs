//! Jobs from a CSV file, which is what most schedulers can export. Each row becomes a Job of the input.

mod cells;
mod rows;

use std::io::Read;
use std::time::Duration;

use ahash::AHashMap;
pub use cells::ArrivalTime;
use encoding_rs_io::DecodeReaderBytesBuilder;
use rows::{Row, Table};
use serde_json::{Map, Value, json};
use stowage_model::{Api, Name, Object, Queue};

use crate::controllers::GANG_SIZE;
use crate::error::Place;
use crate::read::{Found, Sink};
use crate::text::some_of;
use crate::timing::RUNS_FOR;
use crate::{Error, Input, edit, kinds, limits};

/// With no Queue in the input, this label of a pod keeps its row's queue, so that the answer is still given by team.
pub const TEAM: &str = "stowage.scheduler/team";

/// The jobs of some CSV files.
#[derive(Default)]
pub struct Jobs {
    rows: Vec<Row>,
    warnings: Vec<String>,
}

/// When each Job arrives, by namespace and name.
pub type Arrivals = AHashMap<(Name, Name), ArrivalTime>;

impl Jobs {
    /// Adds the jobs of a CSV file, which errors call `name`.
    pub fn read(&mut self, name: &str, bytes: impl Read) -> Result<(), Error> {
        let file = Place { source: name.into(), line: 0 };
        let mut text = Vec::new();
        let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        decoded.take(limits::JOBS_BYTES + 1).read_to_end(&mut text).map_err(|cause| Error::at(&file, cause))?;
        if text.len() as u64 > limits::JOBS_BYTES {
            return Err(Error::at(
                &file,
                format_args!("it is larger than the limit of {} MiB", limits::JOBS_BYTES >> 20),
            ));
        }
        let text =
            String::from_utf8(text).map_err(|_| Error::at(&file, "it is not UTF-8 text: save it as CSV UTF-8"))?;
        let Table { rows, ignored } = Table::read(&text, &file)?;
        if !ignored.is_empty() {
            self.warnings.push(format!("{name}: ignored the columns {}", some_of(ignored.iter(), 10)));
        }
        self.rows.extend(rows);
        Ok(())
    }

    /// Adds a Job for each row to `input`, which has all its other objects.
    pub(super) fn add_to(self, input: &mut Input<'_>) -> Result<Arrivals, Error> {
        input.warnings.extend(self.warnings);
        let has_queues = !input.records.all(&Queue::API).is_empty();
        let mut arrivals = Arrivals::new();
        for (index, row) in self.rows.iter().enumerate() {
            let queue = row.queue.as_ref().filter(|_| has_queues);
            if let Some(queue) = queue.filter(|queue| input.records.get(&Queue::API, "", queue).is_none()) {
                let known = some_of(input.records.all(&Queue::API).iter().map(|record| &record.meta.name), 5);
                return Err(Error::at(&row.place, format_args!("no Queue is named {queue:?}. The input has {known}")));
            }
            let namespace = match (&row.namespace, queue) {
                (Some(namespace), _) => namespace.clone(),
                (None, Some(queue)) => namespace_for(queue, &row.place, input)?,
                (None, None) => input.namespace().into(),
            };
            // An export may repeat a name, and a later Job would replace the earlier.
            let mut name = row.name.clone().unwrap_or_else(|| format!("job-{}", index + 1).into());
            while input.records.get(&kinds::JOBS, &namespace, &name).is_some() {
                name = format!("{name}-{}", index + 1).into();
            }
            let label = if has_queues { Queue::LABEL } else { TEAM };
            let template = template(row, label, input.profiles.first());
            let spec = json!({"parallelism": row.members, "completions": row.members, "template": template});
            let job = json!({"metadata": {"namespace": namespace, "name": name}, "spec": spec});
            add(&kinds::JOBS, &job, &row.place, input)?;
            arrivals.insert((namespace, name), row.arrival);
        }
        Ok(arrivals)
    }
}

/// A namespace that may use `queue`. It is made if the input lacks it.
fn namespace_for(queue: &Name, place: &Place, input: &mut Input<'_>) -> Result<Name, Error> {
    let name: Name = format!("queue-{queue}").into();
    if input.records.get(&kinds::NAMESPACES, "", &name).is_none() {
        add(&kinds::NAMESPACES, &json!({"metadata": {"name": name, "labels": {Queue::LABEL: queue}}}), place, input)?;
    }
    Ok(name)
}

fn add(api: &Api, object: &Value, place: &Place, input: &mut Input<'_>) -> Result<(), Error> {
    let api_version = [api.group, api.versions[0]].join("/");
    let api_version = api_version.trim_start_matches('/');
    input.object(Found { api_version, kind: api.kind, json: &edit::json(object), place })
}

fn template(row: &Row, queue_label: &str, scheduler: Option<&Name>) -> Value {
    let labels: Map<_, _> = row.queue.iter().map(|queue| (queue_label.to_owned(), json!(queue))).collect();
    let mut annotations = Map::new();
    if let Some(duration) = row.duration {
        annotations.insert(RUNS_FOR.into(), format!("{}s", duration.as_secs()).into());
    }
    if row.members > 1 {
        annotations.insert(GANG_SIZE.into(), row.members.to_string().into());
    }
    let requests: Map<_, _> = row.requests.iter().map(|(name, it)| (name.to_string(), it.to_string().into())).collect();
    json!({
        "metadata": {"labels": labels, "annotations": annotations},
        "spec": {
            "schedulerName": scheduler,
            "restartPolicy": if row.duration.is_some() { "Never" } else { "Always" },
            "activeDeadlineSeconds": row.deadline.as_ref().map(Duration::as_secs).filter(|seconds| *seconds > 0),
            "priority": row.priority,
            "containers": [{"name": "main", "image": "job", "resources": {"requests": requests, "limits": requests}}],
        },
    })
}
