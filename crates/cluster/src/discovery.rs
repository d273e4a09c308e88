//! Which optional kinds the server has. One request answers for all of them, and is empty when nothing has changed.

use std::sync::Arc;
use std::time::Duration;

use http::header::{ACCEPT, ETAG, IF_NONE_MATCH};
use http::{HeaderValue, StatusCode};
use serde::Deserialize;
use stowage_model::{Api, Name};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep_until};

use crate::backoff::retry;
use crate::client::{Call, CallError, Client};
use crate::paths::Resource;

/// How long an answer is trusted, and so how often the server is asked while a kind is absent.
const FRESH_FOR: Duration = Duration::from_secs(2);
const AGGREGATED: HeaderValue = HeaderValue::from_static(
    "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
     application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList",
);
/// The newest Kubernetes 1.x whose scheduling rules are known.
const NEWEST_MINOR: u32 = 37;

#[derive(Default, Deserialize)]
struct Groups {
    items: Vec<Group>,
}

#[derive(Deserialize)]
struct Group {
    metadata: Named,
    #[serde(default)]
    versions: Vec<GroupVersion>,
}

#[derive(Deserialize)]
struct Named {
    #[serde(default, alias = "resource")]
    name: Name,
}

#[derive(Deserialize)]
struct GroupVersion {
    version: Name,
    #[serde(default)]
    resources: Vec<Named>,
}

impl Groups {
    /// The versions in which a kind is served.
    fn versions(&self, group: &str, plural: &str) -> impl Iterator<Item = &Name> {
        let all = self.items.iter().filter(move |it| it.metadata.name == group).flat_map(|it| &it.versions);
        all.filter(move |it| it.resources.iter().any(|resource| resource.name == plural)).map(|it| &it.version)
    }

    fn find(&self, api: &'static Api) -> Option<Resource> {
        let is_served = |version: &&&str| self.versions(api.group, api.plural).any(|served| served == **version);
        api.versions.iter().find(is_served).map(|version| Resource { api, version })
    }
}

struct Known {
    groups: Groups,
    tag: Option<HeaderValue>,
    stale_at: Instant,
}

pub(crate) struct Discovery {
    client: Client,
    known: Mutex<Known>,
}

impl Discovery {
    pub(crate) fn new(client: Client) -> Arc<Self> {
        let known = Known { groups: Groups::default(), tag: None, stale_at: Instant::now() };
        Arc::new(Self { client, known: Mutex::new(known) })
    }

    /// `api` in the best version that the server has, if it has one.
    pub(crate) async fn resolve(&self, api: &'static Api) -> Result<Option<Resource>, CallError> {
        if !api.optional {
            return Ok(Some(Resource::of(api)));
        }
        Ok(self.current().await?.groups.find(api))
    }

    /// Whether the server has this kind, in any version.
    pub(crate) async fn serves(&self, group: &str, plural: &str) -> Result<bool, CallError> {
        Ok(group.is_empty() || self.current().await?.groups.versions(group, plural).next().is_some())
    }

    async fn current(&self) -> Result<MutexGuard<'_, Known>, CallError> {
        let mut known = self.known.lock().await;
        if Instant::now() >= known.stale_at {
            let mut call = Call::get("/apis".to_owned()).header(ACCEPT, AGGREGATED);
            if let Some(tag) = &known.tag {
                call = call.header(IF_NONE_MATCH, tag.clone());
            }
            let response = self.client.exchange(call).await?;
            if response.status() == StatusCode::NOT_MODIFIED {
                response.text().await?;
            } else {
                let tag = response.headers().get(ETAG).cloned();
                let text = response.successful().await?.text().await?;
                known.groups = serde_json::from_str(&text).map_err(CallError::malformed)?;
                known.tag = tag;
            }
            known.stale_at = Instant::now() + FRESH_FOR;
        }
        Ok(known)
    }

    /// Waits until [`Discovery::resolve`] may have another answer.
    pub(crate) async fn expiry(&self) {
        let stale_at = self.known.lock().await.stale_at;
        sleep_until(stale_at).await;
    }
}

/// Logs the server's version, with a warning if it may have rules that we do not know.
pub(crate) async fn check_version(client: Client) {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Version {
        git_version: String,
    }
    match retry(u32::MAX, CallError::is_transient, || client.json(Call::get("/version".to_owned()))).await {
        Ok(Version { git_version }) if is_newer(&git_version) => {
            tracing::warn!(
                "Kubernetes {git_version} is newer than 1.{NEWEST_MINOR}, the newest that this stowage knows: \
                     scheduling rules added since are not applied"
            );
        }
        Ok(Version { git_version }) => tracing::info!("connected to Kubernetes {git_version}"),
        Err(failure) => tracing::warn!("cannot read the server's version: {failure}"),
    }
}

fn is_newer(git_version: &str) -> bool {
    let mut numbers = git_version.trim_start_matches('v').split('.').map(|number| number.parse().unwrap_or(0u32));
    (numbers.next(), numbers.next()) > (Some(1), Some(NEWEST_MINOR))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_best_version_that_has_the_kind_is_chosen() {
        const RULES: Api = Api::v1("a.io", "Rule", "rules").optional(&["v1", "v1beta2", "v1beta1"]);
        const ABSENT: Api = Api::v1("b.io", "Rule", "rules").optional(&["v1"]);
        let version = |version, plural| json!({"version": version, "resources": [{"resource": plural}]});
        let versions = [version("v1", "claims"), version("v1beta1", "rules"), version("v1beta2", "rules")];
        let groups = json!({"items": [{"metadata": {"name": "a.io"}, "versions": versions}]});
        let groups: Groups = serde_json::from_str(&groups.to_string()).unwrap();
        assert_eq!(groups.find(&RULES).map(|found| found.version), Some("v1beta2"));
        assert_eq!(groups.find(&ABSENT), None);
    }

    #[test]
    fn only_a_later_minor_or_major_is_newer() {
        let newer = ["v1.34.3", "v1.37.9-eks-1", "v1.38.0-gke.1", "v2.0.0", "odd"].map(is_newer);
        assert_eq!(newer, [false, false, true, true, false]);
    }
}
