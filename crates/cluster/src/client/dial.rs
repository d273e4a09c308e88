//! Opens connections: TCP, then any proxy, then TLS.

use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use hyper::rt::{Read, Write};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::client::proxy::matcher::Matcher;
use kube::Config;
use kube::client::ConfigExt;
use tokio_rustls::rustls::ClientConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::SingleCertAndKey;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceExt};

use super::error::AccessError;
use crate::certificate::{certified_key, crypto_provider};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const KEEPALIVE: Duration = Duration::from_secs(30);

pub(crate) trait Stream: Read + Write + Unpin + Send {}
impl<T: Read + Write + Unpin + Send> Stream for T {}

pub(crate) type Dialer = BoxCloneSyncService<Uri, Box<dyn Stream>, BoxError>;

/// The parts of the TLS settings that can be renewed, as PEM.
#[derive(Default, PartialEq)]
pub(super) struct Certificates {
    /// The authorities to trust, if they come from a file.
    pub(super) authorities: Option<Vec<u8>>,
    pub(super) client_certificate: Option<Vec<u8>>,
    pub(super) client_key: Option<Vec<u8>>,
}

/// Whether the server or a proxy on the way may ask for TLS.
pub(super) fn may_use_tls(config: &Config) -> bool {
    config.cluster_url.scheme_str() == Some("https") || config.proxy_url.is_some()
}

pub(super) fn dialer(config: &Config, certificates: &Certificates) -> Result<Dialer, AccessError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    if !may_use_tls(config) {
        return Ok(erased(tcp));
    }
    let tls = tls_config(config, certificates)?;
    let Some(url) = &config.proxy_url else { return secured(config, tls, tcp) };
    let proxy = Matcher::builder().all(url.to_string()).build_lossy().intercept(&config.cluster_url);
    let proxy = proxy.ok_or(AccessError::InvalidProxyUrl)?;
    let address = proxy.uri().clone();
    if address.scheme_str().is_some_and(|scheme| scheme.starts_with("socks5")) {
        let mut socks = SocksV5::new(address, tcp);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.to_owned(), password.to_owned());
        }
        return secured(config, tls, socks);
    }
    let mut tunnel = Tunnel::new(address, https(tls.clone(), None, tcp)?);
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    secured(config, tls, tunnel)
}

fn tls_config(config: &Config, certificates: &Certificates) -> Result<ClientConfig, AccessError> {
    // kube gets only the settings for checking the server. Given the user, it would run the exec plugin again.
    let mut server = Config::new(config.cluster_url.clone());
    server.accept_invalid_certs = config.accept_invalid_certs;
    server.root_cert = match &certificates.authorities {
        Some(pem) => Some(parse_chain(pem, "the certificate authority")?.iter().map(|der| der.to_vec()).collect()),
        None => config.root_cert.clone(),
    };
    // kube takes the process's provider. This fails only if there is one already.
    crypto_provider().install_default().ok();
    let mut tls = server.rustls_client_config().map_err(|error| AccessError::Tls(error.into()))?;
    match (&certificates.client_certificate, &certificates.client_key) {
        (None, None) => {}
        (Some(certificate), Some(key)) => {
            let chain = parse_chain(certificate, "the client certificate")?;
            let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| AccessError::NotPem("the client key"))?;
            let pair =
                certified_key(chain, key, tls.crypto_provider()).map_err(|error| AccessError::Tls(error.into()))?;
            tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(pair));
        }
        _ => return Err(AccessError::IncompleteKeyPair),
    }
    Ok(tls)
}

fn parse_chain(pem: &[u8], what: &'static str) -> Result<Vec<CertificateDer<'static>>, AccessError> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    chain.ok().filter(|chain| !chain.is_empty()).ok_or(AccessError::NotPem(what))
}

/// Adds TLS to `transport`, if the server's URL asks for it.
fn secured<S>(config: &Config, tls: ClientConfig, transport: S) -> Result<Dialer, AccessError>
where
    S: Service<Uri, Response: Stream + Connection + 'static, Error: Into<BoxError>, Future: Send + 'static>,
    S: Clone + Send + Sync + 'static,
{
    Ok(erased(https(tls, config.tls_server_name.as_deref(), transport)?))
}

fn https<S>(tls: ClientConfig, server_name: Option<&str>, transport: S) -> Result<HttpsConnector<S>, AccessError> {
    let mut builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = server_name {
        let name = name.to_owned().try_into().map_err(|error| AccessError::Tls(Box::new(error)))?;
        builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    Ok(builder.enable_http1().wrap_connector(transport))
}

pub(crate) fn erased<S>(transport: S) -> Dialer
where
    S: Service<Uri, Response: Stream + 'static, Error: Into<BoxError>, Future: Send + 'static>,
    S: Clone + Send + Sync + 'static,
{
    Dialer::new(transport.map_response(|stream| Box::new(stream) as Box<dyn Stream>).map_err(Into::into))
}
