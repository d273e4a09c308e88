//! A replay as JSON, for programs.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::{Value, json};
use stowage_model::Name;

use super::replay_summary::Summary;
use crate::Replay;
use crate::replay::figures::in_units;
use crate::replay::history::PodRun;

#[derive(Serialize)]
struct Entry<'a> {
    pod: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    gang: Option<&'a Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    queue: Option<&'a Name>,
    arrived: i64,
    runs: &'a [PodRun],
    message: Option<&'a str>,
}

impl Replay {
    /// Writes the answer as JSON, a pod to a line.
    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        out.write_all(b"{\"pods\":[")?;
        for (at, history) in self.pods.iter().enumerate() {
            out.write_all(if at == 0 { b"\n" } else { b",\n" })?;
            let entry = Entry {
                pod: history.pod.to_string(),
                gang: history.gang.as_ref().map(|gang| &gang.name),
                queue: history.queue.as_ref(),
                arrived: history.arrived,
                runs: &history.runs,
                message: history.message.as_deref(),
            };
            serde_json::to_writer(&mut *out, &entry)?;
        }
        let Summary { resource, total, queues, sizes, busy, .. } = Summary::of(self);
        let with = |figures, key: &str, value: Value| {
            let mut entry = json!(figures);
            entry[key] = value;
            entry
        };
        let queues: Value = queues.iter().map(|(queue, figures)| with(figures, "queue", json!(queue))).collect();
        let sizes = sizes.iter().map(|(most, figures)| with(figures, "upTo", in_units(resource, *most).into()));
        let mut summary = with(&total, "resource", resource.as_str().into());
        summary["seconds"] = self.end.into();
        summary["busyPercent"] = json!(busy);
        let remarks = self.remarks();
        let rest = json!({
            "queues": queues,
            "sizes": sizes.collect::<Value>(),
            "summary": summary,
            "warnings": remarks.warnings,
            "notes": remarks.notes,
        });
        out.write_all(b"]")?;
        rest.as_object().into_iter().flatten().try_for_each(|(key, value)| write!(out, ",\n\"{key}\":{value}"))?;
        out.write_all(b"}\n")
    }
}
