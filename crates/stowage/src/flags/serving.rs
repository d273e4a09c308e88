//! Where the probes and metrics are served, and who may read them.

use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use clap::{Args, ValueHint};
use stowage_cluster::{AccessOptions, KeyPair, SecureOptions, Serving, TlsOptions};

use super::{duration, path};

#[derive(Args, Debug)]
#[command(next_help_heading = "Probes and metrics")]
pub(crate) struct ServingFlags {
    /// Serve plain HTTP here, to anyone, in place of HTTPS; port 0 picks a free one
    #[arg(long, value_name = "ADDRESS:PORT", conflicts_with_all = ["bind_address", "secure_port", "tls_cert_file"])]
    listen: Option<SocketAddr>,
    /// The address for HTTPS
    #[arg(long, value_name = "ADDRESS", default_value = "0.0.0.0")]
    bind_address: IpAddr,
    /// The port for HTTPS; 0 serves nothing
    #[arg(long, value_name = "PORT", default_value_t = 10259)]
    secure_port: u16,
    /// A certificate in PEM, read again as it is renewed [default: self-signed]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    tls_cert_file: Option<OsString>,
    /// Its private key
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    tls_private_key_file: Option<OsString>,
    /// The oldest protocol to accept; nothing older than TLS 1.2 is ever spoken
    #[arg(long, value_name = "VERSION", value_parser = ["VersionTLS10", "VersionTLS11", "VersionTLS12", "VersionTLS13"])]
    tls_min_version: Option<String>,
    /// Offer only these TLS 1.2 cipher suites
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    tls_cipher_suites: Vec<String>,
    /// The cluster that reviews tokens [default: the one scheduled]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    authentication_kubeconfig: Option<OsString>,
    /// How long a token's review holds
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "10s")]
    authentication_token_webhook_cache_ttl: Duration,
    /// The cluster that reviews access [default: the one scheduled]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    authorization_kubeconfig: Option<OsString>,
    /// Paths that need no token, such as /metrics; the probes never do
    #[arg(long, value_name = "PATHS", value_delimiter = ',')]
    authorization_always_allow_paths: Vec<String>,
    /// How long a permission holds
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "10s")]
    authorization_webhook_cache_authorized_ttl: Duration,
    /// How long a refusal holds
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "10s")]
    authorization_webhook_cache_unauthorized_ttl: Duration,
}

impl ServingFlags {
    pub(crate) fn serving(&self) -> Result<Serving, &'static str> {
        if let Some(address) = self.listen {
            return Ok(Serving::Plain(address));
        }
        if self.secure_port == 0 {
            return Ok(Serving::Off);
        }
        let key_pair = match (path(&self.tls_cert_file), path(&self.tls_private_key_file)) {
            (Some(certificate), Some(key)) => Some(KeyPair { certificate, key }),
            (None, None) => None,
            _ => return Err("--tls-cert-file and --tls-private-key-file must be given together"),
        };
        Ok(Serving::Secure(SecureOptions {
            address: SocketAddr::new(self.bind_address, self.secure_port),
            tls: TlsOptions {
                key_pair,
                only_tls13: self.tls_min_version.as_deref() == Some("VersionTLS13"),
                cipher_suites: self.tls_cipher_suites.iter().filter(|name| !name.is_empty()).cloned().collect(),
            },
            access: AccessOptions {
                authentication_kubeconfig: path(&self.authentication_kubeconfig),
                authorization_kubeconfig: path(&self.authorization_kubeconfig),
                open_paths: self.authorization_always_allow_paths.clone(),
                token_ttl: self.authentication_token_webhook_cache_ttl,
                allowed_ttl: self.authorization_webhook_cache_authorized_ttl,
                denied_ttl: self.authorization_webhook_cache_unauthorized_ttl,
            },
        }))
    }
}
