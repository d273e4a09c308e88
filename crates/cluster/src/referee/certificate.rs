//! The webhook's certificate, and the authority that signs it. Their keys never leave this process's memory.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair};
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::sign::CertifiedKey;

use crate::certificate::{certified_key, crypto_provider, new_key};
use crate::error::ServeError;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// A certificate is valid for this long before and after it is made, so the API server's clock may differ by days.
const VALIDITY: Duration = DAY.saturating_mul(7);

/// Issues the webhook's certificate, and a new one each day. The authority stays, so the API server need not be told.
#[derive(Debug)]
pub(crate) struct ServingCertificate {
    host: String,
    authority: CertifiedIssuer<'static, KeyPair>,
    provider: CryptoProvider,
    current: Mutex<Option<Issued>>,
}

#[derive(Debug)]
struct Issued {
    at: SystemTime,
    key: Arc<CertifiedKey>,
}

impl ServingCertificate {
    pub(super) fn new(host: String) -> Result<Self, ServeError> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.distinguished_name.push(DnType::CommonName, "stowage referee authority");
        let authority = new_key().and_then(|key| CertifiedIssuer::self_signed(params, key));
        let authority = authority.map_err(|error| ServeError::Tls(error.into()))?;
        Ok(Self { host, authority, provider: crypto_provider(), current: Mutex::default() })
    }

    /// The authority's certificate, in PEM.
    pub(super) fn authority(&self) -> String {
        self.authority.pem()
    }

    /// Whether a client that asks for `server_name` means the webhook. One that dials an IP address names no server.
    pub(crate) fn is_for(&self, server_name: Option<&str>) -> bool {
        match server_name {
            Some(name) => name.eq_ignore_ascii_case(&self.host),
            None => self.host.parse::<IpAddr>().is_ok(),
        }
    }

    /// The certificate to present at the time `now`.
    pub(crate) fn at(&self, now: SystemTime) -> Option<Arc<CertifiedKey>> {
        let mut current = self.current.lock();
        let is_fresh = |issued: &Issued| now.duration_since(issued.at).is_ok_and(|age| age < DAY);
        if !current.as_ref().is_some_and(is_fresh) {
            match self.issue(now) {
                Ok(key) => *current = Some(Issued { at: now, key: Arc::new(key) }),
                Err(error) => tracing::warn!(%error, "cannot make the referee's certificate"),
            }
        }
        current.as_ref().map(|issued| issued.key.clone())
    }

    fn issue(&self, now: SystemTime) -> Result<CertifiedKey, Box<dyn std::error::Error>> {
        let mut params = CertificateParams::new([self.host.clone()])?;
        params.distinguished_name.push(DnType::CommonName, "stowage referee");
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        params.not_before = (now - VALIDITY).into();
        params.not_after = (now + VALIDITY).into();
        let key = new_key()?;
        let certificate = params.signed_by(&key, &self.authority)?;
        Ok(certified_key(vec![certificate.into()], key.into(), &self.provider)?)
    }
}

#[cfg(test)]
mod tests {
    use tokio_rustls::rustls::RootCertStore;
    use tokio_rustls::rustls::client::WebPkiServerVerifier;
    use tokio_rustls::rustls::client::danger::ServerCertVerifier;
    use tokio_rustls::rustls::pki_types::{ServerName, UnixTime};

    use super::*;

    #[test]
    fn a_renewed_certificate_is_good_under_the_first_authority() {
        let certificate = ServingCertificate::new("stowage.kube-system.svc".to_owned()).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(certificate.authority.der().clone()).unwrap();
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), crypto_provider().into());
        let verifier = verifier.build().unwrap();
        let is_good = |key: &CertifiedKey, time: SystemTime| {
            let name = ServerName::try_from("stowage.kube-system.svc").unwrap();
            let time = UnixTime::since_unix_epoch(time.duration_since(SystemTime::UNIX_EPOCH).unwrap());
            verifier.verify_server_cert(&key.cert[0], &[], &name, &[], time).is_ok()
        };
        let now = SystemTime::now();
        let next_year = now + 365 * DAY;
        let first = certificate.at(now).unwrap();
        assert!(Arc::ptr_eq(&first, &certificate.at(now + DAY / 2).unwrap()));
        assert!(is_good(&first, now - DAY) && !is_good(&first, next_year));
        assert!(is_good(&certificate.at(next_year).unwrap(), next_year));
    }
}
