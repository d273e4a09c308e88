//! Delegated authentication and authorization: the API server says who holds a token, and whether they may read a path.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ahash::AHashMap;
use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};
use k8s_openapi::api::authentication::v1::{TokenReview, UserInfo};
use k8s_openapi::api::authorization::v1::{NonResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use tokio::sync::Semaphore;

use crate::client::{CallError, Client};
use crate::connect::scheduler_client;
use crate::error::Error;
use crate::review;

/// Answers kept in each of the two caches.
const MOST_REMEMBERED: usize = 1024;
/// Reviews in flight, so that a flood of false tokens does not become a flood at the API server.
const MOST_REVIEWS: usize = 4;

/// Who may read the metrics.
#[derive(Clone, Debug, PartialEq)]
pub struct AccessOptions {
    /// The server that reviews tokens, if not the scheduler's own.
    pub authentication_kubeconfig: Option<PathBuf>,
    /// The server that reviews access, if not the scheduler's own.
    pub authorization_kubeconfig: Option<PathBuf>,
    /// Paths that need no token. A trailing `*` matches any rest.
    pub open_paths: Vec<String>,
    /// How long a token's review holds.
    pub token_ttl: Duration,
    /// How long a permission holds.
    pub allowed_ttl: Duration,
    /// How long a refusal holds.
    pub denied_ttl: Duration,
}

pub(super) struct DelegatedAuth {
    options: AccessOptions,
    authenticator: Client,
    authorizer: Client,
    users: Answers<Option<UserInfo>>,
    permissions: Answers<bool>,
    reviews: Semaphore,
}

impl DelegatedAuth {
    pub(super) fn new(options: AccessOptions, client: Client) -> Result<Self, Error> {
        Ok(Self {
            authenticator: connect(options.authentication_kubeconfig.as_deref(), &client)?,
            authorizer: connect(options.authorization_kubeconfig.as_deref(), &client)?,
            options,
            users: Answers::default(),
            permissions: Answers::default(),
            reviews: Semaphore::new(MOST_REVIEWS),
        })
    }

    /// Lets a request for `path` in, or gives the status that refuses it. A review that fails refuses.
    pub(super) async fn admit(&self, path: &str, headers: &HeaderMap) -> Result<(), StatusCode> {
        if self.options.open_paths.iter().any(|pattern| opens(pattern, path)) {
            return Ok(());
        }
        let unavailable = |error: CallError| {
            tracing::warn!(%error, "cannot review a request for {path}");
            StatusCode::SERVICE_UNAVAILABLE
        };
        let token = bearer_token(headers).ok_or(StatusCode::UNAUTHORIZED)?;
        let user = self.user(token).await.map_err(unavailable)?.ok_or(StatusCode::UNAUTHORIZED)?;
        if self.may_read(user, path).await.map_err(unavailable)? { Ok(()) } else { Err(StatusCode::FORBIDDEN) }
    }

    async fn user(&self, token: &str) -> Result<Option<UserInfo>, CallError> {
        if let Some(user) = self.users.get(token) {
            return Ok(user);
        }
        let _slot = self.reviews.acquire().await;
        let mut question = TokenReview::default();
        question.spec.token = token.into();
        let status = review::ask(&self.authenticator, question).await?.status.unwrap_or_default();
        let user = status.user.filter(|_| status.authenticated == Some(true));
        self.users.insert(token, user.clone(), self.options.token_ttl);
        Ok(user)
    }

    async fn may_read(&self, user: UserInfo, path: &str) -> Result<bool, CallError> {
        let UserInfo { username: user, uid, groups, extra } = user;
        let non_resource_attributes = Some(NonResourceAttributes { verb: Some("get".into()), path: Some(path.into()) });
        let spec =
            SubjectAccessReviewSpec { user, uid, groups, extra, non_resource_attributes, resource_attributes: None };
        let key = format!("{spec:?}");
        if let Some(allowed) = self.permissions.get(&key) {
            return Ok(allowed);
        }
        let _slot = self.reviews.acquire().await;
        let question = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
        let allowed = review::ask(&self.authorizer, question).await?.status.is_some_and(|status| status.allowed);
        let ttl = if allowed { self.options.allowed_ttl } else { self.options.denied_ttl };
        self.permissions.insert(&key, allowed, ttl);
        Ok(allowed)
    }
}

fn connect(kubeconfig: Option<&Path>, otherwise: &Client) -> Result<Client, Error> {
    let Some(file) = kubeconfig else { return Ok(otherwise.clone()) };
    scheduler_client(Some(file), None)
}

fn opens(pattern: &str, path: &str) -> bool {
    let (pattern, path) = (pattern.trim_start_matches('/'), path.trim_start_matches('/'));
    pattern.strip_suffix('*').map_or(pattern == path, |prefix| path.starts_with(prefix))
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Some(token.trim()).filter(|token| scheme.eq_ignore_ascii_case("bearer") && !token.is_empty())
}

/// Recent answers, keyed by the question's digest so that no token is kept.
#[derive(Default)]
struct Answers<T>(Mutex<AHashMap<Vec<u8>, Answer<T>>>);

struct Answer<T> {
    value: T,
    given: Instant,
    ttl: Duration,
}

impl<T> Answer<T> {
    fn holds(&self) -> bool {
        self.given.elapsed() < self.ttl
    }
}

impl<T: Clone> Answers<T> {
    fn get(&self, question: &str) -> Option<T> {
        let key = digest(&SHA256, question.as_bytes());
        self.0.lock().get(key.as_ref()).filter(|answer| answer.holds()).map(|answer| answer.value.clone())
    }

    fn insert(&self, question: &str, value: T, ttl: Duration) {
        let key = digest(&SHA256, question.as_bytes());
        let mut answers = self.0.lock();
        answers.retain(|_, answer| answer.holds());
        if answers.len() < MOST_REMEMBERED {
            answers.insert(key.as_ref().to_vec(), Answer { value, given: Instant::now(), ttl });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_expire_and_are_bounded() {
        let answers = Answers::default();
        answers.insert("stale", true, Duration::ZERO);
        assert_eq!(answers.get("stale"), None);
        for question in 0..MOST_REMEMBERED + 10 {
            answers.insert(&question.to_string(), true, Duration::MAX);
        }
        assert_eq!(answers.0.lock().len(), MOST_REMEMBERED);
        assert_eq!(answers.get("0"), Some(true));
    }

    #[test]
    fn open_paths_match_whole_or_by_a_star() {
        for (pattern, open) in [("/metrics", true), ("metrics", true), ("/m*", true), ("/m", false), ("", false)] {
            assert_eq!(opens(pattern, "/metrics"), open, "{pattern}");
        }
    }

    #[test]
    fn only_a_bearer_token_counts() {
        for (header, token) in [("Bearer abc", Some("abc")), ("bearer abc", Some("abc")), ("Basic abc", None)] {
            let headers = HeaderMap::from_iter([(AUTHORIZATION, header.parse().unwrap())]);
            assert_eq!(bearer_token(&headers), token);
        }
    }
}
