//! HTTPS in front of a [`Mock`], with certificates on both sides.

use std::sync::Arc;

use rcgen::{CertificateParams, IsCa, KeyPair};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig, crypto};

use super::Mock;

pub(crate) struct SelfSigned {
    pub(crate) certificate: rcgen::Certificate,
    pub(crate) key: KeyPair,
}

pub(crate) fn self_signed(host: &str, is_ca: IsCa) -> SelfSigned {
    let mut params = CertificateParams::new([host.to_owned()]).unwrap();
    params.is_ca = is_ca;
    let key = KeyPair::generate().unwrap();
    SelfSigned { certificate: params.self_signed(&key).unwrap(), key }
}

/// Serves `mock` over HTTPS as `server`, to `client` alone. Returns the URL.
pub(crate) async fn serve_https(mock: Arc<Mock>, server: &SelfSigned, client: &SelfSigned) -> String {
    let mut clients = RootCertStore::empty();
    clients.add(client.certificate.der().clone()).unwrap();
    #[allow(deprecated, reason = "it is the provider that the client has")]
    let provider = Arc::new(crypto::ring::default_provider());
    let verifier = WebPkiClientVerifier::builder_with_provider(clients.into(), provider.clone()).build().unwrap();
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier)
        .with_single_cert(vec![server.certificate.der().clone()], server.key.serialize_der().try_into().unwrap());
    let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            if let Ok(stream) = acceptor.accept(stream).await {
                mock.clone().serve(stream);
            }
        }
    });
    url
}
