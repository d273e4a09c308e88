//! One read-only look at a cluster, for the offline commands.

use std::path::Path;

use stowage_model::Api;

use crate::client::{Client, Failure, user_config};
use crate::discovery::Discovery;
use crate::error::Error;
use crate::watch::{LONGEST_LIST_PATIENCE, list};

/// The JSON of each object in a cluster. The items of built-in kinds carry no `kind` or `apiVersion`.
#[derive(Debug)]
pub struct Snapshot {
    /// The namespace of the kubeconfig's context.
    pub namespace: String,
    /// The pods.
    pub pods: Vec<String>,
    /// The nodes.
    pub nodes: Vec<String>,
    /// For each API asked for, its objects or why they cannot be listed. An optional one that is absent has none.
    pub others: Vec<Result<Vec<String>, String>>,
}

/// Lists pods, nodes and `apis`. With no `kubeconfig` it looks where kubectl does. It blocks, and never writes.
pub fn snapshot(kubeconfig: Option<&Path>, context: Option<&str>, apis: &[&'static Api]) -> Result<Snapshot, Error> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let config = user_config(kubeconfig, context).await?;
        let client = Client::new(&config)?;
        let discovery = Discovery::new(client.clone());
        let failed = |api: &Api, failure| Error::List(api.plural, format!("{}: {failure}", config.cluster_url));
        let objects = async |api| {
            let mut objects = Vec::new();
            if let Some(resource) = discovery.resolve(api).await? {
                let keep = |json: &str| {
                    objects.push(json.to_owned());
                    Ok(())
                };
                list(&client, resource, LONGEST_LIST_PATIENCE, keep).await?;
            }
            Ok::<_, Failure>(objects)
        };
        let pods = objects(&Api::PODS).await.map_err(|failure| failed(&Api::PODS, failure))?;
        let nodes = objects(&Api::NODES).await.map_err(|failure| failed(&Api::NODES, failure))?;
        let mut others = Vec::new();
        for api in apis {
            others.push(match objects(api).await {
                Err(failure) if failure.code().is_none() => return Err(failed(api, failure)),
                listed => listed.map_err(|failure| format!("cannot list {}: {failure}", api.plural)),
            });
        }
        Ok(Snapshot { namespace: config.default_namespace.clone(), pods, nodes, others })
    })
}
