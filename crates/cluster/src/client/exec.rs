//! A kubeconfig's `exec` credential plugin.
//!
//! kube runs a plugin inside a request, and does not say when its credential expires. Here it runs once at the start,
//! and later on a thread of its own, while requests go on with the credential that they have.
//! See <https://kubernetes.io/docs/reference/access-authn-authz/authentication/#client-go-credential-plugins>.

use std::io::{self, IsTerminal, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::watch;

use super::error::{AccessError, PluginError};
use crate::backoff::Backoff;

/// The first run may have to wait for a person to log in.
const FIRST_RUN_TIMEOUT: Duration = Duration::from_secs(300);
const RUN_TIMEOUT: Duration = Duration::from_secs(60);
const LONGEST_OUTPUT: u64 = 1 << 20;
const EXIT_POLL: Duration = Duration::from_millis(10);
/// A credential is renewed this long before it expires, or halfway through its life if that is later.
const RENEWAL_LEAD: Duration = Duration::from_secs(120);
/// The least time between runs. It grows while runs keep following each other within `QUIET_AFTER`.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const QUIET_AFTER: Duration = Duration::from_secs(15);

/// The `status` of an `ExecCredential`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ExecCredential {
    pub(super) token: Option<String>,
    pub(super) client_certificate_data: Option<String>,
    pub(super) client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

pub(super) struct ExecPlugin {
    config: ExecConfig,
    state: watch::Sender<State>,
}

struct State {
    credential: Arc<ExecCredential>,
    schedule: Schedule,
    is_running: bool,
}

/// When the plugin is to run next.
struct Schedule {
    expires_at: Option<Instant>,
    /// None for a credential that has no expiry, until the server refuses it.
    renew_at: Option<Instant>,
    not_before: Instant,
    backoff: Backoff,
}

impl Schedule {
    fn new(now: Instant) -> Self {
        Self { expires_at: None, renew_at: None, not_before: now, backoff: Backoff::default() }
    }

    /// Records a credential with `lifetime` left.
    fn issued(&mut self, now: Instant, lifetime: Option<Duration>) {
        self.expires_at = lifetime.and_then(|lifetime| now.checked_add(lifetime));
        self.renew_at = lifetime.and_then(|lifetime| now.checked_add(lifetime - RENEWAL_LEAD.min(lifetime / 2)));
    }

    /// Records the end of a run, whether or not it worked.
    fn ran(&mut self, now: Instant) {
        if now > self.not_before + QUIET_AFTER {
            self.backoff = Backoff::default();
        }
        self.not_before = now + self.backoff.next(SHORTEST_PAUSE);
    }

    fn is_due(&self, now: Instant) -> bool {
        now >= self.not_before && self.renew_at.is_some_and(|renew_at| now >= renew_at)
    }
}

impl ExecPlugin {
    /// Runs the plugin for the first time, and blocks until it has ended.
    pub(super) fn start(config: ExecConfig) -> Result<Arc<Self>, AccessError> {
        let (credential, lifetime) = run(&config, FIRST_RUN_TIMEOUT)?;
        let mut schedule = Schedule::new(Instant::now());
        schedule.issued(Instant::now(), lifetime);
        let state = State { credential: Arc::new(credential), schedule, is_running: false };
        Ok(Arc::new(Self { config, state: watch::Sender::new(state) }))
    }

    pub(super) fn credential(&self) -> Arc<ExecCredential> {
        self.state.borrow().credential.clone()
    }

    /// Starts a renewal if one is due. It waits for the result, up to `timeout`, only if the credential has expired.
    pub(super) async fn renew_if_due(self: &Arc<Self>, timeout: Duration) {
        let now = Instant::now();
        let must_run = self.state.send_if_modified(|state| {
            let must_run = !state.is_running && state.schedule.is_due(now);
            state.is_running |= must_run;
            must_run
        });
        if must_run {
            let plugin = self.clone();
            let renewal = move || plugin.finish(run(&plugin.config, RUN_TIMEOUT));
            if let Err(error) = thread::Builder::new().name("exec plugin".to_owned()).spawn(renewal) {
                self.finish(Err(failed(&self.config, error.into())));
            }
        }
        let has_expired = self.state.borrow().schedule.expires_at.is_some_and(|expires_at| now >= expires_at);
        if has_expired {
            let mut state = self.state.subscribe();
            tokio::time::timeout(timeout, state.wait_for(|state| !state.is_running)).await.ok();
        }
    }

    /// The server answered 401 to the current credential.
    pub(super) fn refused(&self) {
        self.state.send_modify(|state| state.schedule.renew_at = Some(Instant::now()));
    }

    fn finish(&self, result: Result<(ExecCredential, Option<Duration>), AccessError>) {
        let now = Instant::now();
        self.state.send_modify(|state| {
            state.is_running = false;
            state.schedule.ran(now);
            match result {
                Ok((credential, lifetime)) => {
                    state.credential = Arc::new(credential);
                    state.schedule.issued(now, lifetime);
                }
                Err(error) => tracing::warn!("keeping the earlier credential: {error}"),
            }
        });
    }
}

fn failed(config: &ExecConfig, cause: PluginError) -> AccessError {
    // Its arguments, environment and output may all hold secrets, so only the program is named.
    AccessError::Plugin { command: config.command.clone().unwrap_or_default(), cause }
}

/// Returns the credential, and the time that it has left if it expires.
fn run(config: &ExecConfig, timeout: Duration) -> Result<(ExecCredential, Option<Duration>), AccessError> {
    output_of(command(config), timeout).and_then(|output| parse(&output)).map_err(|cause| failed(config, cause))
}

fn command(config: &ExecConfig) -> Command {
    let is_interactive = config.interactive_mode != Some(ExecInteractiveMode::Never) && io::stdin().is_terminal();
    let mut request =
        json!({"apiVersion": config.api_version, "kind": "ExecCredential", "spec": {"interactive": is_interactive}});
    if let Some(cluster) = &config.cluster {
        request["spec"]["cluster"] = json!(cluster);
    }
    let mut command = Command::new(config.command.as_deref().unwrap_or_default());
    command.args(config.args.iter().flatten());
    command.envs(config.env.iter().flatten().filter_map(|variable| variable.get("name").zip(variable.get("value"))));
    command.env("KUBERNETES_EXEC_INFO", request.to_string());
    command.stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() }).stdout(Stdio::piped());
    command
}

fn output_of(mut command: Command, timeout: Duration) -> Result<Vec<u8>, PluginError> {
    let deadline = Instant::now() + timeout;
    let mut child = command.spawn()?;
    let stdout = child.stdout.take().expect("it is piped");
    // A read from a pipe has no timeout, so another thread does it.
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let mut output = Vec::new();
        let read = stdout.take(LONGEST_OUTPUT).read_to_end(&mut output);
        sender.send(read.map(|_| output)).ok();
    })?;
    let status = wait_or_kill(&mut child, deadline)?;
    if !status.success() {
        return Err(PluginError::Failed(status));
    }
    let output = receiver.recv_timeout(deadline.saturating_duration_since(Instant::now()));
    Ok(output.map_err(|_| PluginError::TimedOut)??)
}

fn wait_or_kill(child: &mut Child, deadline: Instant) -> Result<ExitStatus, PluginError> {
    while Instant::now() < deadline {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        thread::sleep(EXIT_POLL);
    }
    child.kill()?;
    child.wait()?;
    Err(PluginError::TimedOut)
}

/// client-go takes YAML as well as JSON. The parser's error is dropped, since it would quote the token.
fn parse(output: &[u8]) -> Result<(ExecCredential, Option<Duration>), PluginError> {
    #[derive(Deserialize)]
    struct Output {
        status: ExecCredential,
    }
    let Output { status } = serde_saphyr::from_slice(output).map_err(|_| PluginError::NoCredential)?;
    if status.token.is_none() && status.client_certificate_data.is_none() {
        return Err(PluginError::NoCredential);
    }
    let expiry = status.expiration_timestamp.as_deref().map(str::parse::<Timestamp>);
    let expiry = expiry.transpose().map_err(|_| PluginError::InvalidExpiry)?;
    let lifetime = expiry.map(|expiry| Timestamp::now().duration_until(expiry).try_into().unwrap_or_default());
    Ok((status, lifetime))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which the plugin runs, with a request every 100 ms. `lifetime` gets the time of a run.
    fn runs(seconds: u64, lifetime: impl Fn(Duration) -> Duration) -> Vec<u64> {
        let start = Instant::now();
        let mut schedule = Schedule::new(start);
        schedule.issued(start, Some(lifetime(Duration::ZERO)));
        let mut runs = Vec::new();
        for elapsed in (0..10 * seconds).map(|tick| Duration::from_millis(100 * tick)) {
            if schedule.is_due(start + elapsed) {
                schedule.ran(start + elapsed);
                schedule.issued(start + elapsed, Some(lifetime(elapsed)));
                runs.push(elapsed.as_secs());
            }
        }
        runs
    }

    #[test]
    fn a_credential_is_renewed_once_before_it_expires() {
        assert_eq!(runs(100, |_| Duration::from_secs(70)), [35, 70]);
        assert_eq!(runs(4000, |_| Duration::from_secs(3600)), [3480]);
    }

    #[test]
    fn a_plugin_that_repeats_an_expiring_token_is_not_run_for_every_request() {
        let runs = runs(120, |elapsed| Duration::from_secs(60).saturating_sub(elapsed));
        assert!(runs.len() < 20, "{runs:?}");
    }

    #[test]
    fn a_plugin_that_hangs_is_killed() {
        let mut command = Command::new("sleep");
        command.arg("600").stdout(Stdio::piped());
        assert!(matches!(output_of(command, Duration::ZERO), Err(PluginError::TimedOut)));
    }
}
