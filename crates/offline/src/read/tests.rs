use std::io::{self, Read};

use serde_json::{Value, json};

use super::*;
use crate::error::Place;

#[derive(Default)]
struct Seen(Vec<(String, u64, Value)>);

impl Sink for Seen {
    fn object(&mut self, found: Found<'_>) -> Result<(), Error> {
        let object = serde_json::from_str(found.json).map_err(|error| Error::at(found.place, error))?;
        self.0.push((format!("{} {}", found.api_version, found.kind), found.place.line, object));
        Ok(())
    }

    fn non_object(&mut self, _: &Place) {}
}

fn read(bytes: impl Read) -> Result<Vec<(String, u64, Value)>, String> {
    let mut seen = Seen::default();
    stream("in", bytes, false, &mut seen).map_err(|error| error.to_string())?;
    Ok(seen.0)
}

/// Each object's type and line.
fn outline(text: &str) -> Vec<String> {
    read(text.as_bytes()).unwrap().into_iter().map(|(kind, line, _)| format!("{kind} {line}")).collect()
}

fn refusal(text: &str) -> String {
    read(text.as_bytes()).unwrap_err()
}

/// Gives a few bytes at a time, as a pipe may.
struct Trickle<'a>(&'a [u8], fastrand::Rng);

impl Read for Trickle<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let most = self.1.usize(1..8).min(out.len());
        self.0.read(&mut out[..most])
    }
}

fn random_value(random: &mut fastrand::Rng, depth: usize) -> Value {
    let text = |random: &mut fastrand::Rng| -> String {
        let pieces = ["\"", "\\", "}", "]", "{", ",", "    ", "é", "\n---\n", "items", "#", "x"];
        (0..random.usize(..4)).map(|_| pieces[random.usize(..pieces.len())]).collect()
    };
    match random.usize(..if depth == 0 { 4 } else { 6 }) {
        0 => Value::Null,
        1 => random.i32(..).into(),
        2 | 3 => text(random).into(),
        4 => (0..random.usize(..4)).map(|_| random_value(random, depth - 1)).collect(),
        _ => (0..random.usize(..4)).map(|_| (text(random), random_value(random, depth - 1))).collect(),
    }
}

#[test]
fn streaming_finds_the_objects_that_were_written() {
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut object = || json!({"apiVersion": "v1", "kind": "Thing", "spec": random_value(&mut random, 3)});
        let objects = [object(), object(), object()];
        let list = json!({"apiVersion": "v1", "items": objects, "kind": "List"});
        let [a, b, c] = &objects;
        let texts = [
            list.to_string(),
            format!("{list:#}"),
            format!("{a}{b:#}\n---\n{c}\n"),
            json!(objects).to_string(),
            format!("# So this is YAML\n{list:#}"),
            format!("--- {a}\n...\n# Next\n{b}\n...\r\n# Last\n{c}\n..."),
            format!("---\n{a:#}\n--- {b}\n...\n---\n---\n{c}"),
        ];
        for text in texts {
            let found = read(Trickle(text.as_bytes(), random.fork())).unwrap_or_else(|error| panic!("{error}\n{text}"));
            assert_eq!(found.into_iter().map(|(.., object)| object).collect::<Vec<_>>(), objects, "{text}");
        }
    }
}

#[test]
fn objects_know_their_lines() {
    let yaml = "# head\n\n---\napiVersion: v1\nkind: A\n---\n\napiVersion: v1\nitems:\n- apiVersion: v1\n  kind: B\n\
                - {apiVersion: v1, kind: C}\nkind: List\n";
    assert_eq!(outline(yaml), ["v1 A 4", "v1 B 10", "v1 C 12"]);
    assert_eq!(outline(&yaml.replace('\n', "\r\n")), ["v1 A 4", "v1 B 10", "v1 C 12"]);
    assert_eq!(outline("\n{\"items\": [\n\n{\"apiVersion\": \"v1\",\n\"kind\": \"A\"}]}"), ["v1 A 4"]);
}

#[test]
fn items_take_the_type_of_their_list_wherever_it_stands() {
    let (before, after) =
        ("kind: PodList\napiVersion: v1\nitems: [{a: 1}]", "apiVersion: v1\nitems: [{a: 1}]\nkind: PodList");
    assert_eq!([outline(before), outline(after)], [["v1 Pod 3"], ["v1 Pod 2"]]);
    let nested =
        r#"{"kind":"List","apiVersion":"v1","items":[{"kind":"JobList","apiVersion":"batch/v1","items":[{}]}]}"#;
    assert_eq!(outline(nested), ["batch/v1 Job 1"]);
    assert!(outline("apiVersion: v1\nkind: PodList\nitems:\n").is_empty());
}

#[test]
fn the_logs_of_a_cluster_info_dump_are_passed_over() {
    let start = "==== START logs for container main of pod kube-system/dns ====\n";
    let end = start.replace("START", "END");
    let long_line = "x".repeat(70_000);
    let logs: [&[u8]; 5] = [
        b"",
        b"{\"apiVersion\": \"v1\", \"kind\": \"Pod\"}\n---\nready: yes: no\n",
        b"not UTF-8 \xff, and no last newline",
        b"==== END logs for container main of pod kube-system/other ====\n{\n",
        long_line.as_bytes(),
    ];
    let json = ["{\"kind\": \"NodeList\", \"apiVersion\": \"v1\", \"items\": [{}]}\n"; 2];
    let yaml =
        ["items: [{a: 1}]\napiVersion: v1\nkind: NodeList\n", "--- {items: [{a: 1}], apiVersion: v1, kind: NodeList}"];
    for [before, after] in [json, yaml] {
        for log in logs {
            let section = [start.as_bytes(), log, end.as_bytes()].concat();
            let head = [before.as_bytes(), &section, &section].concat();
            let line_after = head.iter().filter(|byte| **byte == b'\n').count() as u64 + 1;
            let dump = [&head, after.as_bytes()].concat();
            let found = read(Trickle(&dump, fastrand::Rng::with_seed(0))).unwrap();
            assert_eq!(read(&dump[..]).unwrap(), found);
            let found: Vec<_> = found.iter().map(|(kind, line, _)| (kind.as_str(), *line)).collect();
            assert_eq!(found, [("v1 Node", 1), ("v1 Node", line_after)]);
        }
    }
    assert_eq!(outline(&format!("{start}{end}{}", json[0]).replace('\n', "\r\n")), ["v1 Node 3"]);
    let cut_short = refusal(&format!("{}{start}serving\n", json[0]));
    assert!(cut_short.starts_with("in:2:") && cut_short.contains("cut short"), "{cut_short}");
}

#[test]
fn byte_order_marks_and_utf_16_are_read() {
    for text in ["apiVersion: v1\r\nkind: Ä\r\n", "{\"apiVersion\": \"v1\",\r\n\"kind\": \"Ä\"}\r\n"] {
        let marked = format!("\u{feff}{text}");
        let wide = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        for bytes in [marked.clone().into_bytes(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)] {
            assert_eq!(read(&bytes[..]).unwrap()[0].0, "v1 Ä");
        }
    }
}

#[test]
fn yaml_is_read_as_kubectl_reads_it() {
    let text = "%YAML 1.1\n---\napiVersion: v1\nkind: A\nbase: &base {mode: 0644, suspend: yes, twice: 1, twice: 2.0}\n\
                spec: {<<: *base, 80: y, mode: '0644'}\n";
    let object = read(text.as_bytes()).unwrap().remove(0).2;
    assert_eq!(object["base"], json!({"mode": 420, "suspend": true, "twice": 2}));
    assert_eq!(object["spec"], json!({"mode": "0644", "suspend": true, "twice": 2, "80": true}));
    assert_eq!(outline("  apiVersion: v1\n  kind: A\n---\n{apiVersion: v1, kind: B}"), ["v1 A 1", "v1 B 4"]);
}

/// A node in YAML's flow style. `anchors` counts the maps that have been given one.
fn random_yaml(random: &mut fastrand::Rng, depth: usize, anchors: &mut usize) -> String {
    const SCALARS: &str = "~ null NULL y No off True 0 -7 +3 0644 0o17 0x1F -0b11 1_000 2.5 -.5 1e3 18446744073709551615 \
                           100m 1Gi 1.2.3 -x . 0x é a<< '1' \"no\" '' 'it''s' \"\\t\\u00e9\\\"\" !!str\t12 !!binary\td2Vi !!int\t'12'";
    let alias = |random: &mut fastrand::Rng, anchors: usize| format!("*a{} ", random.usize(..anchors));
    match random.usize(..if depth == 0 { 3 } else { 7 }) {
        0 if *anchors > 0 => alias(random, *anchors),
        0..3 => random.choice(Vec::from_iter(SCALARS.split(' '))).unwrap().into(),
        3 => format!(
            "[{}]",
            Vec::from_iter((0..random.u8(..4)).map(|_| random_yaml(random, depth - 1, anchors))).join(", ")
        ),
        _ => {
            let mut fields = Vec::new();
            if *anchors > 0 && random.bool() {
                fields.push(format!("<<: [{}, {}]", alias(random, *anchors), alias(random, *anchors)));
            }
            for _ in 0..random.u8(..5) {
                let key = random.choice(["a", "b", "'b'", "c", "80", "'<<'", "\"q\\\"\""]).unwrap();
                fields.push(format!("{key}: {}", random_yaml(random, depth - 1, anchors)));
            }
            *anchors += 1;
            format!("&a{} {{{}}}", *anchors - 1, fields.join(", "))
        }
    }
}

#[test]
fn writing_events_gives_what_a_deserializer_does() {
    for seed in 0..2000 {
        let spec = random_yaml(&mut fastrand::Rng::with_seed(seed), 3, &mut 0);
        let text = format!("apiVersion: v1\nkind: A\nspec: {spec}\n");
        let options = serde_saphyr::options! {
            legacy_octal_numbers: true,
            duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        };
        let expected: Value = serde_saphyr::from_str_with_options(&text, options).unwrap();
        // We alone make an integer of a whole float.
        let expected: Value = expected.to_string().replace("1000.0", "1000").parse().unwrap();
        assert_eq!(read(text.as_bytes()).unwrap()[0].2, expected, "{text}");
    }
}

/// A List or a stream of documents. Now and then a line makes a cut wrong, or the text bad.
fn random_dump(random: &mut fastrand::Rng) -> String {
    const HEADINGS: [&str; 4] = ["apiVersion: v1\n", "---\nkind: AList\napiVersion: v1\n", "", "a: 'b\n"];
    const ENDINGS: [&str; 5] = ["", "kind: List\n", "kind: BList\n", "kind: List\nkind: List\n", "...\n%YAML 1.1\n"];
    const FIELDS: [&str; 5] =
        ["a: 1", "b:\n  - c\n  - {d: e}", "f: |+\n    - g\n    ---\n", "h: 'i\n    j'\n# k", "l: é"];
    const TRAPS: [&str; 12] = [
        "m: 'n\n- o'",
        "m: [n,\n- o]",
        "m: &p [q]",
        "m: *p",
        "m: n: o",
        "m: n\rkind: List",
        "m: n\nkind: List",
        "m: n\n---",
        "m: n\n- {a: 1}",
        "m: n\n- null",
        "m: n\n---\n{\"apiVersion\": \"v1\", \"kind\": \"J\"}",
        "m: n\n==== START logs for container a ====\n---\nkind: L\napiVersion: v1\n---\n==== END logs for container a ====",
    ];
    let mut text = String::new();
    for _ in 0..random.u8(1..4) {
        let (is_list, mut has_anchor) = (random.bool(), false);
        if is_list {
            text.extend([random.choice(HEADINGS).unwrap(), "items:\n"]);
        }
        let indents_items = is_list && random.bool();
        for _ in 0..random.u8(1..40) {
            let field = match random.u8(..40) {
                0 => random.choice(TRAPS).unwrap(),
                1..4 if is_list && has_anchor => "m: *p",
                _ => random.choice(FIELDS).unwrap(),
            };
            has_anchor |= field.contains("&p");
            let (start, indent) = if is_list { ("- ", "  ") } else { ("---\n", "") };
            let object = format!("{start}apiVersion: v1\n{indent}kind: A{}\n{indent}{field}\n", random.u8(..));
            text.extend(object.split_inclusive('\n').flat_map(|line| [if indents_items { "  " } else { "" }, line]));
        }
        text.extend([if is_list { random.choice(ENDINGS).unwrap() } else { "" }, "---\n"]);
    }
    if random.u8(..4) == 0 { text.replace('\n', "\r\n") } else { text }
}

#[test]
fn reading_in_pieces_gives_what_reading_straight_through_does() {
    let mut accepted = 0;
    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let text = random_dump(&mut random);
        let [plain, in_pieces] = [None, Some(yaml::Cutter::new(random.usize(5..60)))].map(|cutter| {
            let (mut bytes, mut seen) = (text.as_bytes(), Seen::default());
            let (mut source, mut unpacker) = (Source::new("in", &mut bytes), Unpacker::new(&mut seen, false));
            documents(&mut source, &yaml::Budget::default(), cutter, &mut unpacker).map(|()| seen.0)
        });
        assert_eq!(in_pieces, plain, "seed {seed}:\n{text}");
        accepted += usize::from(plain.is_ok());
    }
    assert!((150..400).contains(&accepted), "{accepted} texts were good");
}

#[test]
fn bad_text_is_refused_with_its_place() {
    let cases = [
        ("apiVersion: v1\nkind: A\n---\na: 1\nb:\u{a0}c: d: e\n", "in:5:", "b:\\u{a0}c"),
        ("{\"items\": [\n{\"apiVersion\": \"v1\", \"kind\": \"A\",\n\"a\": tru}]}", "in:3:", "\"a\": tru"),
        ("{\"items\": [\n{\"apiVersion\": \"v1\", \"kind\": \"A\"}", "in:2:", "the end of the file"),
        ("{\"items\": [\n{\"apiVersion\": \"v1\", \"kind\": \"A", "in:2:", "EOF"),
        ("\n\napiVersion: v1\nmetadata: {name: a}", "in:3:", "it has no kind"),
        ("{\"a\": 1,\n}", "in:2:", "a comma too many"),
        ("apiVersion: v1\nkind: A\napiVersion: v1\nkind: B", "in:1:", "is a `---` missing"),
        ("a: 1\nname: {{ .Values.name }}", "in:2:", "a key is a map"),
        ("a: 1\nb: {<<: 7}", "in:2:", "takes a map"),
        ("kind: Pod", "in:1:", "this Pod has no apiVersion"),
        ("NAME READY STATUS", "in:1:", "NAME READY STATUS"),
    ];
    for (text, place, cause) in cases {
        let refusal = refusal(text);
        assert!(refusal.starts_with(place) && refusal.contains(cause), "{refusal}");
    }
    assert_eq!(read(&b"{\"a\":\n\"\xe9\"}"[..]).unwrap_err(), "in:2: the text is not UTF-8");
    assert_eq!(read(&b"a: 1\nb: \xe9\n"[..]).unwrap_err(), "in:2: the text is not UTF-8");
}

#[test]
fn deep_nesting_is_refused() {
    let brackets = "[".repeat(100_000);
    let indented: String = (0..200).map(|depth| format!("{}a:\n", " ".repeat(depth))).collect();
    let aliased: String = (1..200).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect();
    let aliased = format!("a0: &a0 1\n{aliased}");
    for text in [format!("{{\"a\": {brackets}"), format!("a: {brackets}"), indented, aliased, "- ".repeat(100_000)] {
        // The commands read on the main thread, whose stack is larger than a test's.
        let reader = std::thread::Builder::new().stack_size(8 << 20).spawn(move || refusal(&text));
        let refusal = reader.unwrap().join().unwrap();
        assert!(refusal.contains(&limits::too_deep()), "{refusal}");
    }
}

#[test]
fn aliases_cannot_blow_a_file_up() {
    let level = |n: usize| format!("l{n}: &l{n} [{}]\n", format!("*l{},", n - 1).repeat(9));
    let laughs = format!("l0: &l0 {{a: b}}\n{}", (1..10).map(level).collect::<String>());
    let wide = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(10_000));
    let many =
        format!("---\napiVersion: v1\nkind: A\na: &a {}\nb: [{}]\n", "x".repeat(2000), "*a,".repeat(2000)).repeat(50);
    let merges = laughs.replace('[', "{<<: [").replace(']', "]}");
    assert_eq!(read(format!("apiVersion: v1\nkind: A\n{merges}").as_bytes()).unwrap()[0].2["l9"], json!({"a": "b"}));
    for text in [laughs, wide, many, "a: &a [*a]".into()] {
        assert!(refusal(&text).contains("alias"), "{}", refusal(&text));
    }
}

#[test]
fn an_endless_object_is_refused() {
    for start in ["{\"a\": \"", "a: ", ""] {
        let filler = if start.is_empty() { b' ' } else { b'x' };
        assert!(read(start.as_bytes().chain(io::repeat(filler))).unwrap_err().contains(&limits::too_large()));
    }
}
