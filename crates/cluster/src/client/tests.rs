use std::time::Duration;

use http::Method;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::batching::MANY_WRITES;
use crate::mock::{Mock, Reply};

async fn server() -> Arc<Mock> {
    Mock::start(|line, _| match line.rsplit('/').next().unwrap() {
        "reset" => Reply::HangUp,
        "silent" => Reply::Never,
        "webhook" => Reply::With(500, json!({"message": "Internal error occurred: failed calling webhook \"a\""})),
        code => Reply::With(code.parse().unwrap(), json!({"message": "pods \"web\" not found"})),
    })
    .await
}

fn post(what: &str) -> Call {
    let timeout = if what == "silent" { Duration::from_millis(200) } else { WRITE_TIMEOUT };
    Call::send(Method::POST, format!("/{what}"), "{}").within(timeout)
}

#[tokio::test]
async fn only_a_definite_refusal_leaves_no_doubt_and_nothing_is_sent_twice() {
    let server = server().await;
    let client = server.client();
    let (refusals, doubts) = (["403", "409", "429", "webhook"], ["408", "500", "504", "reset", "silent"]);
    for what in refusals.into_iter().chain(doubts) {
        let failure = client.perform(post(what)).await.unwrap_err();
        assert_eq!(failure.is_outcome_unknown(), doubts.contains(&what), "{what}: {failure}");
    }
    assert_eq!(server.requests.lock().len(), refusals.len() + doubts.len());
    assert_eq!(client.perform(post("429")).await.unwrap_err().retry_after(), Duration::from_secs(1));
}

#[tokio::test]
async fn only_a_404_that_names_the_object_proves_it_absent() {
    let failure = server().await.client().perform(post("404")).await.unwrap_err();
    assert!(failure.proves_absence_of("web") && !failure.proves_absence_of("we"));
    assert!(
        !CallError::from_reply(http::StatusCode::NOT_FOUND, &Default::default(), "no route").proves_absence_of("web")
    );
}

#[tokio::test]
async fn a_write_counts_as_open_until_it_is_answered_or_cancelled() {
    let open_writes = Arc::<OpenWrites>::default();
    let client = server().await.client().counted_in(&open_writes);
    client.perform(post("200")).await.unwrap();
    let mut waiting = Vec::new();
    for _ in 0..MANY_WRITES {
        assert!(!open_writes.are_many());
        let mut write = Box::pin(client.perform(post("silent")));
        assert!(write.as_mut().now_or_never().is_none());
        waiting.push(write);
    }
    assert!(open_writes.are_many());
    waiting.pop();
    assert!(!open_writes.are_many());
}

#[tokio::test]
async fn connections_are_reused_until_one_times_out() {
    let server = server().await;
    let client = server.client();
    for _ in 0..5 {
        let (first, second) = tokio::join!(client.perform(post("200")), client.text(post("409")));
        assert!(first.is_ok() && second.is_err());
    }
    assert_eq!(server.connections(), 2);
    assert!(matches!(client.perform(post("silent")).await, Err(CallError::TimedOut)));
    client.perform(post("200")).await.unwrap();
    assert_eq!(server.connections(), 3);
}

#[tokio::test]
async fn nothing_is_sent_without_the_lease() {
    let server = server().await;
    let result = server.client().with_lease_deadline(&LeaseDeadline::new(true)).perform(post("200")).await;
    assert!(matches!(result, Err(CallError::Unsent(_))));
    assert!(server.requests.lock().is_empty());
}

#[tokio::test]
async fn a_reply_beyond_its_bound_is_refused() {
    let failure = server().await.client().text(post("200").reply_up_to(10)).await.unwrap_err();
    assert_eq!(failure.to_string(), "the reply is longer than 10 bytes");
}

#[tokio::test]
async fn a_proxy_gets_its_credentials_and_the_server_its_prefix() {
    let server = server().await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut config = kube::Config::new(format!("{}/clusters/a/", server.url).parse().unwrap());
    config.proxy_url = Some(format!("http://me:secret@{}", listener.local_addr().unwrap()).parse().unwrap());
    let target = server.url.trim_start_matches("http://");
    let proxy = async {
        let (mut near, mut head) = (BufReader::new(listener.accept().await.unwrap().0), String::new());
        while near.read_line(&mut head).await.unwrap() > 2 {}
        assert!(head.starts_with(&format!("CONNECT {target} ")) && head.contains("Basic bWU6c2VjcmV0"), "{head}");
        near.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        tokio::io::copy_bidirectional(&mut near, &mut TcpStream::connect(target).await.unwrap()).await.ok();
    };
    let call = async { Client::new(config).unwrap().perform(post("200")).await };
    tokio::join!(proxy, call).1.unwrap();
    assert_eq!(server.requests.lock()[0].0, "POST /clusters/a/200");
}

#[tokio::test(start_paused = true)]
async fn a_write_gets_as_long_as_the_server_allows_it() {
    let server = Mock::start(|line, _| {
        let delay = Duration::from_secs(line.trim_start_matches("POST /").parse().unwrap());
        Reply::After(delay, Box::new(Reply::With(201, json!({}))))
    });
    let server = server.await;
    let client = server.client_in_memory(server.config());
    let write = |seconds: u64| client.perform(Call::send(Method::POST, format!("/{seconds}"), "{}"));
    write(34).await.unwrap();
    assert!(matches!(write(36).await, Err(CallError::TimedOut)));
}

/// Makes a request, and returns the `Authorization` header that the server got.
async fn header_sent(client: &Client, server: &Mock, what: &str) -> String {
    client.perform(post(what)).await.ok();
    server.authorizations.lock().pop().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_token_file_outranks_a_token_and_is_read_again() {
    let server = server().await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let save = |token| std::fs::write(&file, token).unwrap();
    save("first\n");
    let mut config = server.config();
    config.auth_info = serde_json::from_value(json!({"token": "stale", "tokenFile": file.path()})).unwrap();
    let client = server.client_in_memory(config);
    assert_eq!(header_sent(&client, &server, "200").await, "Bearer first");

    save("second\r\n");
    tokio::time::sleep(Duration::from_secs(10)).await;
    assert_eq!(header_sent(&client, &server, "401").await, "Bearer second");

    save("third");
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(header_sent(&client, &server, "200").await, "Bearer third", "a 401 brings the next read forward");

    save("");
    tokio::time::sleep(Duration::from_secs(10)).await;
    assert_eq!(header_sent(&client, &server, "200").await, "Bearer third", "a file that is being written is not used");
}

#[tokio::test]
async fn a_plugin_runs_once_and_again_after_a_401_while_requests_go_on() {
    let server = server().await;
    let folder = tempfile::tempdir().unwrap();
    // Its token is the number of its runs. After the first, it waits for the test to let it go on.
    let script = r#"cd "$1"; echo >> runs; n=$(($(wc -l < runs)))
        while [ $n -gt 1 ] && [ -e runs ] && [ ! -e go ]; do sleep 0.01; done
        echo "{\"status\": {\"token\": \"$n\"}}""#;
    let mut config = server.config();
    let exec = json!({"command": "sh", "args": ["-c", script, "plugin", folder.path()], "interactiveMode": "Never"});
    config.auth_info = serde_json::from_value(json!({"exec": exec})).unwrap();
    let client = Client::new(config).unwrap();
    assert_eq!(header_sent(&client.with_own_connections(), &server, "200").await, "Bearer 1");
    assert_eq!(header_sent(&client, &server, "401").await, "Bearer 1");
    for _ in 0..5 {
        assert_eq!(header_sent(&client, &server, "401").await, "Bearer 1");
    }
    std::fs::write(folder.path().join("go"), "").unwrap();
    while header_sent(&client, &server, "200").await != "Bearer 2" {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    assert_eq!(std::fs::read(folder.path().join("runs")).unwrap(), b"\n\n");
}

#[tokio::test]
async fn a_token_that_the_server_quotes_is_hidden() {
    let server = Mock::start(|_, _| Reply::With(400, json!({"message": "bad header: Bearer open-sesame"}))).await;
    let mut config = server.config();
    config.auth_info = serde_json::from_value(json!({"token": "open-sesame\n"})).unwrap();
    let failure = Client::new(config).unwrap().perform(post("any")).await.unwrap_err();
    assert_eq!(failure.to_string(), "400 Bad Request: bad header: Bearer xxxxx");
}
