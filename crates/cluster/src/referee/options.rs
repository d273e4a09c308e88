//! The referee's settings.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use http::Uri;

/// How the referee is reached. It is served on the HTTPS port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RefereeOptions {
    /// The ValidatingWebhookConfiguration to fill in.
    pub configuration: String,
    /// Where the API server is to send reviews.
    pub address: WebhookAddress,
    /// Where a standby can reach this replica, to pass on the reviews that come to it while this one leads.
    pub peer_address: Option<SocketAddr>,
}

/// Where the API server reaches the webhook.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WebhookAddress {
    /// A host and a port, for a scheduler that runs outside the cluster.
    Url {
        /// A name or an IP address, with no brackets.
        host: String,
        /// The port.
        port: u16,
    },
    /// A Service that leads to the replicas.
    Service {
        /// Its namespace.
        namespace: String,
        /// Its name.
        name: String,
        /// One of its ports.
        port: u16,
    },
}

/// Why a text is no [`WebhookAddress`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WebhookAddressError {
    /// It was to be a URL.
    #[error("expected https://HOST or https://HOST:PORT, with no path")]
    Url,
    /// It was to name a Service.
    #[error("expected NAMESPACE/NAME or NAMESPACE/NAME:PORT")]
    Service,
}

const HTTPS_PORT: u16 = 443;

impl WebhookAddress {
    /// Parses `https://HOST[:PORT]`.
    pub fn url(text: &str) -> Result<Self, WebhookAddressError> {
        let parse = || {
            let url: Uri = text.parse().ok()?;
            if url.scheme_str() != Some("https") || url.path() != "/" || url.query().is_some() {
                return None;
            }
            let authority = url.authority()?;
            let port = parse_port(authority.as_str().strip_prefix(authority.host())?)?;
            let host = authority.host().trim_matches(['[', ']']).to_ascii_lowercase();
            (host.parse::<IpAddr>().is_ok() || host.split('.').all(is_dns_label)).then_some(Self::Url { host, port })
        };
        parse().ok_or(WebhookAddressError::Url)
    }

    /// Parses `NAMESPACE/NAME[:PORT]`.
    pub fn service(text: &str) -> Result<Self, WebhookAddressError> {
        let parse = || {
            let (namespace, rest) = text.split_once('/')?;
            let (name, port) = rest.split_at(rest.find(':').unwrap_or(rest.len()));
            if !is_dns_label(namespace) || !is_dns_label(name) {
                return None;
            }
            Some(Self::Service { namespace: namespace.to_owned(), name: name.to_owned(), port: parse_port(port)? })
        };
        parse().ok_or(WebhookAddressError::Service)
    }

    /// The name or IP address that the API server expects in the certificate.
    pub fn host(&self) -> String {
        match self {
            Self::Url { host, .. } => host.clone(),
            Self::Service { namespace, name, .. } => format!("{name}.{namespace}.svc"),
        }
    }
}

/// `suffix` is empty, or a colon and a port.
fn parse_port(suffix: &str) -> Option<u16> {
    if suffix.is_empty() {
        return Some(HTTPS_PORT);
    }
    suffix.strip_prefix(':')?.parse().ok().filter(|port| *port != 0)
}

fn is_dns_label(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    (1..=63).contains(&text.len()) && text.bytes().all(is_allowed)
}

impl fmt::Display for WebhookAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Url { host, port } if host.contains(':') => write!(f, "https://[{host}]:{port}"),
            Self::Url { host, port } => write!(f, "https://{host}:{port}"),
            Self::Service { namespace, name, port } => write!(f, "the Service {namespace}/{name}:{port}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_host_and_a_port_and_nothing_more() {
        for (text, shown) in [
            ("https://Stowage.example.com/", "https://stowage.example.com:443"),
            ("https://127.0.0.1:10259", "https://127.0.0.1:10259"),
            ("https://[::1]:10259", "https://[::1]:10259"),
        ] {
            assert_eq!(WebhookAddress::url(text).unwrap().to_string(), shown);
        }
        for text in ["", "host:1", "http://host", "https://host/path", "https://host?q", "https://me@host"] {
            assert_eq!(WebhookAddress::url(text), Err(WebhookAddressError::Url), "{text}");
        }
        assert!(WebhookAddress::url("https://host:0").is_err() && WebhookAddress::url("https://host:99999").is_err());

        assert_eq!(WebhookAddress::service("a/b").unwrap().host(), "b.a.svc");
        assert_eq!(WebhookAddress::service("a/b:8443").unwrap().to_string(), "the Service a/b:8443");
        for text in ["b", "/b", "a/", "a/b/c", "a/b:", "a/b:https", "a/B"] {
            assert_eq!(WebhookAddress::service(text), Err(WebhookAddressError::Service), "{text}");
        }
    }
}
