//! Pods through time.

use serde_json::{Value, json};
use stowage_offline::{Error, Input, Jobs, Progress, Replay};

use super::claims::device_node;
use super::{assert_has, needs, node, object, pod, settings, workload, written};

fn try_replay(documents: &[String]) -> Result<Replay, Error> {
    try_with_jobs(documents, None)
}

fn try_with_jobs(documents: &[String], csv: Option<&str>) -> Result<Replay, Error> {
    let mut jobs = Jobs::default();
    if let Some(csv) = csv {
        jobs.read("jobs.csv", csv.as_bytes())?;
    }
    let progress = Progress::hidden();
    let mut input = Input::for_replay(&settings(), &progress);
    input.read_stream("in.yaml", documents.join("\n---\n").as_bytes())?;
    Replay::new(input, jobs, &settings())
}

fn entries(replay: &Replay) -> Vec<Value> {
    let answer: Value = serde_json::from_str(&written(|out| replay.write_json(out))).unwrap();
    answer["pods"].as_array().unwrap().clone()
}

/// Such as `web@0 a:0..90! a:200..`: the arrival and the runs of each pod. `!` marks an eviction.
fn runs(replay: &Replay) -> Vec<String> {
    let describe = |entry: &Value| {
        let mut text =
            format!("{}@{}", entry["pod"].as_str().unwrap().trim_start_matches("default/"), entry["arrived"]);
        for run in entry["runs"].as_array().unwrap() {
            let end = run["end"].as_i64().map(|end| end.to_string()).unwrap_or_default();
            let mark = if run["evicted"] == true { "!" } else { "" };
            text += &format!(" {}:{}..{end}{mark}", run["node"].as_str().unwrap(), run["start"]);
        }
        text
    };
    entries(replay).iter().map(describe).collect()
}

#[track_caller]
fn played(documents: &[String]) -> Vec<String> {
    runs(&try_replay(documents).unwrap())
}

fn minute(number: u32) -> String {
    format!("'2030-01-01T00:{number:02}:00Z'")
}

/// The metadata of a pod that arrives in some minute.
fn timed(name: &str, arrives: u32, runs_for: &str) -> String {
    format!("{name}, creationTimestamp: {}, annotations: {{stowage.scheduler/runs-for: {runs_for}}}", minute(arrives))
}

fn job(name: &str, arrives: u32, runs_for: &str, more: &str) -> String {
    pod(&timed(name, arrives, runs_for), &format!("{more} restartPolicy: Never, {}", needs("1")))
}

#[test]
fn a_pod_starts_when_room_comes_free_and_ends_by_its_deadline() {
    let input = [node("a", 1), job("second", 6, "1h", "activeDeadlineSeconds: 100,"), job("first", 5, "10m", "")];
    assert_eq!(played(&input), ["first@0 a:0..600", "second@60 a:600..700"]);
}

#[test]
fn a_victim_keeps_its_room_for_its_grace_period_and_then_starts_from_nothing() {
    for (grace, expected) in [
        ("", ["low@0 a:0..90! a:190..790", "high@60 a:90..190"]),
        ("terminationGracePeriodSeconds: 0,", ["low@0 a:0..60! a:160..760", "high@60 a:60..160"]),
        ("terminationGracePeriodSeconds: 900,", ["low@0 a:0..960! a:1060..1660", "high@60 a:960..1060"]),
    ] {
        assert_eq!(
            played(&[node("a", 1), job("low", 0, "10m", grace), job("high", 1, "100s", "priority: 9,")]),
            expected
        );
    }
}

#[test]
fn bound_pods_have_run_since_their_start() {
    let bound = |metadata: &str, node: &str| {
        let rest = format!("spec: {{nodeName: {node}, {}}}, status: {{startTime: {}}}", needs("1"), minute(1));
        object("v1", "Pod", metadata, &rest)
    };
    let input = [
        node("a", 1),
        node("b", 0),
        bound(&timed("old", 0, "10m"), "a"),
        bound(&timed("over", 0, "1m"), "b"),
        bound(&format!("leaving, deletionTimestamp: {}", minute(7)), "b"),
        job("new", 5, "1m", ""),
    ];
    let expected = ["old@-300 a:-240..360", "over@-300 b:-240..-180", "leaving@-240 b:-240..120", "new@0 a:360..420"];
    assert_eq!(played(&input), expected);
}

#[test]
fn a_workloads_pods_arrive_with_it_and_one_that_never_fits_says_why() {
    let web = workload("Deployment", &format!("web, creationTimestamp: {}", minute(3)), "replicas: 2,", &needs("1"));
    let replay = try_replay(&[node("a", 1), job("first", 1, "1m", ""), pod("undated", &needs("0")), web]).unwrap();
    assert_eq!(runs(&replay), ["first@0 a:0..60", "undated@0 a:0..", "web-0@120 a:120..", "web-1@120"]);
    let messages: Vec<_> = entries(&replay).iter().map(|entry| entry["message"].clone()).collect();
    assert_eq!(messages[..3], [json!(null), json!(null), json!(null)]);
    assert!(messages[3].as_str().unwrap().contains("1 Insufficient cpu"), "{messages:?}");
}

#[test]
fn a_victim_gets_its_ephemeral_volume_again() {
    let class = "provisioner: disks.example.com, volumeBindingMode: WaitForFirstConsumer";
    let claim = "{storageClassName: disk, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";
    let volumes = format!("volumes: [{{name: scratch, ephemeral: {{volumeClaimTemplate: {{spec: {claim}}}}}}}],");
    let input = [
        node("a", 1),
        object("storage.k8s.io/v1", "StorageClass", "disk", class),
        job("low", 0, "10m", &volumes),
        job("high", 1, "100s", "priority: 9,"),
    ];
    assert_eq!(played(&input), ["low@0 a:0..90! a:190..790", "high@60 a:90..190"]);
}

#[test]
fn a_victim_gets_its_device_claim_again() {
    let claim = "resourceClaims: [{name: card, resourceClaimTemplateName: gpu}],";
    let whole_node = format!("priority: 9, restartPolicy: Never, {}", needs("8"));
    let pods = [job("low", 0, "10m", claim), pod(&timed("high", 1, "100s"), &whole_node)];
    let input = [&device_node("a")[..], &pods].concat();
    assert_eq!(played(&input), ["low@0 a:0..90! a:190..790", "high@60 a:90..190"]);
}

#[test]
fn a_time_that_cannot_be_read_is_refused_with_its_place() {
    let refusal = |document: String| try_replay(&[document]).err().unwrap().to_string();
    assert_eq!(
        refusal(job("train", 0, "2d", "")),
        "in.yaml:1: Pod default/train: the annotation stowage.scheduler/runs-for: \"2d\" is not a duration such as 15s or 1m30s"
    );
    let undated = refusal(pod("train, creationTimestamp: yesterday", &needs("1")));
    assert!(undated.starts_with("in.yaml:1: Pod default/train: metadata.creationTimestamp"), "{undated}");
}

const JOBS: &str = "name,arrival,duration,members,cpu,queue\nsolo,100,600,1,1,vision\npair,160,90m,2,1,speech\n";

#[test]
fn a_csv_gives_the_same_jobs_however_it_was_saved() {
    for csv in [
        JOBS.to_owned(),
        format!("\u{feff}Jobs of May\r\n\r\n{}", JOBS.replace(',', ";").replace('\n', ";\r\n")),
        JOBS.replace(',', "\t").replace("pair", "# a gang\n\t\t\npair").replace("arrival", "Arrival"),
        "name,arrival,duration,members,requests,team\n\
         solo,2030-01-31 12:00:00,00:10:00,,cpu=1,Vision\n\
         pair,2030-01-31T13:01:00+01:00,5400.0,2.0,\"cpu=1, memory=1Gi\",speech"
            .to_owned(),
    ] {
        let replay = try_with_jobs(&[node("a", 2)], Some(&csv)).unwrap();
        assert_eq!(runs(&replay), ["solo-0@0 a:0..600", "pair-0@60 a:600..6000", "pair-1@60 a:600..6000"], "{csv}");
        assert_eq!(entries(&replay)[0]["queue"], "vision");
    }
}

#[test]
fn rows_of_one_name_are_separate_jobs_and_count_from_the_manifests_start() {
    let csv = "name,arrival,duration,cpu,user\n#1,60,10,1,ann\n#1,120,forever,1,bo\n";
    let replay = try_with_jobs(&[node("a", 2), job("dated", 5, "1m", "")], Some(csv)).unwrap();
    assert_eq!(runs(&replay), ["dated@0 a:0..60", "#1-0@60 a:60..70", "#1-2-0@120 a:120.."]);
    assert_eq!(replay.remarks().warnings, ["jobs.csv: ignored the columns \"user\""]);
}

#[test]
fn a_bad_csv_is_refused_with_the_line_the_column_and_the_value() {
    for (csv, expected) in [
        ("start,duration,cpu\n0,1,1", "jobs.csv: it needs a header with the columns arrival and duration"),
        ("arrival,duration,cpu\n", "jobs.csv: it has a header, but no jobs"),
        ("arrival,duration\n0,1", "jobs.csv:1: no column says what a job requests"),
        (
            "arrival,duration,gpus,nvidia.com/gpu\n",
            "jobs.csv:1: the columns \"gpus\" and \"nvidia.com/gpu\" mean the same",
        ),
        (
            "arrival,duration,cpu\r\n\r\n0,1,1\r\n0,2 days,1",
            "jobs.csv:4: duration: \"2 days\" is not a number of seconds",
        ),
        ("arrival,duration,cpu\n0,1,1,5", "jobs.csv:2: it has 4 values, and the header has 3 columns"),
        ("arrival,duration,memory\n0,1,16", "jobs.csv:2: memory: \"16\" would be a number of bytes"),
        ("arrival,duration,cpu,members\n0,1,1,0", "jobs.csv:2: members: \"0\" is less than 1"),
        ("arrival,duration,cpu,members\n0,1,1,2e9", "jobs.csv:2: Job default/job-1: its 2000000000 replicas"),
        ("arrival,duration,cpu,queue\n0,1,1,vision.", "jobs.csv:2: queue: \"vision.\" is not a name"),
        ("arrival,duration,cpu\n0,1,1\n2030-01-01,1,1", "jobs.csv:3: arrival: of this line and line 2, one has a date"),
    ] {
        let refusal = try_with_jobs(&[node("a", 1)], Some(csv)).err().unwrap().to_string();
        assert!(refusal.starts_with(expected), "{refusal}");
    }
}

#[test]
fn the_table_gives_waits_use_and_lost_work_by_queue_and_by_size() {
    let csv = "name,arrival,duration,members,cpu,priority,queue\n\
               low,0,10h,2,1,0,vision\nhigh,1h,1h,1,2,9,speech\nhuge,2h,1h,1,3,0,speech";
    let mut replay = try_with_jobs(&[node("a", 2)], Some(csv)).unwrap();
    assert_has(
        &written(|out| replay.write_table(out)),
        &[
            "QUEUE JOBS MEAN WAIT MEDIAN 95% LONGEST STUCK HOURS USED EVICTED HOURS LOST",
            "speech 2 30s 30s 30s 30s 1 2.0 0 0\nvision 1 1h 1h 1h 1h 0 22.0 2 2.0",
            "up to 2 2 30m15s 30s 1h 1h 0 24.0 2 2.0\nup to 4 1 - - - - 1 0 0 0",
            "1 pod still waiting: default/huge-0\n 0/1 nodes are available: 1 Insufficient cpu",
            "The nodes have 2, of which 100.0% was in use while pods waited.",
            "3 jobs in 12h: the mean wait was 30m15s and the longest 1h; 1 would wait for ever.",
        ],
    );
    let refusal = replay.measure_in("memory").unwrap_err().to_string();
    assert_eq!(refusal, "--resource: no pod requests memory. They request cpu");
}

#[test]
fn a_csv_puts_jobs_in_the_inputs_queues_and_names_one_that_is_missing() {
    let queue = |name, spec| object("stowage.scheduler/v1alpha1", "Queue", name, &format!("spec: {{{spec}}}"));
    let mut input = vec![node("a", 4), queue("vision", ""), job("stray", 0, "1m", "")];
    let refusal = try_with_jobs(&input, Some(JOBS)).err().unwrap().to_string();
    assert_eq!(refusal, "jobs.csv:3: no Queue is named \"speech\". The input has vision");

    input.push(queue("speech", "limit: {cpu: 1}"));
    let entries = entries(&try_with_jobs(&input, Some(JOBS)).unwrap());
    let queues = Vec::from_iter(entries.iter().map(|entry| entry["queue"].as_str()));
    assert_eq!(queues, [None, Some("vision"), Some("speech"), Some("speech")]);
    assert!(entries[1]["message"].is_null() && entries[2]["message"].as_str().unwrap().contains("limit"));
}

/// In both cases a unit of `light` evicts a gang of `heavy`, and a gang with an earlier name then starts beside it. Ranked
/// behind that one, it would stand at a share at which its victim could evict it in turn.
#[test]
fn a_unit_that_has_evicted_ranks_before_those_that_start_in_its_wake() {
    let queue = |name: &str, spec: &str| {
        object("stowage.scheduler/v1alpha1", "Queue", name, &format!("spec: {{namespaceSelector: {{}}, {spec}}}"))
    };
    let before_any_start_is_reported = "a,40,1,1,light,1 b,0,2,2,light,0 c,300,3,2,heavy,0 d,0,1,1,light,0 \
                                        e,100,2,1,heavy,0 f,10,3,1,heavy,1";
    let nominated_in_one_second = "a,300,3,3,heavy,0 b,10,2,3,light,1 c,100,2,1,light,1 d,0,2,1,heavy,0";
    for (guarantee, jobs) in [("cpu: 6", before_any_start_is_reported), ("", nominated_in_one_second)] {
        let heavy = queue("heavy", &format!("parent: lab, weight: 2, guarantee: {{{guarantee}}}"));
        let queues = [queue("lab", ""), queue("light", "parent: lab"), heavy];
        let cluster = [&queues[..], &["a1", "a2", "a3"].map(|name| node(name, 4))].concat();
        let rows: String = jobs.split(' ').map(|job| format!("{job},forever\n")).collect();
        let csv = format!("name,arrival,members,cpu,queue,priority,duration\n{rows}");
        let replay = try_with_jobs(&cluster, Some(&csv)).unwrap();
        let most_runs = entries(&replay).iter().map(|entry| entry["runs"].as_array().unwrap().len()).max();
        assert!((Some(2)..Some(5)).contains(&most_runs), "{:#?}", runs(&replay));
    }
}
