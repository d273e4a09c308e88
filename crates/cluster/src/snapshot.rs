//! One read-only look at a cluster, for the offline commands.

use std::path::Path;

use stowage_model::Api;

use crate::client::CallError;
use crate::connect::user_client;
use crate::discovery::Discovery;
use crate::error::Error;
use crate::watch::{LONGEST_LIST_TIMEOUT, list};

/// What is known of a cluster besides its objects.
#[derive(Debug)]
pub struct Snapshot {
    /// The namespace of the kubeconfig's context.
    pub namespace: String,
    /// The kinds that the server would not list, each with the cause. Pods and nodes are never among them.
    pub unavailable: Vec<(&'static Api, String)>,
}

/// Lists `apis`, and gives `each` the JSON of one object at a time, which for a built-in kind lacks `kind` and
/// `apiVersion`. With no `kubeconfig` it looks where kubectl does. It blocks, and never writes.
pub fn snapshot(
    kubeconfig: Option<&Path>,
    context: Option<&str>,
    apis: &[&'static Api],
    mut each: impl FnMut(&'static Api, &str),
) -> Result<Snapshot, Error> {
    let (client, namespace) = user_client(kubeconfig, context)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let discovery = Discovery::new(client.clone());
        let mut read = async |api| {
            if let Some(resource) = discovery.resolve(api).await? {
                let keep = |json: &str| {
                    each(api, json);
                    Ok(())
                };
                list(&client, resource, LONGEST_LIST_TIMEOUT, keep).await?;
            }
            Ok::<_, CallError>(())
        };
        let mut unavailable = Vec::new();
        for &api in apis {
            let Err(failure) = read(api).await else { continue };
            if failure.code().is_none() || [Api::PODS, Api::NODES].contains(api) {
                return Err(Error::List { resource: api.plural, url: client.url(), cause: failure });
            }
            unavailable.push((api, format!("cannot list {}: {failure}", api.plural)));
        }
        Ok(Snapshot { namespace, unavailable })
    })
}
