//! Makes the client for the API server that a command is to use.

use std::io::ErrorKind;
use std::path::Path;

use kube::Config;
use kube::config::{Kubeconfig, KubeconfigError};

use crate::client::{Client, config_from, parse_url, redact_url};
use crate::error::Error;

/// The scheduler's cluster: the named one, or its pod's. It never starts on whatever cluster a shell points at.
pub(crate) fn scheduler_client(file: Option<&Path>, server: Option<&str>) -> Result<Client, Error> {
    let parse = |url| parse_url(url).map_err(|cause| Error::Server { url: redact_url(url), cause });
    let server = server.map(parse).transpose()?;
    let mut config = match (file, &server) {
        (Some(file), _) => from_file(file, None)?,
        (None, Some(server)) => Config::new(server.clone()),
        (None, None) => Config::incluster().map_err(|error| Error::NoCluster(error.into()))?,
    };
    if let Some(server) = server {
        config.cluster_url = server;
    }
    client_for(config)
}

/// The named cluster, or the one that kubectl would use. Returns the context's namespace too.
pub(crate) fn user_client(file: Option<&Path>, context: Option<&str>) -> Result<(Client, String), Error> {
    let config = match file {
        Some(file) => from_file(file, context)?,
        None => from_environment(context)?,
    };
    let namespace = config.default_namespace.clone();
    let compresses_lists = !config.disable_compression;
    let mut client = client_for(config)?;
    client.compresses_lists = compresses_lists;
    Ok((client, namespace))
}

fn from_file(file: &Path, context: Option<&str>) -> Result<Config, Error> {
    let load = || config_from(Kubeconfig::read_from(file)?, context);
    load().map_err(|cause| Error::Kubeconfig(file.to_owned(), cause))
}

/// `$KUBECONFIG` or `~/.kube/config`, and failing those the pod's service account.
fn from_environment(context: Option<&str>) -> Result<Config, Error> {
    let loaded = match Kubeconfig::read() {
        Ok(kubeconfig) => config_from(kubeconfig, context).map_err(Error::DefaultKubeconfig),
        Err(KubeconfigError::ReadConfig(cause, file)) if cause.kind() == ErrorKind::NotFound => {
            Err(Error::NoKubeconfig(file))
        }
        Err(KubeconfigError::FindPath) => Err(Error::NoKubeconfig("~/.kube/config".into())),
        Err(cause) => Err(Error::DefaultKubeconfig(cause.into())),
    };
    match loaded {
        Err(cause) if context.is_none() => Config::incluster().map_err(|_| cause),
        result => result,
    }
}

fn client_for(config: Config) -> Result<Client, Error> {
    let url = redact_url(&config.cluster_url.to_string());
    Client::new(config).map_err(|cause| Error::Server { url, cause })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_mistake_in_a_kubeconfig_shows_a_credential() {
        let kubeconfig = |server: &str, user: &str| {
            format!(
                "clusters: [{{name: c, cluster: {{server: '{server}'}}}}]\n\
                 contexts: [{{name: c, context: {{cluster: c, user: u}}}}]\n\
                 current-context: c\nusers:\n- name: u\n  user:\n    {user}\n"
            )
        };
        let server = "https://127.0.0.1:1";
        for text in [
            kubeconfig(server, "token: open-sesame\n     misplaced: [1"),
            kubeconfig(server, "open-sesame"),
            kubeconfig(server, "token: [open-sesame]"),
            kubeconfig(server, "token: \"open-sesame\\nmore\""),
            kubeconfig(server, "{client-certificate-data: open-sesame, client-key-data: open-sesame}"),
            kubeconfig(server, "exec: {command: sh, args: [-c, 'echo open-sesame; exit 1']}"),
            kubeconfig(server, "exec: {command: sh, args: [-c, 'echo status: open-sesame']}"),
            kubeconfig("https://me:open-sesame@127.0.0.1:1", "tokenFile: absent"),
            kubeconfig("https://me:open-sesame/more@127.0.0.1:1", "{}"),
            kubeconfig("https://me:open-sesame more@127.0.0.1:1", "{}"),
        ] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, &text).unwrap();
            let Err(error) = scheduler_client(Some(file.path()), None) else { panic!("accepted {text}") };
            assert!(!error.to_string().contains("sesame"), "{error}");
        }
    }
}
