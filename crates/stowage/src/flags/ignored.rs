//! The flags of kube-scheduler 1.34 that have no meaning here. Each that is given earns one warning.

use clap::{Arg, ArgAction, ArgMatches, Args, Command, Error, FromArgMatches};

/// Why some flags mean nothing; then those that take a value, and those that are switches.
const GROUPS: &[(&str, &str, &str)] = &[
    ("what the cluster's objects ask for is honoured without gates", "feature-gates emulated-version", ""),
    (
        "clients are known by bearer tokens only",
        "client-ca-file requestheader-allowed-names requestheader-client-ca-file requestheader-extra-headers-prefix \
         requestheader-group-headers requestheader-uid-headers requestheader-username-headers",
        "authentication-skip-lookup authentication-tolerate-lookup-failure",
    ),
    ("there is one certificate, from --tls-cert-file or self-signed", "cert-dir tls-sni-cert-key", ""),
    ("only HTTP/1.1 is served", "http2-max-streams-per-connection", "disable-http2-serving"),
    ("the port is never shared, and is free again at once", "", "permit-address-sharing permit-port-sharing"),
    ("there is no Go profiler", "", "profiling contention-profiling"),
    ("the API server is spoken to in JSON", "kube-api-content-type", ""),
    ("a refused pod wakes on the change that may help it", "pod-max-in-unschedulable-pods-duration", ""),
    (
        "every metric is shown, and every label is bounded",
        "allow-metric-labels allow-metric-labels-manifest disabled-metrics show-hidden-metrics-for-version",
        "",
    ),
    (
        "the log goes unbuffered to standard error, at the level of -v",
        "log-flush-frequency log-json-info-buffer-size log-text-info-buffer-size vmodule",
        "log-json-split-stream log-text-split-stream",
    ),
];

/// The ignored flags that were given, with the reason for each.
#[derive(Debug)]
pub(crate) struct Ignored(Vec<(&'static str, &'static str)>);

impl Ignored {
    pub(crate) fn warnings(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(name, reason)| format!("--{name} is ignored: {reason}"))
    }
}

impl Args for Ignored {
    fn augment_args(command: Command) -> Command {
        let flag = |name| Arg::new(name).long(name).action(ArgAction::Append).hide(true);
        let switch = |name| flag(name).num_args(0..=1).require_equals(true);
        GROUPS.iter().fold(command, |command, (_, valued, switches)| {
            command.args(valued.split_whitespace().map(flag)).args(switches.split_whitespace().map(switch))
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Ignored {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let all = GROUPS.iter().flat_map(|(reason, valued, switches)| {
            valued.split_whitespace().chain(switches.split_whitespace()).map(|name| (name, *reason))
        });
        Ok(Self(all.filter(|(name, _)| matches.contains_id(name)).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
