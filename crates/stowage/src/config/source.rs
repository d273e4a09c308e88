//! Finds the configuration in a file: by itself, among other manifests, or inside a ConfigMap.

use std::io::Read;

use serde_json::Value;

use super::{API_VERSION, KIND};

const MAX_BYTES: u64 = 16 << 20;

/// The one configuration in `source`, without its null fields.
pub(super) fn find(source: impl Read) -> Result<Value, String> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(format!("the file is larger than {} MiB", MAX_BYTES >> 20));
    }
    let mut found = Vec::new();
    for document in documents(&bytes)? {
        collect(document, &mut found)?;
    }
    let mut configuration = match found.len() {
        0 => return Err(format!("no document has `kind: {KIND}`, and no ConfigMap holds one")),
        1 => found.remove(0),
        many => return Err(format!("there are {many} documents of the kind {KIND}: keep one")),
    };
    match configuration["apiVersion"].as_str() {
        Some(API_VERSION) => {}
        Some(other) => {
            return Err(format!(
                "apiVersion {other} is not supported. To upgrade, change it to {API_VERSION}, run `stowage config` \
                 on the file, and remove each retired field or plugin that it names"
            ));
        }
        None => return Err(format!("apiVersion is missing: add `apiVersion: {API_VERSION}`")),
    }
    drop_nulls(&mut configuration);
    Ok(configuration)
}

fn documents(mut bytes: &[u8]) -> Result<Vec<Value>, String> {
    serde_saphyr::read(&mut bytes).collect::<Result<_, _>>().map_err(|error| error.without_snippet().to_string())
}

fn collect(mut document: Value, found: &mut Vec<Value>) -> Result<(), String> {
    match document["kind"].as_str() {
        Some(KIND) => found.push(document),
        Some("List") => {
            let items = document["items"].as_array_mut().map(std::mem::take).unwrap_or_default();
            items.into_iter().try_for_each(|item| collect(item, found))?;
        }
        Some("ConfigMap") => {
            for (key, entry) in document["data"].as_object().into_iter().flatten() {
                // Other entries may be anything, even prose that mentions the kind.
                let declares = |text: &&str| text.lines().any(|line| line.contains("kind") && line.contains(KIND));
                let Some(text) = entry.as_str().filter(declares) else { continue };
                let inner =
                    documents(text.as_bytes()).map_err(|cause| format!("the ConfigMap entry {key}: {cause}"))?;
                found.extend(inner.into_iter().filter(|it| it["kind"] == KIND));
            }
        }
        _ => {}
    }
    Ok(())
}

/// To Kubernetes, a field without a value is an absent one.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
