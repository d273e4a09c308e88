//! Who we are to a server, kept current as token files, certificates and a plugin's credentials are renewed.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;
use kube::Config;
use kube::config::AuthInfo;
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use tokio::time::Instant;

use super::dial::{Certificates, Dialer, dialer, may_use_tls};
use super::error::AccessError;
use super::exec::{ExecCredential, ExecPlugin};
use super::url::{Login, REDACTED};

/// Files are read again at the first request after this long.
const REREAD_AFTER: Duration = Duration::from_secs(10);
/// The same, once the server has answered 401.
const REREAD_AFTER_REFUSAL: Duration = Duration::from_secs(1);
/// A shorter secret is not looked for in replies, since it would match ordinary words.
const SHORTEST_SECRET: usize = 8;

/// The `Authorization` header.
#[derive(Clone, Default)]
pub(super) struct Authorization {
    pub(super) header: Option<HeaderValue>,
    secrets: Vec<String>,
}

impl Authorization {
    fn bearer(token: &str) -> Result<Self, AccessError> {
        let token = token.trim();
        if token.is_empty() {
            return Err(AccessError::InvalidToken);
        }
        Self::new("Bearer", token)
    }

    fn basic(user: &str, password: &str) -> Result<Self, AccessError> {
        let mut basic = Self::new("Basic", &BASE64_STANDARD.encode(format!("{user}:{password}")))?;
        basic.secrets.push(password.to_owned());
        Ok(basic)
    }

    fn new(scheme: &str, secret: &str) -> Result<Self, AccessError> {
        let mut header = HeaderValue::try_from(format!("{scheme} {secret}")).map_err(|_| AccessError::InvalidToken)?;
        header.set_sensitive(true);
        Ok(Self { header: Some(header), secrets: vec![secret.to_owned()] })
    }

    /// Hides the credential in a server's message, since some servers quote the request in their errors.
    pub(super) fn redact(&self, mut message: String) -> String {
        for secret in self.secrets.iter().filter(|secret| secret.len() >= SHORTEST_SECRET) {
            message = message.replace(secret, REDACTED);
        }
        message
    }
}

/// What one request is sent with.
pub(super) struct Identity {
    pub(super) authorization: Authorization,
    /// It is replaced when a certificate changes, and connections that an earlier one made are then closed.
    pub(super) dialer: Arc<Dialer>,
}

/// All clients of one server share this, on whatever thread they run.
pub(super) struct Credentials {
    config: Config,
    /// From the server's URL. It is used if the kubeconfig has no token or password.
    login: Option<Login>,
    plugin: Option<Arc<ExecPlugin>>,
    loaded: Mutex<Loaded>,
}

struct Loaded {
    identity: Arc<Identity>,
    /// What `identity` was made from, to tell whether anything has changed.
    certificates: Certificates,
    from_plugin: Option<Arc<ExecCredential>>,
    at: Instant,
    reread_after: Duration,
    /// The last reload failed, so the next failure is not logged.
    is_failing: bool,
}

impl Credentials {
    /// It blocks while the exec plugin runs, if there is one.
    pub(super) fn new(config: Config, login: Option<Login>) -> Result<Self, AccessError> {
        let user = &config.auth_info;
        // As in client-go, a token or a password that is given outright makes the plugin needless.
        let has_token = user.token.as_ref().is_some_and(|token| !token.expose_secret().is_empty());
        let is_given = has_token || user.token_file.is_some() || user.password.is_some();
        let plugin = user.exec.clone().filter(|_| !is_given).map(ExecPlugin::start).transpose()?;
        let from_plugin = plugin.as_ref().map(|plugin| plugin.credential());
        let authorization = match (authorization(user, from_plugin.as_deref(), login.as_ref()), &user.token) {
            // An inline token stands in until the token file can be read.
            (Err(_), Some(token)) => Authorization::bearer(token.expose_secret())?,
            (result, _) => result?,
        };
        let certificates = certificates(&config, from_plugin.as_deref())?;
        let identity = Arc::new(Identity { authorization, dialer: Arc::new(dialer(&config, &certificates)?) });
        let at = Instant::now();
        let loaded = Loaded { identity, certificates, from_plugin, at, reread_after: REREAD_AFTER, is_failing: false };
        Ok(Self { config, login, plugin, loaded: Mutex::new(loaded) })
    }

    /// The identity for the next request. It waits, up to `timeout`, only to replace a plugin's expired credential.
    pub(super) async fn current(&self, timeout: Duration) -> Arc<Identity> {
        if let Some(plugin) = &self.plugin {
            // Boxed, so that requests with no plugin do not carry its size.
            Box::pin(plugin.renew_if_due(timeout)).await;
        }
        let mut loaded = self.loaded.lock();
        let from_plugin = self.plugin.as_ref().map(|plugin| plugin.credential());
        let is_reissued = from_plugin.as_ref().map(Arc::as_ptr) != loaded.from_plugin.as_ref().map(Arc::as_ptr);
        if is_reissued || loaded.at.elapsed() >= loaded.reread_after {
            loaded.from_plugin = from_plugin;
            self.reload(&mut loaded);
        }
        loaded.identity.clone()
    }

    /// The identity of the latest request.
    pub(super) fn latest(&self) -> Arc<Identity> {
        self.loaded.lock().identity.clone()
    }

    /// The server answered 401 to `identity`. That says nothing of one that has replaced it meanwhile.
    pub(super) fn refused(&self, identity: &Identity) {
        let mut loaded = self.loaded.lock();
        let current = &loaded.identity;
        if current.authorization.header == identity.authorization.header
            && Arc::ptr_eq(&current.dialer, &identity.dialer)
        {
            loaded.reread_after = REREAD_AFTER_REFUSAL;
            if let Some(plugin) = &self.plugin {
                plugin.refused();
            }
        }
    }

    /// What cannot be read stays as it was, since a file may be caught halfway through its renewal.
    fn reload(&self, loaded: &mut Loaded) {
        let authorization = authorization(&self.config.auth_info, loaded.from_plugin.as_deref(), self.login.as_ref());
        let dialer = self.reload_dialer(loaded);
        let error = authorization.as_ref().err().or(dialer.as_ref().err());
        if let Some(error) = error.filter(|_| !loaded.is_failing) {
            tracing::warn!("keeping the earlier credential: {error}");
        }
        loaded.is_failing = error.is_some();
        loaded.identity = Arc::new(Identity {
            authorization: authorization.unwrap_or_else(|_| loaded.identity.authorization.clone()),
            dialer: dialer.unwrap_or_else(|_| loaded.identity.dialer.clone()),
        });
        loaded.at = Instant::now();
        loaded.reread_after = REREAD_AFTER;
    }

    fn reload_dialer(&self, loaded: &mut Loaded) -> Result<Arc<Dialer>, AccessError> {
        let certificates = certificates(&self.config, loaded.from_plugin.as_deref())?;
        if certificates == loaded.certificates {
            return Ok(loaded.identity.dialer.clone());
        }
        let dialer = dialer(&self.config, &certificates)?;
        loaded.certificates = certificates;
        Ok(Arc::new(dialer))
    }

    #[cfg(test)]
    pub(super) fn set_dialer(&self, dialer: Dialer) {
        let identity = &mut self.loaded.lock().identity;
        *identity = Arc::new(Identity { authorization: identity.authorization.clone(), dialer: Arc::new(dialer) });
    }
}

fn authorization(
    user: &AuthInfo,
    from_plugin: Option<&ExecCredential>,
    login: Option<&Login>,
) -> Result<Authorization, AccessError> {
    if let Some(file) = &user.token_file {
        Authorization::bearer(&String::from_utf8_lossy(&read(file.as_ref())?))
    } else if let Some(token) = user.token.as_ref().filter(|token| !token.expose_secret().is_empty()) {
        Authorization::bearer(token.expose_secret())
    } else if let (Some(name), Some(password)) = (&user.username, &user.password) {
        Authorization::basic(name, password.expose_secret())
    } else if let Some(token) = from_plugin.and_then(|credential| credential.token.as_ref()) {
        Authorization::bearer(token)
    } else if let Some(provider) = &user.auth_provider {
        let token = provider.config.get("id-token");
        Authorization::bearer(token.ok_or_else(|| AccessError::AuthProvider(provider.name.clone()))?)
    } else if let Some(Login { user, password }) = login {
        Authorization::basic(user, password)
    } else {
        Ok(Authorization::default())
    }
}

fn certificates(config: &Config, from_plugin: Option<&ExecCredential>) -> Result<Certificates, AccessError> {
    if !may_use_tls(config) {
        return Ok(Certificates::default());
    }
    let authorities = config.root_cert_file.as_deref().map(read).transpose()?;
    if let Some(credential) = from_plugin.filter(|credential| credential.client_certificate_data.is_some()) {
        return Ok(Certificates {
            authorities,
            client_certificate: credential.client_certificate_data.clone().map(String::into_bytes),
            client_key: credential.client_key_data.clone().map(String::into_bytes),
        });
    }
    let user = &config.auth_info;
    let certificate_data = user.client_certificate_data.as_deref();
    let key_data = user.client_key_data.as_ref().map(|key| key.expose_secret());
    Ok(Certificates {
        authorities,
        client_certificate: data_or_file(
            "the client certificate",
            certificate_data,
            user.client_certificate.as_deref(),
        )?,
        client_key: data_or_file("the client key", key_data, user.client_key.as_deref())?,
    })
}

fn data_or_file(what: &'static str, data: Option<&str>, file: Option<&str>) -> Result<Option<Vec<u8>>, AccessError> {
    let Some(data) = data else { return file.map(|file| read(file.as_ref())).transpose() };
    let unwrapped: String = data.split_whitespace().collect();
    BASE64_STANDARD.decode(unwrapped).map(Some).map_err(|_| AccessError::NotBase64(what))
}

fn read(file: &Path) -> Result<Vec<u8>, AccessError> {
    std::fs::read(file).map_err(|error| AccessError::File(file.to_owned(), error))
}
