use clap::error::ErrorKind;
use stowage_cluster::Serving;

use super::*;
use crate::cli::Cli;

fn parse_line(line: &str) -> Result<Flags, ErrorKind> {
    parse::<Cli>(line.split_whitespace().map(OsString::from)).map(|cli| cli.flags).map_err(|error| error.kind())
}

fn flags(arguments: &str) -> Flags {
    parse_line(&format!("kube-scheduler {arguments}")).unwrap()
}

fn configure(file: &str, arguments: &str) -> Result<Config, String> {
    let config = tempfile::NamedTempFile::new().unwrap();
    let header = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration";
    std::fs::write(&config, format!("{header}\n{file}")).unwrap();
    let flags = flags(&format!("--config {} {arguments}", config.path().display()));
    flags.configuration(&crate::registry()).map_err(|error| error.to_string())
}

#[test]
fn only_kube_scheduler_runs_with_no_argument() {
    assert_eq!(parse_line("/bin/stowage").err(), Some(ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand));
    let serving = parse_line("/bin/kube-scheduler").unwrap().serving.serving();
    assert!(matches!(serving, Ok(Serving::Secure(options)) if options.address.to_string() == "0.0.0.0:10259"));
}

#[test]
fn values_are_spelt_as_in_go() {
    for spelling in ["-v=4", "-v 4", "-v4", "--v=4", "--v 4", "-v=1 --v=4"] {
        assert_eq!(flags(spelling).verbosity, 4, "{spelling}");
    }
    for (spelling, on) in [("--leader-elect -v 2", true), ("--leader-elect=True", true), ("--leader-elect=0", false)] {
        assert_eq!(flags(spelling).election.leader_elect, Some(on), "{spelling}");
    }
    assert_eq!(flags("--authentication-kubeconfig= --tls-cert-file=").serving.serving(), flags("").serving.serving());
    assert_eq!(flags("--secure-port=1 --secure-port=0").serving.serving(), Ok(Serving::Off));
    assert!(parse_line("stowage run -v=1 -v=2").is_ok());
}

#[test]
fn a_flag_outranks_the_file_and_an_absent_one_does_not() {
    let file = "leaderElection: {leaderElect: false, resourceName: first, retryPeriod: 1s}\n\
                clientConnection: {kubeconfig: /a, qps: 5}";
    let config = configure(file, "--leader-elect --leader-elect-lease-duration=1m30s --kubeconfig=/b").unwrap();
    let expected = LeaderElection {
        resource_name: "first".into(),
        retry_period: Duration::from_secs(1),
        lease_duration: Duration::from_secs(90),
        ..LeaderElection::default()
    };
    assert_eq!(config.leader_election, expected);
    assert_eq!((config.client_connection.kubeconfig, config.client_connection.qps), (Some("/b".into()), Some(5.0)));
    assert_eq!(configure(file, "--kube-api-qps -1").unwrap().client_connection.qps, None);
}

#[test]
fn unsafe_or_impossible_wishes_are_refused() {
    for (arguments, cause) in [
        ("--leader-elect-renew-deadline=20s", "must be longer than renewDeadline"),
        ("--leader-elect-resource-lock=endpoints", "only leases"),
        ("--write-config-to=out.yaml", "stowage config"),
    ] {
        let error = configure("", arguments).err().unwrap();
        assert!(error.contains(cause), "{error}");
    }
    assert!(flags("--tls-cert-file=tls.crt").serving.serving().is_err());
    assert_eq!(parse_line("stowage --policy-config-file=x").err(), Some(ErrorKind::UnknownArgument));
    assert_eq!(parse_line("stowage --listen=127.0.0.1:0 --secure-port=1").err(), Some(ErrorKind::ArgumentConflict));
}

#[test]
fn a_flag_without_meaning_earns_one_warning() {
    let given = flags("--feature-gates A=true --feature-gates=B=false --profiling --contention-profiling=false -v 2");
    let names = Vec::from_iter(given.ignored.warnings().map(|warning| warning.split(' ').next().unwrap().to_owned()));
    assert_eq!(names, ["--feature-gates", "--profiling", "--contention-profiling"]);
}

#[test]
fn the_referee_needs_https_and_a_way_for_a_standby_to_reach_the_leader() {
    let referee = |arguments: &str| {
        let flags = flags(arguments);
        flags.referee.options(&flags.serving.serving().unwrap())
    };
    let peer = |arguments| referee(arguments).unwrap().unwrap().peer_address.map(|address| address.to_string());
    assert_eq!(referee(""), Ok(None));
    assert_eq!(peer("--webhook-url=https://host"), None);
    assert_eq!(peer("--webhook-service=a/b --advertise-address=fd00::1").unwrap(), "[fd00::1]:10259");
    assert_eq!(peer("--webhook-service=a/b --bind-address=127.0.0.1 --secure-port=1").unwrap(), "127.0.0.1:1");
    for (arguments, cause) in [
        ("--webhook-service=a/b", "--advertise-address"),
        ("--webhook-url=https://host --secure-port=0", "HTTPS"),
        ("--webhook-url=https://host --listen=127.0.0.1:0", "HTTPS"),
        ("--webhook-url=https://127.0.0.1 --tls-cert-file=a --tls-private-key-file=b", "host name"),
    ] {
        assert!(referee(arguments).unwrap_err().contains(cause), "{arguments}");
    }
    assert!(parse_line("stowage run --webhook-url=https://host --webhook-service=a/b").is_err());
}
