use std::time::Duration;

use serde_json::Value;
use stowage_model::Decoder;

use super::*;
use crate::mock::tls::{self_signed, serve_https};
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
    (Extenders::new(options.collect(), &LeaseDeadline::new(false)).unwrap(), mock)
}

fn objects() -> (Pod, [Node; 3]) {
    let decoder = Decoder { pod_json: true, node_json: true, ..Decoder::default() };
    let node = |name| decoder.node(&json!({"metadata": {"name": name}}).to_string()).unwrap();
    let pod = json!({"metadata": {"name": "web", "uid": "u"}, "spec": {"containers": [{"name": "main"}]}});
    (decoder.pod(&pod.to_string()).unwrap(), ["a", "b", "c"].map(node))
}

async fn filter_and_prioritize(extenders: &Extenders) -> Result<FilterReply, String> {
    let (pod, nodes) = objects();
    extenders.filter_and_prioritize(&Vec::from_iter(0..extenders.0.len()), &pod, &nodes).await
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
    let advice = filter_and_prioritize(&extenders).await.unwrap();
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
        let error = filter_and_prioritize(&extenders(&replies, |_, _| {}).await.0).await.unwrap_err();
        assert!(error.contains(cause), "{error}");
        let ignored = filter_and_prioritize(&extenders(&replies, |_, it| it.ignorable = true).await.0).await.unwrap();
        assert_eq!(ignored.accepted.len(), 3);
    }
}

#[tokio::test]
async fn a_silent_extender_is_given_up_after_its_timeout() {
    let silent =
        |_, it: &mut ExtenderOptions| (it.filter_verb, it.timeout) = (Some("f".into()), Duration::from_millis(50));
    let error = filter_and_prioritize(&extenders(&[json!({})], silent).await.0).await.unwrap_err();
    assert!(error.ends_with("in time"), "{error}");
}

#[tokio::test]
async fn preemption_is_narrowed_by_uid_or_with_whole_victims() {
    let reply = json!({"preempt": {"NodeNameToMetaVictims": {"b": {"Pods": [{"UID": "v2"}]}}}});
    let (extenders, mock) = extenders(&[reply.clone(), reply], |number, it| it.node_cache_capable = number == 0).await;
    let candidates = vec![("a".into(), vec!["v1".into()]), ("b".into(), vec!["v2".into(), "v3".into()])];
    let whole = WholePods::from_iter([("v2".into(), serde_json::from_str(r#"{"spec":{}}"#).unwrap())]);
    let kept = extenders.process_preemption(&[0, 1], &objects().0, candidates, &whole).await.unwrap();
    assert_eq!(kept, [("b".into(), vec!["v2".into()])]);
    let requests = mock.requests.lock();
    assert_eq!(requests[0].1["NodeNameToMetaVictims"]["a"], json!({"Pods": [{"UID": "v1"}], "NumPDBViolations": 0}));
    assert_eq!(requests[1].1["NodeNameToVictims"], json!({"b": {"Pods": [{"spec": {}}], "NumPDBViolations": 0}}));
}

#[tokio::test]
async fn a_binder_that_reports_an_error_has_refused() {
    let (extenders, _) = extenders(&[json!({"bind": {"Error": "busy"}}), json!({"bind": {}})], |_, _| {}).await;
    let failure = extenders.bind(0, &objects().0, "a").await.unwrap_err();
    assert!(!failure.is_outcome_unknown() && failure.to_string().contains("busy"));
    extenders.bind(1, &objects().0, "a").await.unwrap();
}

/// Filters with the extender at `url`.
async fn filter_at(url: String) -> Result<FilterReply, String> {
    let (extenders, _) = extenders(&[json!({"filter": {}})], |_, options| options.url_prefix = url.clone()).await;
    filter_and_prioritize(&extenders).await
}

#[tokio::test]
async fn a_password_in_the_url_is_sent_and_never_shown() {
    let basic = "Basic bWU6b3Blbi9zZXNhbWU=";
    let quoted = format!("who is {basic} with open/sesame?");
    for (code, reply) in
        [(500, json!(quoted)), (200, json!({"Error": quoted})), (200, json!({"FailedNodes": {"a": quoted}}))]
    {
        let server = Mock::start(move |_, _| Reply::With(code, reply.clone())).await;
        let shown = format!("{:?}", filter_at(server.url.replace("//", "//me:open%2Fsesame@")).await);
        assert_eq!(*server.authorizations.lock(), [basic]);
        assert!(shown.contains("who is Basic xxxxx with xxxxx?") && !shown.contains("sesame"), "{shown}");
    }
}

#[tokio::test]
async fn redirects_keep_the_body_and_take_the_password_to_no_other_server() {
    let other = Mock::start(|_, _| Reply::With(200, json!({"NodeNames": ["b"]}))).await;
    let elsewhere = format!("{}/last?a=b", other.url);
    let first = Mock::start(move |line, _| match line {
        "POST /filter" => Reply::Redirect(307, "v2/filter".into()),
        "POST /v2/filter" => Reply::Redirect(308, elsewhere.clone()),
        "POST /moved/filter" => Reply::Redirect(302, elsewhere.clone()),
        _ => Reply::Redirect(307, "/loop".into()),
    });
    let first = first.await;
    let advice = filter_at(first.url.replace("//", "//me:secret@")).await.unwrap();
    assert_eq!(advice.accepted, [("b".into(), 0)]);
    assert_eq!(*first.authorizations.lock(), ["Basic bWU6c2VjcmV0"; 2]);
    assert_eq!(*other.authorizations.lock(), [""]);
    assert_eq!(other.requests.lock()[0], ("POST /last?a=b".to_owned(), first.requests.lock()[0].1.clone()));

    assert!(filter_at(format!("{}/moved", first.url)).await.unwrap_err().contains("302"));
    assert!(filter_at(format!("{}/loop", first.url)).await.unwrap_err().ends_with("stopped after 10 redirects"));
}

#[tokio::test]
async fn tls_checks_both_sides() {
    let folder = tempfile::tempdir().unwrap();
    let identity = |name: &str| {
        let made = self_signed(name, rcgen::IsCa::NoCa);
        let files = [("crt", made.certificate.pem()), ("key", made.key.serialize_pem())].map(|(suffix, pem)| {
            let file = folder.path().join(format!("{name}.{suffix}"));
            std::fs::write(&file, pem).unwrap();
            file.display().to_string()
        });
        (made, files)
    };
    let ((server, [ca_file, _]), (client, [cert_file, key_file])) = (identity("extender"), identity("scheduler"));
    let replies = [json!({"filter": {"NodeNames": ["a"]}})];
    let url = serve_https(extenders(&replies, |_, _| {}).await.1, &server, &client).await + "/0";

    let right = ExtenderTls { server_name: "extender".into(), ca_file, cert_file, key_file, ..ExtenderTls::default() };
    let wrong_authority = ExtenderTls { ca_file: right.cert_file.clone(), ..right.clone() };
    for (tls, works) in [
        (right.clone(), true),
        (ExtenderTls { server_name: "another".into(), ..right.clone() }, false),
        (ExtenderTls { cert_file: String::new(), key_file: String::new(), ..right.clone() }, false),
        (wrong_authority.clone(), false),
        (ExtenderTls { insecure: true, ..wrong_authority }, true),
    ] {
        let (extenders, _) = extenders(&replies, |_, it| (it.url_prefix, it.tls) = (url.clone(), tls.clone())).await;
        let advice = filter_and_prioritize(&extenders).await;
        assert_eq!(advice.is_ok(), works, "{tls:?}: {advice:?}");
    }
}
