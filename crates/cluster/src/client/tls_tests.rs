use std::fs;
use std::path::Path;
use std::time::Duration;

use rcgen::{BasicConstraints, IsCa};
use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::connect::scheduler_client;
use crate::mock::tls::{SelfSigned, self_signed, serve_https};
use crate::mock::{Mock, Reply};

/// An X.509 v1 certificate, as `openssl x509 -req` makes them.
const VERSION_1: &str = "\
-----BEGIN CERTIFICATE-----
MIIBFjCBvQIUObjGkeDG2AuHyxTV0ol4hgWHwYcwCgYIKoZIzj0EAwIwDjEMMAoG
A1UEAwwDb2xkMB4XDTI3MDEwMTA2MTk0M1oXDTI3MDEwMjA2MTk0M1owDjEMMAoG
A1UEAwwDb2xkMFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEAZLa6Q1pCJWIxXuh
ym1Ad0ECF1UvuukRspKCwdgTsdCQJpKQ4Frd0g48otRVhit4sHIMlRwugNGrZgyL
50765DAKBggqhkjOPQQDAgNIADBFAiEA7rP9IpjVeE5NxcUu/7b1cvGknjiE2CNC
lKWkBAHlC2cCIBjv6+D7EOTRokQ2QrZ3rO8665vHgKYM4Mfmz+oNFv+B
-----END CERTIFICATE-----
";

async fn serve(server: &SelfSigned, client: &SelfSigned) -> String {
    serve_https(Mock::start(|_, _| Reply::With(200, json!({}))).await, server, client).await
}

fn save(folder: &Path, server: &SelfSigned, client: &SelfSigned) {
    fs::write(folder.join("ca.crt"), server.certificate.pem()).unwrap();
    fs::write(folder.join("tls.crt"), client.certificate.pem()).unwrap();
    fs::write(folder.join("tls.key"), client.key.serialize_pem()).unwrap();
}

/// A client whose kubeconfig names the files that [`save`] writes.
fn connect(folder: &TempDir, url: &str) -> Result<Client, crate::Error> {
    let kubeconfig = json!({
        "clusters": [{"name": "it", "cluster": {"server": url, "certificate-authority": "ca.crt"}}],
        "users": [{"name": "it", "user": {"client-certificate": "tls.crt", "client-key": "tls.key"}}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}], "current-context": "it",
    });
    let file = folder.path().join("kubeconfig");
    fs::write(&file, kubeconfig.to_string()).unwrap();
    scheduler_client(Some(&file), None)
}

async fn get_a_minute_later(client: &Client) -> Result<(), CallError> {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(60)).await;
    tokio::time::resume();
    client.perform(Call::get("/".to_owned())).await
}

#[tokio::test]
async fn renewed_certificates_are_taken_up_and_half_a_renewal_is_not() {
    let [server, client, outdated] = [(); 3].map(|()| self_signed("127.0.0.1", IsCa::NoCa));
    let folder = tempfile::tempdir().unwrap();
    save(folder.path(), &outdated, &client);
    let connected = connect(&folder, &serve(&server, &client).await).unwrap();
    assert!(get_a_minute_later(&connected).await.is_err());

    save(folder.path(), &server, &client);
    get_a_minute_later(&connected).await.unwrap();

    fs::write(folder.path().join("tls.crt"), outdated.certificate.pem()).unwrap();
    get_a_minute_later(&connected).await.unwrap();

    save(folder.path(), &server, &outdated);
    assert!(get_a_minute_later(&connected).await.is_err());
}

#[tokio::test]
async fn a_server_certificate_that_is_an_authority_is_refused_with_a_remedy() {
    let server = self_signed("127.0.0.1", IsCa::Ca(BasicConstraints::Unconstrained));
    let client = self_signed("127.0.0.1", IsCa::NoCa);
    let folder = tempfile::tempdir().unwrap();
    save(folder.path(), &server, &client);
    let connected = connect(&folder, &serve(&server, &client).await).unwrap();
    let failure = get_a_minute_later(&connected).await.unwrap_err();
    assert!(failure.to_string().contains("CA:FALSE"), "{failure}");
}

#[test]
fn a_client_certificate_may_be_of_version_1_but_not_of_another_key() {
    let [ours, another] = [(); 2].map(|()| self_signed("127.0.0.1", IsCa::NoCa));
    let folder = tempfile::tempdir().unwrap();
    save(folder.path(), &ours, &ours);
    for (certificate, is_accepted) in [(VERSION_1.to_owned(), true), (another.certificate.pem(), false)] {
        fs::write(folder.path().join("tls.crt"), certificate).unwrap();
        assert_eq!(connect(&folder, "https://127.0.0.1:1").is_ok(), is_accepted);
    }
}
