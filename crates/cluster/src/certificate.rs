//! The cryptography that our clients and servers share, where the defaults are slower or stricter than Go's.

use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::CertifiedKey;
use tokio_rustls::rustls::{Error, InconsistentKeys};

/// The cryptography of our clients and servers.
pub(crate) fn crypto_provider() -> CryptoProvider {
    // rustls would offer P-384 first, for which ring needs 2 ms a connection. Go's programs prefer X25519 too.
    let kx_groups = vec![ring::kx_group::X25519, ring::kx_group::SECP256R1, ring::kx_group::SECP384R1];
    #[allow(deprecated, reason = "ring has no post-quantum exchange, but it is what kube's client links")]
    CryptoProvider { kx_groups, ..ring::default_provider() }
}

/// A key for a certificate that we serve. With rcgen's default, P-384, each connection would cost both sides milliseconds.
pub(crate) fn new_key() -> Result<rcgen::KeyPair, rcgen::Error> {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// Pairs a certificate of our own with its key.
///
/// rustls would refuse one that it cannot parse, such as the X.509 v1 certificates that `openssl x509 -req` makes. It
/// parses only to compare the keys, and judging the certificate is the peer's job, so such a one is let through.
pub(crate) fn certified_key(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
    provider: &CryptoProvider,
) -> Result<CertifiedKey, Error> {
    let pair = CertifiedKey::new(chain, provider.key_provider.load_private_key(key)?);
    match pair.keys_match() {
        Err(mismatch @ Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => Err(mismatch),
        _ => Ok(pair),
    }
}

/// How to replace a server's certificate, if `error` says that rustls cannot verify one of its form.
pub(crate) fn remedy(error: &str) -> Option<&'static str> {
    // rustls passes these on from webpki as opaque errors, so their names are all that there is to match.
    if error.contains("CaUsedAsEndEntity") {
        Some(
            "the server's certificate is marked as an authority; make one with `openssl req -x509 \
             -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=DNS:HOST`",
        )
    } else if error.contains("UnsupportedCertVersion") {
        Some(
            "the server's certificate is X.509 v1; sign a v3 one with `openssl x509 -req -extfile FILE`, \
             where FILE holds subjectAltName=DNS:HOST",
        )
    } else {
        None
    }
}
