use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::*;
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
    let patience = if what == "silent" { Duration::from_millis(200) } else { PATIENCE };
    Call::send(Method::POST, format!("/{what}"), "{}").within(patience)
}

#[tokio::test]
async fn only_a_definite_refusal_leaves_no_doubt_and_nothing_is_sent_twice() {
    let server = server().await;
    let client = server.client();
    let (refusals, doubts) = (["403", "409", "429", "webhook"], ["408", "500", "504", "reset", "silent"]);
    for what in refusals.into_iter().chain(doubts) {
        let failure = client.perform(post(what)).await.unwrap_err();
        assert_eq!(failure.leaves_doubt(), doubts.contains(&what), "{what}: {failure}");
    }
    assert_eq!(server.requests.lock().len(), refusals.len() + doubts.len());
    assert_eq!(client.perform(post("429")).await.unwrap_err().retry_after(), Duration::from_secs(1));
}

#[tokio::test]
async fn only_a_404_that_names_the_object_proves_it_absent() {
    let failure = server().await.client().perform(post("404")).await.unwrap_err();
    assert!(failure.is_about_absent("web") && !failure.is_about_absent("we"));
    assert!(!Failure::from_reply(http::StatusCode::NOT_FOUND, &Default::default(), "no route").is_about_absent("web"));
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
    assert!(matches!(client.perform(post("silent")).await, Err(Failure::Late)));
    client.perform(post("200")).await.unwrap();
    assert_eq!(server.connections(), 3);
}

#[tokio::test]
async fn nothing_is_sent_without_the_lease() {
    let server = server().await;
    let result = server.client().under(&Mandate::new(true)).perform(post("200")).await;
    assert!(matches!(result, Err(Failure::Unsent(_))));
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
    let call = async { Client::new(&config).unwrap().perform(post("200")).await };
    tokio::join!(proxy, call).1.unwrap();
    assert_eq!(server.requests.lock()[0].0, "POST /clusters/a/200");
}
