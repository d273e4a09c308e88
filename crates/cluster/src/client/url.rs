//! URLs, which may hold a user name and a password.

use http::Uri;
use percent_encoding::percent_decode_str;

use super::error::AccessError;

/// What stands in for a credential in any output, as in Go's `URL.Redacted`.
pub(super) const REDACTED: &str = "xxxxx";

/// `url` without its user name, password and query. It need not be valid, and then more than those may be hidden.
pub fn redact_url(url: &str) -> String {
    let scheme = ["http://", "https://"].into_iter().find(|scheme| url.starts_with(scheme)).unwrap_or_default();
    let rest = &url[scheme.len()..];
    let query_at = rest.find('?').unwrap_or(rest.len());
    // The last `@` is taken, since a password that is not escaped may hold any character.
    match rest.rfind('@') {
        Some(at) if at > query_at => format!("{scheme}{REDACTED}"),
        Some(at) => format!("{scheme}{REDACTED}{}", &rest[at..query_at]),
        None => format!("{scheme}{}", &rest[..query_at]),
    }
}

pub(crate) fn parse_url(url: &str) -> Result<Uri, AccessError> {
    url.parse().map_err(|_| AccessError::InvalidUrl)
}

/// A user name and a password, for Basic authentication.
pub(super) struct Login {
    pub(super) user: String,
    pub(super) password: String,
}

/// Takes the user name and password out of `url`.
pub(super) fn split_login(url: &Uri) -> Result<(Uri, Option<Login>), AccessError> {
    let authority = url.authority().ok_or(AccessError::InvalidUrl)?;
    let (login, address) = match authority.as_str().rsplit_once('@') {
        Some((login, address)) => (Some(login), address),
        None => (None, authority.as_str()),
    };
    // A slash in a password ends the authority early, and the start of the password then looks like a port.
    if authority.port().is_none() && address.trim_end_matches(':') != authority.host() {
        return Err(AccessError::InvalidUrl);
    }
    let mut parts = url.clone().into_parts();
    parts.authority = Some(address.parse().map_err(|_| AccessError::InvalidUrl)?);
    let login = login.map(|login| {
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Login { user: decode(user), password: decode(password) }
    });
    Ok((Uri::from_parts(parts).map_err(|_| AccessError::InvalidUrl)?, login))
}

/// The scheme and the authority of `url`, with any password in it.
pub(crate) fn origin(url: &Uri) -> String {
    let authority = url.authority().map(|authority| authority.as_str());
    format!("{}://{}", url.scheme_str().unwrap_or("http"), authority.unwrap_or_default())
}

/// Where the `Location` of a reply to `base` leads (RFC 3986, section 5.2).
pub(crate) fn resolve_location(base: &Uri, location: &str) -> Result<Uri, AccessError> {
    let location = location.split('#').next().unwrap_or_default();
    let (path, query) = location.split_at(location.find('?').unwrap_or(location.len()));
    if path.starts_with("http://") || path.starts_with("https://") {
        return parse_url(location);
    }
    if path.starts_with("//") {
        return parse_url(&format!("{}:{location}", base.scheme_str().unwrap_or("http")));
    }
    if path.contains("://") {
        return Err(AccessError::InvalidUrl);
    }
    let mut segments: Vec<&str> = base.path().split('/').skip(1).collect();
    if path.starts_with('/') {
        segments.clear();
    } else if !path.is_empty() {
        segments.pop();
    }
    for segment in path.split('/').skip(usize::from(path.is_empty() || path.starts_with('/'))) {
        match segment {
            "." => {}
            ".." => _ = segments.pop(),
            name => segments.push(name),
        }
    }
    parse_url(&format!("{}/{}{query}", origin(base), segments.join("/")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_credential_is_left() {
        for (url, shown) in [
            ("https://host:8443/a", "https://host:8443/a"),
            ("https://me:secret@host/a", "https://xxxxx@host/a"),
            ("http://token@host", "http://xxxxx@host"),
            ("http://me:s/e@c#ret@host/a", "http://xxxxx@host/a"),
            ("http://host/a?key=secret", "http://host/a"),
            ("http://host/a?key=sec@ret", "http://xxxxx"),
            ("me:secret@host", "xxxxx@host"),
        ] {
            assert_eq!(redact_url(url), shown);
        }
    }

    #[test]
    fn a_location_is_resolved_against_the_request() {
        let base = "https://host/a/b/filter".parse().unwrap();
        for (location, resolved) in [
            ("http://other:81/c?d#e", "http://other:81/c?d"),
            ("//other/c", "https://other/c"),
            ("/c/?next=http://d", "https://host/c/?next=http://d"),
            ("filter/", "https://host/a/b/filter/"),
            ("../v2/./filter", "https://host/a/v2/filter"),
            ("?again", "https://host/a/b/filter?again"),
        ] {
            assert_eq!(resolve_location(&base, location).unwrap(), resolved);
        }
        assert!(resolve_location(&base, "ftp://other/c").is_err());
    }
}
