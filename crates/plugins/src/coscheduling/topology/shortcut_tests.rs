//! Holds the solver, the filter's pass over all nodes and the kept capacities equal to their plain counterparts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use serde_json::{Value, json};
use stowage_engine::Settings;
use stowage_framework::host::{Nodes, Pass, Stage, Store};
use stowage_framework::{
    Arrangement, Cluster, Context, Counting, Gang, GangPlacement, GangTrial, MemberState, Placement, Plugin, Point,
    Slot,
};
use stowage_model::{Decoder, Name, Pod};

use super::solver::{Room, Slicing};
use super::{REQUIRED, SLICE_REQUIRED, SLICE_SIZE};
use crate::shortcut_tests::compare;
use crate::world::{With, World, node, object, pod};

const LEVELS: [&str; 3] = ["block", "rack", "host"];

/// Some lack a label, and the names of domains repeat between their parents.
fn random_nodes(rng: &mut Rng, count: usize) -> Nodes {
    let mut nodes = Nodes::default();
    for number in 0..count {
        let mut manifest = node(&format!("n{number}"));
        for level in LEVELS {
            if rng.u8(..10) > 0 {
                manifest["metadata"]["labels"][level] = rng.u8(..2).to_string().into();
            }
        }
        let node = Decoder::default().node(&manifest.to_string()).unwrap();
        let slot = nodes.slot_for(&node.name);
        nodes.set_node(slot, Some(node));
    }
    nodes
}

/// What the solver is asked, with each node as its path from the coarsest level down to its own name.
#[derive(Debug)]
struct Question {
    paths: Vec<Vec<Option<Name>>>,
    capacities: Vec<u32>,
    wanted: usize,
    required: Option<usize>,
    slicing: Option<Slicing>,
}

impl Question {
    fn domains(&self, slots: &[Slot], level: usize) -> BTreeSet<&[Option<Name>]> {
        slots.iter().map(|slot| &self.paths[*slot][..=level]).collect()
    }

    /// The domains used on each level, the nodes used, and the places in the coarsest domains used.
    fn cost(&self, slots: &[Slot]) -> Vec<usize> {
        let coarsest = self.domains(slots, 0);
        let near = (0..self.paths.len()).filter(|slot| coarsest.contains(&self.paths[*slot][..1]));
        let places = near.map(|slot| self.capacities[slot] as usize).sum();
        (0..self.paths[0].len()).map(|level| self.domains(slots, level).len()).chain([places]).collect()
    }

    fn holds_all(&self, slots: &[Slot]) -> bool {
        let Slicing { level, size } = self.slicing.unwrap_or(Slicing { level: 0, size: 1 });
        let mut places = BTreeMap::<_, usize>::new();
        slots.iter().for_each(|slot| {
            *places.entry(&self.paths[*slot][..=level]).or_default() += self.capacities[*slot] as usize
        });
        places.values().map(|places| places - places % size).sum::<usize>() >= self.wanted
            && self.required.is_none_or(|level| self.domains(slots, level).len() == 1)
    }

    fn least_cost_of_any_set(&self) -> Option<Vec<usize>> {
        let nodes = self.paths.len();
        let sets = (1..1_u32 << nodes).map(|bits| Vec::from_iter((0..nodes).filter(|slot| bits >> slot & 1 == 1)));
        sets.filter(|slots| self.holds_all(slots)).map(|slots| self.cost(&slots)).min()
    }

    /// `slots` has a node for each member, in rank order.
    fn check_answer(&self, slots: &[Slot]) {
        assert_eq!(slots.len(), self.wanted, "{self:?}");
        let members_on = |slot: &Slot| slots.iter().filter(|it| *it == slot).count() as u32;
        assert!(slots.iter().all(|slot| members_on(slot) <= self.capacities[*slot]), "{slots:?} overfill {self:?}");
        for level in 0..self.paths[0].len() {
            let runs = slots.chunk_by(|a, b| self.paths[*a][..=level] == self.paths[*b][..=level]).count();
            assert_eq!(runs, self.domains(slots, level).len(), "{slots:?} are not contiguous in {self:?}");
        }
        if let Some(Slicing { level, size }) = self.slicing {
            assert!(
                slots.chunks(size).all(|slice| self.domains(slice, level).len() == 1),
                "{slots:?} split a slice of {self:?}"
            );
        }
    }
}

#[test]
fn the_solver_is_as_good_as_a_search_of_every_set_of_nodes() {
    const SEEDS: u64 = 500;
    let mut solved = 0;
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let count = rng.usize(1..=9);
        let (nodes, store) = (random_nodes(&mut rng, count), Store::new(&[]));
        let cluster = Cluster::new(&nodes, store.objects());
        let keys: Vec<_> = LEVELS[..rng.usize(1..=3)].iter().copied().map(Name::new).collect();
        let path = |slot| {
            let node = cluster.node(slot).node();
            keys.iter().map(|key| node.labels.get(key).cloned()).chain([Some(node.name.clone())]).collect()
        };
        let slicing = (rng.u8(..3) == 0).then(|| Slicing { level: rng.usize(..keys.len()), size: rng.usize(2..=3) });
        let question = Question {
            paths: (0..count).map(path).collect(),
            capacities: (0..count).map(|_| rng.u32(..5)).collect(),
            wanted: rng.usize(1..=2 * count).next_multiple_of(slicing.map_or(1, |slicing| slicing.size)),
            required: (rng.u8(..3) == 0).then(|| rng.usize(..keys.len())),
            slicing,
        };

        let tree = cluster.tree(&keys);
        let slots = Room::new(&tree, &question.capacities, slicing).tightest(question.wanted, question.required);
        let cost = slots.as_ref().map(|slots| question.cost(slots));
        assert_eq!(cost, question.least_cost_of_any_set(), "seed {seed}: {slots:?} for {question:?}");
        if let Some(slots) = slots {
            question.check_answer(&slots);
            solved += 1;
        }
    }
    assert!((SEEDS / 3..SEEDS).contains(&solved), "{solved} could be placed");
}

fn member(name: &str, cores: u32) -> Value {
    pod(name, cores).with("metadata labels scheduling.x-k8s.io/pod-group", "train")
}

#[test]
fn the_filters_pass_over_all_nodes_agrees_with_each_node() {
    let args = json!({"Coscheduling": {"topologyLevels": LEVELS}});
    let profile = crate::default_profile("stowage", &crate::registry(), &args).unwrap();
    let stages = || profile.stages().iter().filter(|it| it.plugin == "Coscheduling").map(|it| &it.stage);
    let filter = stages().find(|stage| matches!(stage, Stage::Filter(_))).unwrap();
    let Some(Stage::Grouping(grouping)) = stages().find(|stage| matches!(stage, Stage::Grouping(_))) else { panic!() };
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let count = rng.usize(1..150);
        let (nodes, mut store) = (random_nodes(&mut rng, count), Store::new(profile.kinds()));
        let mut annotations = json!({REQUIRED: rng.choice(["block", "rack", "host", "unlisted"])});
        if rng.bool() {
            annotations[SLICE_REQUIRED] = rng.choice(LEVELS).into();
            annotations[SLICE_SIZE] = "2".into();
        }
        for name in ["w", "x", "y", "z"] {
            let manifest = member(name, 1).with("metadata uid", name).with("metadata annotations", annotations.clone());
            let decoder = Decoder { annotations: true, ..Decoder::default() };
            let pod = Arc::new(decoder.pod(&manifest.to_string()).unwrap());
            let join = |store: &mut Store, standing| {
                store.set_member(&pod, standing, |pod| Some((grouping, grouping.membership(pod)?)), None);
            };
            join(&mut store, (MemberState::Pending, None));
            let pass =
                compare(filter, &Context::new(&pod, &nodes, store.objects()), &nodes, &store, &format!("seed {seed}"));
            assert_eq!(pass, Some(Pass::AtOnce));
            join(&mut store, (MemberState::Bound, Some(rng.usize(..count))));
        }
    }
}

/// Notes how many members each node could take, by estimate and by trying, whenever a gang is to be arranged.
#[derive(Clone, Default)]
struct Surveyor(Arc<Mutex<Vec<[Vec<u32>; 2]>>>);

impl GangPlacement for Surveyor {
    fn arrange(&self, trial: &mut dyn GangTrial) -> Arrangement {
        let members: Vec<_> = (0..trial.members().len()).collect();
        let counts = [Counting::Estimated, Counting::Measured].map(|counting| trial.capacities(&members, counting));
        self.0.lock().unwrap().push(counts);
        Arrangement::Impossible
    }

    fn placements(&self, _: &Gang, _: &[Arc<Pod>], _: Cluster<'_>) -> Option<Vec<Placement>> {
        None
    }
}

/// What a [`Surveyor`] sees while nodes and pods come and go.
fn survey(seed: u64, cached: bool) -> Vec<[Vec<u32>; 2]> {
    let (mut rng, surveyor) = (Rng::with_seed(seed), Surveyor::default());
    let mut profile = crate::default_profile("stowage", &crate::registry(), &json!({})).unwrap();
    profile
        .enable(
            Point::Permit,
            "Surveyor",
            &Plugin::new().gang_placement(surveyor.clone()).enabled_whole_at(Point::Permit),
            1,
        )
        .unwrap();
    let settings = Settings { cached, few_nodes: 0, ..Settings::new(vec![profile]) };
    let group =
        object("PodGroup", "train").with("apiVersion", "scheduling.x-k8s.io/v1alpha1").with("spec minMember", 3);
    let mut world = World::with_settings(settings, [group]);
    let with_port = |mut pod: Value, has_port: bool| {
        pod["spec"]["containers"][0]["ports"] = json!(has_port.then_some([json!({"hostPort": 80})]));
        pod
    };
    let (cores, has_port) = (rng.u32(1..3), rng.u8(..4) == 0);
    world.put_all(["x", "y", "z"].map(|name| with_port(member(name, cores), has_port)));
    for _ in 0..25 {
        // Past 64 nodes the sets of nodes grow by a word.
        for _ in 0..8 {
            let (name, resident) = (format!("n{}", rng.u8(..100)), format!("p{}", rng.u8(..40)));
            match rng.u8(..10) {
                0..6 => {
                    world.put(node(&name).with("status allocatable", json!({"cpu": rng.u8(..9), "pods": rng.u8(1..6)})))
                }
                6 => world.delete("Node", &name),
                7 => world.delete("Pod", &resident),
                _ => {
                    world.delete("Pod", &resident);
                    world.put(with_port(pod(&resident, rng.u32(..3)), rng.bool()).with("spec nodeName", name));
                }
            }
        }
        world.run(1);
    }
    surveyor.0.lock().unwrap().clone()
}

#[test]
fn kept_capacities_equal_fresh_ones_and_what_really_fits() {
    for seed in 0..8 {
        let kept = survey(seed, true);
        assert!(kept.len() > 10, "seed {seed} counted only {} times", kept.len());
        assert_eq!(kept, survey(seed, false), "seed {seed}");
        assert!(kept.iter().all(|[estimated, measured]| estimated == measured), "seed {seed}");
    }
}
