//! How the API server reaches the referee.

use std::net::{IpAddr, SocketAddr};

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use stowage_cluster::{RefereeOptions, Serving, WebhookAddress};

#[derive(Args, Debug)]
#[command(
    next_help_heading = "The referee, which keeps other schedulers from using capacity that stowage has assigned"
)]
pub(crate) struct RefereeFlags {
    /// The Service that leads the API server to the HTTPS port
    #[arg(long, value_name = "NAMESPACE/NAME[:PORT]", value_parser = WebhookAddress::service)]
    webhook_service: Option<WebhookAddress>,
    /// The URL that does, from outside a cluster
    #[arg(long, value_name = "https://HOST[:PORT]", value_parser = WebhookAddress::url)]
    #[arg(conflicts_with = "webhook_service")]
    webhook_url: Option<WebhookAddress>,
    /// The ValidatingWebhookConfiguration to fill in
    #[arg(long, value_name = "NAME", default_value = "stowage", value_parser = NonEmptyStringValueParser::new())]
    webhook_configuration: String,
    /// Where a standby reaches this replica, to pass reviews on [default: --bind-address]
    #[arg(long, value_name = "ADDRESS")]
    advertise_address: Option<IpAddr>,
}

impl RefereeFlags {
    /// The referee's settings, if it is wanted.
    pub(crate) fn options(&self, serving: &Serving) -> Result<Option<RefereeOptions>, &'static str> {
        let Some(address) = self.webhook_service.as_ref().or(self.webhook_url.as_ref()) else { return Ok(None) };
        let Serving::Secure(secure) = serving else {
            return Err("the webhook needs HTTPS, so it cannot go with --listen or --secure-port=0");
        };
        if secure.tls.key_pair.is_some() && address.host().parse::<IpAddr>().is_ok() {
            return Err("with --tls-cert-file, --webhook-url must have a host name, since that picks the certificate");
        }
        let own_ip = Some(self.advertise_address.unwrap_or(secure.address.ip())).filter(|ip| !ip.is_unspecified());
        if own_ip.is_none() && self.webhook_service.is_some() {
            return Err("--webhook-service needs the pod's IP address in --advertise-address");
        }
        Ok(Some(RefereeOptions {
            configuration: self.webhook_configuration.clone(),
            address: address.clone(),
            peer_address: own_ip.map(|ip| SocketAddr::new(ip, secure.address.port())),
        }))
    }
}
