//! Where objects are on the API server. Names stay text: none can reach another path.

use std::fmt::{Display, Write};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use stowage_model::{Api, Pod};

use crate::client::CallError;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// `text` as a part of a path or a value in a query.
pub(crate) fn escape(text: &str) -> impl Display {
    utf8_percent_encode(text, RESERVED)
}

/// A kind, in a version that the server has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Resource {
    pub(crate) api: &'static Api,
    pub(crate) version: &'static str,
}

impl Resource {
    /// `api` in its best version.
    pub(crate) const fn of(api: &'static Api) -> Self {
        Self { api, version: api.versions[0] }
    }

    pub(crate) fn api_version(&self) -> String {
        if self.api.group.is_empty() { self.version.to_owned() } else { format!("{}/{}", self.api.group, self.version) }
    }

    fn root(&self) -> String {
        let mut path = String::with_capacity(128);
        match self.api.group {
            "" => path.extend(["/api/", self.version]),
            group => path.extend(["/apis/", group, "/", self.version]),
        }
        path
    }

    /// Its objects in all namespaces.
    pub(crate) fn all(&self) -> String {
        self.root() + "/" + self.api.plural
    }

    /// Where one is created.
    pub(crate) fn collection(&self, namespace: &str) -> Result<String, CallError> {
        let mut path = self.root();
        if self.api.namespaced {
            path.push_str("/namespaces");
            push_name(&mut path, namespace)?;
        }
        Ok(path + "/" + self.api.plural)
    }

    pub(crate) fn object(&self, namespace: &str, name: &str) -> Result<String, CallError> {
        let mut path = self.collection(namespace)?;
        push_name(&mut path, name)?;
        Ok(path)
    }
}

pub(crate) fn pod(pod: &Pod) -> Result<String, CallError> {
    Resource::of(&Api::PODS).object(pod.namespace(), &pod.name)
}

fn push_name(path: &mut String, name: &str) -> Result<(), CallError> {
    // The server unescapes a path before it splits it, so escaping does not make these harmless.
    if matches!(name, "" | "." | "..") || name.contains('/') {
        return Err(CallError::Unsent(format!("{name:?} is not the name of an object")));
    }
    write!(path, "/{}", escape(name)).expect("writing to a string cannot fail");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_inside_their_segment() {
        let pods = Resource::of(&Api::PODS);
        assert_eq!(pods.object("a", "b?c#d e").unwrap(), "/api/v1/namespaces/a/pods/b%3Fc%23d%20e");
        for name in ["", ".", "..", "b/status"] {
            assert!(pods.object("a", name).is_err() && pods.object(name, "b").is_err(), "{name:?}");
        }
        const CLASSES: Api = Api::v1("storage.k8s.io", "StorageClass", "storageclasses");
        assert_eq!(Resource::of(&CLASSES).object("", "a.b").unwrap(), "/apis/storage.k8s.io/v1/storageclasses/a.b");
    }
}
