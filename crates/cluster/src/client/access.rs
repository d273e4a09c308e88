//! Finds the server and the credentials, and makes connections to it.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use http::Uri;
use hyper::rt::{Read, Write};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::client::proxy::matcher::Matcher;
use kube::Config;
use kube::client::ConfigExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceExt};

use crate::error::{Error, unusable};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const KEEPALIVE: Duration = Duration::from_secs(30);

pub(super) trait Stream: Read + Write + Unpin + Send {}
impl<T: Read + Write + Unpin + Send> Stream for T {}

/// Opens a connection, through any proxy, and secures it.
pub(super) type Dialer = BoxCloneSyncService<Uri, Box<dyn Stream>, BoxError>;

/// The scheduler's cluster: the named one, or its pod's. It never starts on whatever cluster a shell points at.
pub(crate) async fn scheduler_config(file: Option<&Path>, server: Option<&str>) -> Result<Config, Error> {
    let server =
        server.map(|url| url.parse().map_err(|error| unusable(&format!("cannot use the server {url}"), &error)));
    let server: Option<Uri> = server.transpose()?;
    let mut config = match (file, &server) {
        (Some(file), _) => from_file(file, None).await?,
        (None, Some(server)) => Config::new(server.clone()),
        (None, None) => Config::incluster().map_err(|error| {
            unusable("name a kubeconfig with --kubeconfig or clientConnection.kubeconfig, or run in a pod", &error)
        })?,
    };
    config.cluster_url = server.unwrap_or(config.cluster_url);
    Ok(without_ambient_proxy(config))
}

/// The named cluster, or the one that kubectl would use.
pub(crate) async fn user_config(file: Option<&Path>, context: Option<&str>) -> Result<Config, Error> {
    let what = "cannot use the default kubeconfig";
    let config = match (file, context) {
        (Some(file), _) => from_file(file, context).await?,
        (None, Some(_)) => {
            Config::from_kubeconfig(&in_context(context)).await.map_err(|error| unusable(what, &error))?
        }
        (None, None) => Config::infer().await.map_err(|error| unusable(what, &error))?,
    };
    Ok(without_ambient_proxy(config))
}

async fn from_file(file: &Path, context: Option<&str>) -> Result<Config, Error> {
    let load = async { Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &in_context(context)).await };
    load.await.map_err(|error| unusable(&format!("cannot use the kubeconfig {}", file.display()), &error))
}

fn in_context(context: Option<&str>) -> KubeConfigOptions {
    KubeConfigOptions { context: context.map(str::to_owned), ..KubeConfigOptions::default() }
}

/// kube applies `HTTPS_PROXY` to every server. Kubernetes' own clients spare plain HTTP and this machine.
pub(crate) fn without_ambient_proxy(mut config: Config) -> Config {
    let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    let is_ambient = |name| std::env::var(name).ok().and_then(|url| url.parse().ok()) == config.proxy_url;
    if (is_local || !is_secure(&config.cluster_url)) && ["HTTPS_PROXY", "https_proxy"].into_iter().any(is_ambient) {
        config.proxy_url = None;
    }
    config
}

fn is_secure(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}

pub(super) fn dialer(config: &Config) -> Result<Dialer, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let Some(url) = &config.proxy_url else { return secured(config, tcp) };
    let proxy = Matcher::builder().all(url.to_string()).build_lossy().intercept(&config.cluster_url);
    let proxy = proxy.ok_or("the proxy's URL must start with http, https or socks5")?;
    let address = proxy.uri().clone();
    if address.scheme_str().is_some_and(|scheme| scheme.starts_with("socks5")) {
        let socks = SocksV5::new(address, tcp);
        return match proxy.raw_auth() {
            Some((user, password)) => secured(config, socks.with_auth(user.to_owned(), password.to_owned())),
            None => secured(config, socks),
        };
    }
    let mut to_proxy = config.clone();
    to_proxy.tls_server_name = None;
    let tunnel = Tunnel::new(address, to_proxy.rustls_https_connector_with_connector(tcp)?);
    match proxy.basic_auth() {
        Some(credentials) => secured(config, tunnel.with_auth(credentials.clone())),
        None => secured(config, tunnel),
    }
}

fn secured<S>(config: &Config, transport: S) -> Result<Dialer, BoxError>
where
    S: Service<Uri, Response: Stream + Connection + 'static, Error: Into<BoxError>, Future: Send + 'static>,
    S: Clone + Send + Sync + 'static,
{
    fn boxed(stream: impl Stream + 'static) -> Box<dyn Stream> {
        Box::new(stream)
    }
    Ok(if is_secure(&config.cluster_url) {
        Dialer::new(config.rustls_https_connector_with_connector(transport)?.map_response(boxed))
    } else {
        Dialer::new(transport.map_response(boxed).map_err(Into::into))
    })
}
