//! The functions that Kubernetes adds for regular expressions and URLs.

use std::collections::HashMap;

use ::cel::common::types::{CelBool, CelInt, CelList, CelMap, CelMapKey, CelString};
use ::cel::common::value::Val;
use ::cel::{DeclarationError, Env, ExecutionError, add_member_overload, add_overload};
use http::Uri;
use regex::Regex;

use super::values::opaque;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Url {
    scheme: String,
    hostname: String,
    port: String,
    path: String,
    query: String,
}

opaque!(Url, "kubernetes.URL");

pub(super) fn declare(env: &mut Env) -> Result<(), DeclarationError> {
    add_member_overload!(env, fn find: (CelString, CelString) -> Result<CelString>)?;
    add_member_overload!(env, fn find_all: (CelString, CelString) -> Result<CelList>)?;
    add_member_overload!(env, fn find_some: (CelString, CelString, CelInt) -> Result<CelList>, name = "findAll")?;
    add_overload!(env, fn url: (CelString) -> Result<Url>)?;
    add_overload!(env, fn is_url: (CelString) -> CelBool, name = "isURL")?;
    add_member_overload!(env, fn get_scheme: (Url) -> CelString)?;
    add_member_overload!(env, fn get_host: (Url) -> CelString)?;
    add_member_overload!(env, fn get_hostname: (Url) -> CelString)?;
    add_member_overload!(env, fn get_port: (Url) -> CelString)?;
    add_member_overload!(env, fn get_escaped_path: (Url) -> CelString)?;
    add_member_overload!(env, fn get_query: (Url) -> CelMap)
}

fn pattern(function: &str, text: &str) -> Result<Regex, ExecutionError> {
    Regex::new(text).map_err(|error| ExecutionError::function_error(function, error))
}

fn texts(texts: impl IntoIterator<Item = impl Into<String>>) -> CelList<'static> {
    Vec::from_iter(texts.into_iter().map(|text| Box::new(CelString::from(text.into())) as Box<dyn Val>)).into()
}

fn find(this: &CelString<'_>, regex: &CelString<'_>) -> Result<CelString<'static>, ExecutionError> {
    Ok(pattern("find", regex)?.find(this).map_or("", |found| found.as_str()).to_owned().into())
}

fn find_all(this: &CelString<'_>, regex: &CelString<'_>) -> Result<CelList<'static>, ExecutionError> {
    find_some(this, regex, &CelInt::from(-1))
}

fn find_some(this: &CelString<'_>, regex: &CelString<'_>, limit: &CelInt) -> Result<CelList<'static>, ExecutionError> {
    let limit = usize::try_from(*limit.inner()).unwrap_or(usize::MAX);
    Ok(texts(pattern("findAll", regex)?.find_iter(this).take(limit).map(|found| found.as_str())))
}

/// Takes an absolute URL or an absolute path.
fn url(text: &CelString<'_>) -> Result<Url, ExecutionError> {
    let uri = text.parse::<Uri>().ok().filter(|uri| uri.scheme().is_some() || text.starts_with('/'));
    let uri = uri.ok_or_else(|| ExecutionError::function_error("url", "not an absolute URL or path"))?;
    // `Uri` reports a missing path as `/`.
    let after_scheme = text.split_once("://").map_or(text.inner(), |(_, rest)| rest);
    let has_path = uri.scheme().is_none() || after_scheme.matches(['/', '?', '#']).next() == Some("/");
    Ok(Url {
        scheme: uri.scheme_str().unwrap_or_default().to_ascii_lowercase(),
        hostname: uri.host().unwrap_or_default().into(),
        port: uri.port().map(|port| port.as_str().to_owned()).unwrap_or_default(),
        path: if has_path { uri.path().into() } else { String::new() },
        query: uri.query().unwrap_or_default().into(),
    })
}

fn is_url(text: &CelString<'_>) -> CelBool {
    url(text).is_ok().into()
}

fn get_scheme(this: &Url) -> CelString<'static> {
    this.scheme.clone().into()
}

fn get_host(this: &Url) -> CelString<'static> {
    format!("{}{}{}", this.hostname, if this.port.is_empty() { "" } else { ":" }, this.port).into()
}

fn get_hostname(this: &Url) -> CelString<'static> {
    this.hostname.trim_matches(['[', ']']).to_owned().into()
}

fn get_port(this: &Url) -> CelString<'static> {
    this.port.clone().into()
}

fn get_escaped_path(this: &Url) -> CelString<'static> {
    this.path.clone().into()
}

fn get_query(this: &Url) -> CelMap<'static> {
    let mut values: HashMap<String, Vec<String>> = HashMap::new();
    for (key, value) in form_urlencoded::parse(this.query.as_bytes()).into_owned() {
        values.entry(key).or_default().push(value);
    }
    let entries = values.into_iter().map(|(key, all)| (CelMapKey::from(key), Box::new(texts(all)) as Box<dyn Val>));
    HashMap::from_iter(entries).into()
}
