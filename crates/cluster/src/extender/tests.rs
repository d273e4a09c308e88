use serde_json::Value;
use stowage_model::Decoder;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig, crypto};

use super::*;
use crate::mock::{Mock, Reply};

/// One extender for each of `replies`, which it gives to every call, and each changed by `adjust`.
async fn extenders(replies: &[Value], adjust: impl Fn(usize, &mut ExtenderOptions)) -> (Extenders, Arc<Mock>) {
    let script = replies.to_vec();
    let mock = Mock::start(move |line, _| {
        let (number, verb) = line.trim_start_matches("POST /").split_once('/').unwrap();
        script[number.parse::<usize>().unwrap()].get(verb).map_or(Reply::Never, |reply| Reply::With(200, reply.clone()))
    })
    .await;
    let options = replies.iter().enumerate().map(|(number, verbs)| {
        let verb = |name: &str| verbs.get(name).map(|_| name.to_owned());
        let mut options = ExtenderOptions {
            url_prefix: format!("{}/{number}/", mock.url),
            filter_verb: verb("filter"),
            prioritize_verb: verb("prioritize"),
            preempt_verb: verb("preempt"),
            bind_verb: verb("bind"),
            weight: 1,
            timeout: Duration::from_secs(60),
            node_cache_capable: true,
            ..ExtenderOptions::default()
        };
        adjust(number, &mut options);
        options
    });
    (Extenders::new(options.collect(), &Mandate::new(false)).await.unwrap(), mock)
}

fn objects() -> (Pod, [Node; 3]) {
    let decoder = Decoder { pod_json: true, node_json: true, ..Decoder::default() };
    let node = |name| decoder.node(&json!({"metadata": {"name": name}}).to_string()).unwrap();
    let pod = json!({"metadata": {"name": "web", "uid": "u"}, "spec": {"containers": [{"name": "main"}]}});
    (decoder.pod(&pod.to_string()).unwrap(), ["a", "b", "c"].map(node))
}

async fn advise(extenders: &Extenders) -> Result<Advice, String> {
    let (pod, nodes) = objects();
    extenders.advise(&Vec::from_iter(0..extenders.0.len()), &pod, &nodes).await
}

#[tokio::test]
async fn filters_narrow_in_turn_and_scores_add_up_whatever_the_case_of_keys() {
    let whole = json!({"items": [{"metadata": {"name": "b"}}, {"metadata": {"name": "c"}}]});
    let replies = [
        json!({"filter": {"nodes": whole, "nodenames": null, "failedNodes": {"a": "no"}, "error": ""}}),
        json!({"filter": {"NodeNames": ["c", "b"]}, "prioritize": [{"Host": "b", "Score": 3}]}),
        json!({"prioritize": [{"host": "b", "score": 1}, {"host": "c", "score": i64::MAX}, {"host": "x", "score": 1}]}),
    ];
    let adjust = |number, it: &mut ExtenderOptions| (it.node_cache_capable, it.weight) = (number > 0, number as i64);
    let (extenders, mock) = extenders(&replies, adjust).await;
    let advice = advise(&extenders).await.unwrap();
    assert_eq!(advice.accepted, [("b".into(), 50), ("c".into(), i64::MAX)]);
    assert_eq!(advice.rejected, [("a".into(), "no".into())]);
    let requests = mock.requests.lock();
    assert_eq!(requests[0].1["Nodes"]["items"][2]["metadata"]["name"], "c");
    assert_eq!((&requests[1].1["NodeNames"], &requests[1].1["Nodes"]), (&json!(["b", "c"]), &Value::Null));
}

#[tokio::test]
async fn a_bad_filter_fails_the_attempt_unless_it_is_ignorable() {
    for (reply, cause) in [
        (json!({"NodeNames": ["a", "ghost"]}), "it chose the node \"ghost\", which it was not offered"),
        (json!({"NodeNames": ["a"], "Error": "out of licences"}), "out of licences"),
        (json!({"NodeNames": 7}), "its reply makes no sense"),
    ] {
        let replies = [json!({"filter": reply})];
        let error = advise(&extenders(&replies, |_, _| {}).await.0).await.unwrap_err();
        assert!(error.contains(cause), "{error}");
        let ignored = advise(&extenders(&replies, |_, it| it.ignorable = true).await.0).await.unwrap();
        assert_eq!(ignored.accepted.len(), 3);
    }
}

#[tokio::test]
async fn a_silent_extender_is_given_up_after_its_timeout() {
    let silent =
        |_, it: &mut ExtenderOptions| (it.filter_verb, it.timeout) = (Some("f".into()), Duration::from_millis(50));
    let error = advise(&extenders(&[json!({})], silent).await.0).await.unwrap_err();
    assert!(error.ends_with("in time"), "{error}");
}

#[tokio::test]
async fn preemption_is_vetted_by_uid_or_with_whole_victims() {
    let reply = json!({"preempt": {"NodeNameToMetaVictims": {"b": {"Pods": [{"UID": "v2"}]}}}});
    let (extenders, mock) = extenders(&[reply.clone(), reply], |number, it| it.node_cache_capable = number == 0).await;
    let candidates = vec![("a".into(), vec!["v1".into()]), ("b".into(), vec!["v2".into(), "v3".into()])];
    let whole = WholePods::from_iter([("v2".into(), serde_json::from_str(r#"{"spec":{}}"#).unwrap())]);
    let kept = extenders.vet(&[0, 1], &objects().0, candidates, &whole).await.unwrap();
    assert_eq!(kept, [("b".into(), vec!["v2".into()])]);
    let requests = mock.requests.lock();
    assert_eq!(requests[0].1["NodeNameToMetaVictims"]["a"], json!({"Pods": [{"UID": "v1"}], "NumPDBViolations": 0}));
    assert_eq!(requests[1].1["NodeNameToVictims"], json!({"b": {"Pods": [{"spec": {}}], "NumPDBViolations": 0}}));
}

#[tokio::test]
async fn a_binder_that_reports_an_error_has_refused() {
    let (extenders, _) = extenders(&[json!({"bind": {"Error": "busy"}}), json!({"bind": {}})], |_, _| {}).await;
    let failure = extenders.bind(0, &objects().0, "a").await.unwrap_err();
    assert!(!failure.leaves_doubt() && failure.to_string().contains("busy"));
    extenders.bind(1, &objects().0, "a").await.unwrap();
}

#[tokio::test]
async fn tls_checks_both_sides() {
    let folder = tempfile::tempdir().unwrap();
    let identity = |name: &str| {
        let made = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        let files = [("crt", made.cert.pem()), ("key", made.signing_key.serialize_pem())].map(|(suffix, pem)| {
            let file = folder.path().join(format!("{name}.{suffix}"));
            std::fs::write(&file, pem).unwrap();
            file.display().to_string()
        });
        (made, files)
    };
    let ((server, [ca_file, _]), (client, [cert_file, key_file])) = (identity("extender"), identity("scheduler"));
    let mut clients = RootCertStore::empty();
    clients.add(client.cert.der().clone()).unwrap();
    #[allow(deprecated, reason = "it is the provider that the client has")]
    let provider = Arc::new(crypto::ring::default_provider());
    let verifier = WebPkiClientVerifier::builder_with_provider(clients.into(), provider.clone()).build().unwrap();
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier)
        .with_single_cert(vec![server.cert.der().clone()], server.signing_key.serialize_der().try_into().unwrap());
    let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));

    let replies = [json!({"filter": {"NodeNames": ["a"]}})];
    let behind = extenders(&replies, |_, _| {}).await.1.url.replace("http://", "");
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}/0", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            if let Ok(mut stream) = acceptor.accept(stream).await {
                tokio::io::copy_bidirectional(&mut stream, &mut TcpStream::connect(&behind).await.unwrap()).await.ok();
            }
        }
    });

    let right = ExtenderTls { server_name: "extender".into(), ca_file, cert_file, key_file, ..ExtenderTls::default() };
    let stranger = ExtenderTls { ca_file: right.cert_file.clone(), ..right.clone() };
    for (tls, works) in [
        (right.clone(), true),
        (ExtenderTls { server_name: "another".into(), ..right.clone() }, false),
        (ExtenderTls { cert_file: String::new(), key_file: String::new(), ..right.clone() }, false),
        (stranger.clone(), false),
        (ExtenderTls { insecure: true, ..stranger }, true),
    ] {
        let (extenders, _) = extenders(&replies, |_, it| (it.url_prefix, it.tls) = (url.clone(), tls.clone())).await;
        let advice = advise(&extenders).await;
        assert_eq!(advice.is_ok(), works, "{tls:?}: {advice:?}");
    }
}
