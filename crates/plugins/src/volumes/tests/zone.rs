use super::*;

#[test]
fn labels_confine_a_volume_on_the_cached_and_the_plain_path() {
    const BETA: &str = "failure-domain.beta.kubernetes.io/zone";
    let cases = [
        (json!({ZONE: "east"}), "abd"),
        (json!({ZONE: "west__north"}), "cde"),
        (json!({BETA: "west"}), "cd"),
        (json!({BETA: "south"}), "de"),
        (json!({ZONE: "west", "topology.kubernetes.io/region": "earth"}), "d"),
        (json!({ZONE: "west__"}), "abcde"),
    ];
    for (labels, fitting) in cases {
        let mut world = world(bound("data", |volume| volume.with("metadata labels", labels.clone())));
        world.put_all([node("d"), node("e").with("metadata labels", json!({ZONE: "west", BETA: "south"}))]);
        assert_eq!(world.fitting(user("db", &["data"])), fitting, "{labels}");

        world.put_all((0..21).map(|number| user(&format!("db-{number}"), &["data"])));
        world.run(0);
        let used = world.engine.nodes().filter(|node| !node.pods().is_empty());
        assert_eq!(used.map(|it| it.node().name.as_str()).collect::<String>(), fitting, "{labels}");
        assert_eq!(world.engine.stats().totals.disagreements, 0);
    }
}
