//! Reads one context of a kubeconfig.

use std::net::IpAddr;

use kube::Config;
use kube::config::Kubeconfig;

use super::error::AccessError;

/// The settings of `context`, or of the current context.
pub(crate) fn config_from(mut kubeconfig: Kubeconfig, context: Option<&str>) -> Result<Config, AccessError> {
    if let Some(context) = context {
        kubeconfig.current_context = Some(context.to_owned());
    }
    let authority_file = authority_file(&kubeconfig).map(Into::into);
    let mut config = Config::try_from(kubeconfig)?;
    // kube keeps only the file's content, and we need its path to see it renewed.
    config.root_cert_file = authority_file;
    Ok(config)
}

/// The current cluster's `certificate-authority`, unless `certificate-authority-data` overrides it.
fn authority_file(kubeconfig: &Kubeconfig) -> Option<&str> {
    let current = kubeconfig.current_context.as_ref()?;
    let context = kubeconfig.contexts.iter().find(|named| named.name == *current)?.context.as_ref()?;
    let cluster = kubeconfig.clusters.iter().find(|named| named.name == context.cluster)?.cluster.as_ref()?;
    cluster.certificate_authority.as_deref().filter(|_| cluster.certificate_authority_data.is_none())
}

/// kube applies `HTTPS_PROXY` to every server. client-go does not apply it to plain HTTP, or to this machine.
pub(super) fn drop_needless_proxy(config: &mut Config) {
    let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    let is_plain = config.cluster_url.scheme_str() != Some("https");
    let names_the_proxy = |variable| std::env::var(variable).ok().and_then(|url| url.parse().ok()) == config.proxy_url;
    if (is_local || is_plain) && ["HTTPS_PROXY", "https_proxy"].into_iter().any(names_the_proxy) {
        config.proxy_url = None;
    }
}
