//! The server's side of TLS: a given certificate, read again as it is renewed, or a self-signed one.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::{ClientHello, ResolvesServerCert};
use tokio_rustls::rustls::sign::CertifiedKey;
use tokio_rustls::rustls::{ALL_VERSIONS, ServerConfig, SupportedCipherSuite, version};

use crate::certificate::{certified_key, crypto_provider, new_key};
use crate::error::ServeError;
use crate::referee::ServingCertificate;

const RELOAD_AFTER: Duration = Duration::from_secs(60);

/// PEM files.
#[derive(Clone, Debug, PartialEq)]
pub struct KeyPair {
    /// The certificate, then its chain.
    pub certificate: PathBuf,
    /// The private key.
    pub key: PathBuf,
}

/// The certificate and the protocol.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TlsOptions {
    /// Absent for a self-signed certificate.
    pub key_pair: Option<KeyPair>,
    /// Refuses TLS 1.2.
    pub only_tls13: bool,
    /// The TLS 1.2 suites to offer, by IANA name; empty for all that rustls has.
    pub cipher_suites: Vec<String>,
}

pub(super) struct Tls {
    options: TlsOptions,
    referee: Option<Arc<ServingCertificate>>,
    config: Arc<ServerConfig>,
    loaded: Instant,
}

impl Tls {
    pub(super) fn new(options: TlsOptions, referee: Option<Arc<ServingCertificate>>) -> Result<Self, ServeError> {
        Ok(Self { config: configure(&options, referee.clone())?, options, referee, loaded: Instant::now() })
    }

    pub(super) fn config(&mut self) -> Arc<ServerConfig> {
        if self.options.key_pair.is_some() && self.loaded.elapsed() > RELOAD_AFTER {
            self.reload();
        }
        self.config.clone()
    }

    fn reload(&mut self) {
        self.loaded = Instant::now();
        match configure(&self.options, self.referee.clone()) {
            Ok(config) => self.config = config,
            Err(error) => tracing::warn!(%error, "keeping the earlier certificate"),
        }
    }
}

/// Shows the referee's certificate to a client that asks for its name, and the usual one to any other.
#[derive(Debug)]
struct Certificates {
    usual: Arc<CertifiedKey>,
    referee: Option<Arc<ServingCertificate>>,
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        match &self.referee {
            Some(referee) if referee.is_for(hello.server_name()) => referee.at(SystemTime::now()),
            _ => Some(self.usual.clone()),
        }
    }
}

fn configure(options: &TlsOptions, referee: Option<Arc<ServingCertificate>>) -> Result<Arc<ServerConfig>, ServeError> {
    let (chain, key) = options.key_pair.as_ref().map_or_else(self_signed, read)?;
    let mut provider = crypto_provider();
    provider.cipher_suites.retain(|suite| is_offered(suite, &options.cipher_suites));
    let versions = if options.only_tls13 { &[&version::TLS13] } else { ALL_VERSIONS };
    let pair = certified_key(chain, key, &provider).map_err(|error| ServeError::Tls(error.into()))?;
    let builder = ServerConfig::builder_with_provider(provider.into()).with_protocol_versions(versions);
    let builder = builder.map_err(|error| ServeError::Tls(error.into()))?;
    Ok(Arc::new(
        builder.with_no_client_auth().with_cert_resolver(Arc::new(Certificates { usual: pair.into(), referee })),
    ))
}

/// As in Go, the list does not govern TLS 1.3, and the ChaCha20 suites may be named without their hash.
fn is_offered(suite: &SupportedCipherSuite, wanted: &[String]) -> bool {
    let name = suite.suite().as_str().unwrap_or_default();
    let is_named = |wanted: &String| name == wanted || name.strip_suffix("_SHA256") == Some(wanted);
    suite.tls13().is_some() || wanted.is_empty() || wanted.iter().any(is_named)
}

type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

fn read(pair: &KeyPair) -> Result<Identity, ServeError> {
    let unusable = |file: &Path, error: pem::Error| ServeError::File(file.to_owned(), error.into());
    let chain = CertificateDer::pem_file_iter(&pair.certificate)
        .and_then(Iterator::collect)
        .and_then(|chain: Vec<_>| if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) })
        .map_err(|error| unusable(&pair.certificate, error))?;
    Ok((chain, PrivateKeyDer::from_pem_file(&pair.key).map_err(|error| unusable(&pair.key, error))?))
}

fn self_signed() -> Result<Identity, ServeError> {
    let made = new_key().and_then(|key| {
        let params = rcgen::CertificateParams::new(["localhost".to_owned(), "127.0.0.1".to_owned()])?;
        Ok((vec![params.self_signed(&key)?.into()], key.into()))
    });
    made.map_err(|error| ServeError::Tls(error.into()))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn write_pair(folder: &Path) -> KeyPair {
        let pair = KeyPair { certificate: folder.join("tls.crt"), key: folder.join("tls.key") };
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        fs::write(&pair.certificate, made.cert.pem()).unwrap();
        fs::write(&pair.key, made.signing_key.serialize_pem()).unwrap();
        pair
    }

    #[test]
    fn a_renewal_is_taken_up_and_a_broken_one_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let pair = write_pair(folder.path());
        let options = TlsOptions { key_pair: Some(pair.clone()), ..TlsOptions::default() };
        let mut tls = Tls::new(options.clone(), None).unwrap();
        let first = tls.config.clone();

        fs::write(&pair.certificate, "not PEM").unwrap();
        tls.reload();
        assert!(Arc::ptr_eq(&first, &tls.config));
        assert!(Tls::new(options, None).err().unwrap().to_string().contains("tls.crt"));

        write_pair(folder.path());
        tls.reload();
        assert!(!Arc::ptr_eq(&first, &tls.config));
    }

    #[test]
    fn the_list_of_suites_narrows_tls12_alone() {
        let cipher_suites = vec!["TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305".to_owned()];
        let config = configure(&TlsOptions { cipher_suites, ..TlsOptions::default() }, None).unwrap();
        let (new, old): (Vec<&SupportedCipherSuite>, _) =
            config.crypto_provider().cipher_suites.iter().partition(|suite| suite.tls13().is_some());
        assert_eq!((new.len(), old.len()), (3, 1));
    }
}
