//! A replay as JSON, for programs.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::json;

use super::Replay;
use super::history::{PodHistory, PodRun};

#[derive(Serialize)]
struct Entry<'a> {
    pod: String,
    arrived: i64,
    runs: &'a [PodRun],
    message: Option<&'a str>,
}

impl Replay {
    /// Writes the answer as JSON, a pod to a line.
    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        out.write_all(b"{\"pods\":[")?;
        for (at, PodHistory { pod, arrived, runs, message }) in self.pods.iter().enumerate() {
            out.write_all(if at == 0 { b"\n" } else { b",\n" })?;
            let entry = Entry { pod: pod.to_string(), arrived: *arrived, runs, message: message.as_deref() };
            serde_json::to_writer(&mut *out, &entry)?;
        }
        let remarks = self.remarks();
        writeln!(out, "],\n\"warnings\":{},\n\"notes\":{}}}", json!(remarks.warnings), json!(remarks.notes))
    }
}
