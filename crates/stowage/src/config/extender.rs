//! `extenders`: HTTP services that have a say in decisions.

use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};
use stowage_cluster::{ExtenderOptions, ExtenderTls, redact_url};
use stowage_model::{Name, Resource};

use super::connection::{given, go_duration};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

/// One of `extenders`. A verb that is absent is never called.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields, expecting = "a map")]
pub struct Extender {
    /// The address, to which a slash and the verb are added. A password in it is never written out.
    #[serde(serialize_with = "redacted")]
    pub url_prefix: String,
    /// The verb that rules out nodes.
    #[serde(deserialize_with = "given")]
    pub filter_verb: Option<String>,
    /// The verb that scores nodes.
    #[serde(deserialize_with = "given")]
    pub prioritize_verb: Option<String>,
    /// The verb that narrows the candidates for preemption.
    #[serde(deserialize_with = "given")]
    pub preempt_verb: Option<String>,
    /// The verb that binds.
    #[serde(deserialize_with = "given")]
    pub bind_verb: Option<String>,
    /// The weight of its scores.
    pub weight: u32,
    /// `enableHTTPS`.
    #[serde(rename = "enableHTTPS")]
    pub enable_https: bool,
    /// `tlsConfig`.
    pub tls_config: ExtenderTls,
    /// The longest that a call may take; never 0.
    #[serde(with = "go_duration")]
    pub http_timeout: Duration,
    /// It is sent the names of nodes, and not whole Nodes.
    pub node_cache_capable: bool,
    /// It hears only of pods that ask for one of these; if there are none, of all pods.
    pub managed_resources: Vec<ManagedResource>,
    /// Scheduling goes on without it when it fails.
    pub ignorable: bool,
}

fn redacted<S: Serializer>(url: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&redact_url(url))
}

/// serde quotes a text that stands where a map or a list belongs, which may be an extender's URL with its password.
pub(super) fn redact_quoted_urls(message: &str) -> String {
    let redact = |part: &str| if part.contains("://") { redact_url(part) } else { part.to_owned() };
    message.split('"').map(redact).collect::<Vec<_>>().join("\"")
}

/// An extended resource that an extender looks after.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a map")]
pub struct ManagedResource {
    /// Its name.
    pub name: Name,
    /// NodeResourcesFit does not check it.
    #[serde(default)]
    pub ignored_by_scheduler: bool,
}

impl Extender {
    pub(super) fn filters(&self) -> bool {
        self.filter_verb.is_some() || self.prioritize_verb.is_some()
    }

    pub(super) fn for_engine(&self) -> stowage_engine::Extender {
        stowage_engine::Extender {
            managed_resources: self.managed_resources.iter().map(|resource| resource.name.clone()).collect(),
            filters: self.filters(),
            reviews_victims: self.preempt_verb.is_some(),
            binds: self.bind_verb.is_some(),
        }
    }

    pub(crate) fn for_calls(&self) -> ExtenderOptions {
        ExtenderOptions {
            url_prefix: self.url_prefix.clone(),
            filter_verb: self.filter_verb.clone(),
            prioritize_verb: self.prioritize_verb.clone(),
            preempt_verb: self.preempt_verb.clone(),
            bind_verb: self.bind_verb.clone(),
            weight: self.weight.into(),
            timeout: self.http_timeout,
            node_cache_capable: self.node_cache_capable,
            ignorable: self.ignorable,
            tls: self.tls_config.clone(),
        }
    }

    fn check(&self, earlier: &[Self]) -> Result<(), String> {
        let is_called = self.filters() || self.preempt_verb.is_some() || self.bind_verb.is_some();
        if is_called && !["http://", "https://"].iter().any(|scheme| self.url_prefix.starts_with(scheme)) {
            return Err("urlPrefix: it must begin with http:// or https://".into());
        }
        if self.prioritize_verb.is_some() && self.weight == 0 {
            return Err("weight: an extender with a prioritizeVerb needs a weight of at least 1".into());
        }
        if self.bind_verb.is_some() && earlier.iter().any(|other| other.bind_verb.is_some()) {
            return Err("bindVerb: only one extender can bind".into());
        }
        for (at, ManagedResource { name, .. }) in self.managed_resources.iter().enumerate() {
            let mut others = earlier.iter().flat_map(|it| &it.managed_resources).chain(&self.managed_resources[..at]);
            if !Resource::is_extended(name) {
                return Err(format!("managedResources: {name:?} is not an extended resource, such as example.com/gpu"));
            } else if others.any(|other| other.name == *name) {
                return Err(format!("managedResources: {name:?} is listed twice"));
            }
        }
        Ok(())
    }
}

pub(super) fn check_and_order(extenders: &mut [Extender]) -> Result<(), String> {
    for at in 0..extenders.len() {
        extenders[at].check(&extenders[..at]).map_err(|cause| format!("extenders[{at}].{cause}"))?;
        if extenders[at].http_timeout.is_zero() {
            extenders[at].http_timeout = DEFAULT_TIMEOUT;
        }
    }
    extenders.sort_by_key(|extender| extender.ignorable);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_used_but_not_written_out() {
        let extender = Extender { url_prefix: "https://me:secret@x.invalid/a".into(), ..Extender::default() };
        assert_eq!(extender.for_calls().url_prefix, extender.url_prefix);
        assert_eq!(serde_json::json!(extender)["urlPrefix"], "https://xxxxx@x.invalid/a");
    }

    #[test]
    fn a_misplaced_url_is_quoted_without_its_password() {
        let document = serde_json::json!({"extenders": ["https://me:secret@x.invalid"]});
        let error = crate::config::Config::read(&document, &crate::registry()).err().unwrap();
        assert!(error.contains(r#"string "https://xxxxx@x.invalid", expected a map"#), "{error}");
    }
}
