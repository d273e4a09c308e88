use stowage_model::devices::ResourceClaim;

use super::*;

fn claim(name: &str, version: Version) -> Stored {
    Arc::new(ResourceClaim { meta: Meta { name: name.into(), version, ..Meta::default() }, ..Default::default() })
}

#[test]
fn samples_wake_nobody_and_those_far_behind_the_newest_are_left_out() {
    use stowage_model::NodeMetrics;
    let sample = |name: &str, ended| -> Stored {
        Arc::new(NodeMetrics { meta: Meta { name: name.into(), ..Meta::default() }, ended, ..Default::default() })
    };
    let kind = Kind::of::<NodeMetrics>();
    let mut store = Store::new(&[kind]);
    store.replace(kind, vec![sample("stale", 819), sample("fresh", 820), sample("newest", 1000)]);
    assert_eq!(store.take_resampled(), ["fresh", "newest"]);
    assert!(!store.has_changes());
}

#[test]
fn objects_that_a_relist_lacks_go_in_the_order_of_their_names() {
    let (kind, names) = (Kind::of::<ResourceClaim>(), Vec::from_iter(('a'..='z').map(String::from)));
    let (mut store, mut changes) = (Store::new(&[kind]), Vec::new());
    store.replace(kind, names.iter().map(|name| claim(name, 1)).collect());
    store.take_changes(&mut Vec::new());
    store.replace(kind, Vec::new());
    store.take_changes(&mut changes);
    let expected = Vec::from_iter(names.iter().map(|name| Read::object(kind.api.plural, "", name)));
    changes.retain(|read| expected.contains(read));
    assert_eq!(changes, expected);
}

#[test]
fn a_created_object_that_the_watch_missed_goes_once_the_watch_is_past_its_write() {
    let (kind, ours) = (Kind::of::<ResourceClaim>(), claim("ours", 0));
    let is_there = |store: &Store| store.shelf(kind).get("", "ours").is_some();
    let ways: [fn(&mut Store, Stored); 3] = [
        |store, other| store.replace(other.kind(), vec![other]),
        Store::put,
        |store, other| store.remove(other.kind(), other.identity()),
    ];
    for show in ways {
        let mut store = Store::new(&[kind]);
        store.assume(1, &ours);
        store.settle(1, &ours, Some(10));
        show(&mut store, claim("other", 9));
        assert!(is_there(&store), "the watch may yet show it");
        show(&mut store, claim("other", 11));
        assert!(!is_there(&store));

        store.assume(2, &ours);
        show(&mut store, claim("other", 21));
        assert!(is_there(&store), "its write is unanswered");
        store.settle(2, &ours, Some(20));
        assert!(!is_there(&store));
    }
}
