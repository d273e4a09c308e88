//! The settings of an extender.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How to call one extender. An absent verb is not called.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ExtenderOptions {
    /// `urlPrefix`. A user name and password in it are sent as Basic authentication.
    pub url_prefix: String,
    /// `filterVerb`.
    pub filter_verb: Option<String>,
    /// `prioritizeVerb`.
    pub prioritize_verb: Option<String>,
    /// `preemptVerb`.
    pub preempt_verb: Option<String>,
    /// `bindVerb`.
    pub bind_verb: Option<String>,
    /// `weight`.
    pub weight: i64,
    /// `httpTimeout`, for each call.
    pub timeout: Duration,
    /// `nodeCacheCapable`.
    pub node_cache_capable: bool,
    /// `ignorable`.
    pub ignorable: bool,
    /// `tlsConfig`.
    pub tls: ExtenderTls,
}

/// An extender's `tlsConfig`. An empty text is absent. Each `*_data` is PEM in base64, and wins over its file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields, expecting = "a map")]
pub struct ExtenderTls {
    /// The server's certificate is not checked.
    pub insecure: bool,
    /// The name to expect in that certificate.
    pub server_name: String,
    /// The authorities to trust, in place of the system's.
    pub ca_file: String,
    /// The authorities, inline.
    pub ca_data: String,
    /// The client's certificate.
    pub cert_file: String,
    /// The client's certificate, inline.
    pub cert_data: String,
    /// The client's key.
    pub key_file: String,
    /// The client's key, inline. It is never written out.
    #[serde(skip_serializing)]
    pub key_data: String,
}
