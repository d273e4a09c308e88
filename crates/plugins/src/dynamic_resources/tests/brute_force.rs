//! Holds the search, with its pruning and remembered answers, equal to trying every assignment in order.
//!
//! Claims are placed one pod after another, so what was written for one is also what the next must respect.

use fastrand::Rng;

use super::*;

const COUNTER: u32 = 4;
const RATE: u32 = 5;

struct Device {
    model: u8,
    numa: Option<u8>,
    tainted: bool,
    shareable: bool,
    draws: u32,
}

struct Choice {
    name: String,
    model: Option<u8>,
    count: Option<usize>,
    admin: bool,
    tolerant: bool,
    rate: Option<u32>,
}

struct Claim {
    requests: Vec<Vec<Choice>>,
    /// Whether values must differ, and the first request that is covered.
    constraint: Option<(bool, usize)>,
}

#[derive(Clone, Copy)]
struct Use<'a> {
    claim: usize,
    request: usize,
    choice: &'a Choice,
    device: usize,
}

fn chance(rng: &mut Rng, percent: u8) -> bool {
    rng.u8(..100) < percent
}

impl Device {
    fn random(rng: &mut Rng) -> Self {
        let (numa, draws) = (chance(rng, 90).then(|| rng.u8(..3)), if chance(rng, 35) { rng.u32(1..4) } else { 0 });
        Self { model: rng.u8(..2), numa, tainted: chance(rng, 12), shareable: chance(rng, 20), draws }
    }

    fn json(&self, index: usize) -> Value {
        let numa = self.numa.map(|numa| json!({"numa": {"int": numa}})).unwrap_or_default();
        json!({
            "name": format!("g{index}"),
            "attributes": with(json!({"model": {"int": self.model}, "serial": {"int": index}}), numa),
            "capacity": {"rate": {"value": RATE}},
            "allowMultipleAllocations": self.shareable,
            "taints": self.tainted.then(|| json!([{"key": "hot", "effect": "NoSchedule"}])),
            "consumesCounters": (self.draws > 0).then(|| json!([{"counterSet": "s", "counters": {"c": {"value": self.draws}}}])),
        })
    }
}

impl Choice {
    fn json(&self) -> Value {
        // Two spellings, of which one is remembered by the model and one by the whole device.
        let spelling = if self.tolerant { "cel.bind(g, GPU, g.model)" } else { "GPU.model" };
        let selector = self.model.map(|model| selecting(&format!("{spelling} == {model}"))).unwrap_or_default();
        let fields = json!({
            "name": self.name.split('/').nth(1),
            "allocationMode": self.count.map_or("All", |_| "ExactCount"),
            "count": self.count,
            "adminAccess": self.admin,
            "tolerations": self.tolerant.then(|| json!([{"operator": "Exists"}])),
            "capacity": self.rate.map(|rate| json!({"requests": {"rate": rate}})),
        });
        with(wish(fields), selector)
    }

    fn suits(&self, device: &Device) -> bool {
        self.model.is_none_or(|model| model == device.model) && self.rate.is_none_or(|rate| rate <= RATE)
    }
}

impl Claim {
    fn random(rng: &mut Rng) -> Self {
        let request = |rng: &mut Rng, number: usize| {
            let names = if chance(rng, 30) {
                vec![format!("r{number}/a"), format!("r{number}/b")]
            } else {
                vec![format!("r{number}")]
            };
            let choice = |name: String| Choice {
                admin: !name.contains('/') && chance(rng, 10),
                name,
                model: chance(rng, 55).then(|| rng.u8(..2)),
                count: chance(rng, 93).then(|| 1 + usize::from(chance(rng, 30))),
                tolerant: chance(rng, 40),
                rate: chance(rng, 50).then(|| rng.u32(1..=RATE + 1)),
            };
            names.into_iter().map(choice).collect()
        };
        let requests: Vec<_> = (0..rng.usize(1..=2)).map(|number| request(rng, number)).collect();
        Self { constraint: chance(rng, 40).then(|| (rng.bool(), rng.usize(..requests.len()))), requests }
    }

    fn json(&self, name: &str) -> Value {
        let requests = self.requests.iter().enumerate().map(|(number, choices)| match &choices[..] {
            [only] => json!({"name": format!("r{number}"), "exactly": only.json()}),
            _ => json!({"name": format!("r{number}"), "firstAvailable": Value::from_iter(choices.iter().map(Choice::json))}),
        });
        let constraints = self.constraint.iter().map(|(distinct, from)| {
            let requests = Value::from_iter((*from..self.requests.len()).map(|number| format!("r{number}")));
            json!({"requests": requests, if *distinct { "distinctAttribute" } else { "matchAttribute" }: "gpu.example.com/numa"})
        });
        let devices = json!({"requests": Value::from_iter(requests), "constraints": Value::from_iter(constraints)});
        object("ResourceClaim", name, json!({"devices": devices}))
    }
}

/// Every way to take `count` of `devices`, in order.
fn subsets(devices: &[usize], count: usize) -> Vec<Vec<usize>> {
    if count == 0 {
        return vec![Vec::new()];
    }
    let starting = |at: usize| {
        subsets(&devices[at + 1..], count - 1).into_iter().map(move |rest| [vec![devices[at]], rest].concat())
    };
    (0..devices.len()).flat_map(starting).collect()
}

/// Judges a whole assignment. `held` are the earlier pods' uses, without admin access.
fn is_valid(devices: &[Device], claims: &[Claim], held: &[Use<'_>], uses: &[Use<'_>]) -> bool {
    let each_is_valid = uses.iter().enumerate().all(|(at, this)| {
        let (device, same) = (&devices[this.device], |other: &&Use<'_>| other.device == this.device);
        let is_free = if device.shareable {
            let sharers = held.iter().chain(uses).filter(same).filter(|it| !it.choice.admin);
            sharers.map(|it| it.choice.rate.unwrap_or(RATE)).sum::<u32>() <= RATE
        } else if this.choice.admin {
            uses[..at].iter().filter(same).all(|other| other.claim != this.claim)
        } else {
            held.iter().chain(&uses[..at]).filter(same).count() == 0
        };
        let keeps_constraint = claims[this.claim].constraint.is_none_or(|(distinct, from)| {
            let mut peers = uses[..at].iter().filter(|other| other.claim == this.claim && other.request >= from);
            this.request < from
                || device.numa.is_some() && peers.all(|it| (devices[it.device].numa != device.numa) == distinct)
        });
        is_free && keeps_constraint && (this.choice.tolerant || !device.tainted)
    });
    let used = (0..devices.len()).filter(|device| held.iter().chain(uses).any(|it| it.device == *device));
    each_is_valid && used.map(|device| devices[device].draws).sum::<u32>() <= COUNTER
}

fn first_solution<'a>(devices: &[Device], claims: &'a [Claim], held: &[Use<'_>]) -> Option<Vec<Use<'a>>> {
    let mut assignments = vec![Vec::new()];
    for (claim, wanted) in claims.iter().enumerate() {
        for (request, choices) in wanted.requests.iter().enumerate() {
            let mut ways = Vec::new();
            for choice in choices {
                let suitable: Vec<_> = (0..devices.len()).filter(|device| choice.suits(&devices[*device])).collect();
                let sets = subsets(&suitable, choice.count.unwrap_or(suitable.len().max(1)));
                ways.extend(
                    sets.into_iter().map(|set| {
                        Vec::from_iter(set.into_iter().map(|device| Use { claim, request, choice, device }))
                    }),
                );
            }
            assignments = assignments
                .iter()
                .flat_map(|start: &Vec<_>| ways.iter().map(|way| [&start[..], way].concat()))
                .collect();
        }
    }
    assignments.into_iter().find(|uses| is_valid(devices, claims, held, uses))
}

#[test]
fn the_search_finds_the_first_valid_assignment() {
    let (mut placed, mut refused) = (0, 0);
    for seed in 0..1000 {
        let rng = &mut Rng::with_seed(seed);
        let devices: Vec<_> = (0..rng.usize(3..=7)).map(|_| Device::random(rng)).collect();
        let pods: Vec<Vec<_>> = (0..3).map(|_| (0..rng.usize(1..=2)).map(|_| Claim::random(rng)).collect()).collect();
        let counters = json!({"sharedCounters": [{"name": "s", "counters": {"c": {"value": COUNTER}}}]});
        let mut world =
            World::new([slice("n", devices.iter().enumerate().map(|(at, it)| it.json(at)).collect(), counters)]);
        let mut held = Vec::new();
        for (number, claims) in pods.iter().enumerate() {
            let names: Vec<_> = (0..claims.len()).map(|claim| format!("c{number}-{claim}")).collect();
            claims.iter().zip(&names).for_each(|(claim, name)| world.put(claim.json(name)));
            let pod = world.pod(&format!("p{number}"), &Vec::from_iter(names.iter().map(String::as_str)));
            let Some(uses) = first_solution(&devices, claims, &held) else {
                let verdict = world.verdict(&pod, "n");
                assert!(
                    verdict.starts_with("cannot allocate") || verdict.contains("constraint"),
                    "seed {seed}: {verdict}"
                );
                refused += 1;
                continue;
            };
            assert_eq!(world.verdict(&pod, "n"), "fits", "seed {seed}");
            world.commit(&world.reserve(&pod, "n")).unwrap();
            for (claim, name) in names.iter().enumerate() {
                let expected =
                    uses.iter().filter(|it| it.claim == claim).map(|it| format!("{}=n/g{}", it.choice.name, it.device));
                assert_eq!(world.given(name), Vec::from_iter(expected), "seed {seed}");
            }
            held.extend(uses.into_iter().filter(|it| !it.choice.admin));
            placed += 1;
        }
    }
    assert!(placed > 500 && refused > 500, "{placed} placed, {refused} refused");
}

#[test]
fn counting_vacancies_agrees_with_the_search() {
    let (mut fitted, mut refused) = (0, 0);
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let devices = (0..rng.usize(2..=6)).map(|at| {
            let usual = Device { tainted: false, draws: 0, numa: None, shareable: rng.bool(), ..Device::random(rng) };
            // With one serial number, some neighbours are alike.
            let mut device = usual.json(0);
            device["name"] = format!("g{at}").into();
            device
        });
        let mut world = World::new([slice("n", devices.collect(), json!({}))]);
        for number in 0..8 {
            let (name, mut claim) = (format!("c{number}"), Claim::random(rng));
            claim.constraint = None;
            claim.requests.truncate(1);
            claim.requests[0].truncate(1);
            world.put(claim.json(&name));
            let pod = world.pod(&name, &[&name]);
            let demand = world.demand(&pod).unwrap().unwrap();
            let (counted, searched) = world.filter_view("n", |(node, digested)| {
                (vacancies::count(&demand, &digested), demand.allocate(site(node), |_| ()))
            });
            if let Some(counted) = counted {
                assert_eq!(counted, searched, "seed {seed}");
                *if counted.is_ok() { &mut fitted } else { &mut refused } += 1;
            }
            if searched.is_ok() {
                world.commit(&world.reserve(&pod, "n")).unwrap();
            }
        }
    }
    assert!(fitted > 100 && refused > 100, "{fitted} fitted, {refused} refused");
}

#[test]
fn first_fit_agrees_with_the_search() {
    let (mut fitted, mut refused, mut left) = (0, 0, 0);
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let devices = (0..rng.usize(4..=12)).map(|at| {
            let mut device = Device { tainted: false, draws: 0, shareable: false, ..Device::random(rng) }.json(0);
            device["name"] = format!("g{at}").into();
            device
        });
        let mut world = World::new([slice("n", devices.collect(), json!({}))]);
        for number in 0..6 {
            let names: Vec<_> = (0..rng.usize(1..=2)).map(|claim| format!("c{number}-{claim}")).collect();
            for name in &names {
                let mut claim = Claim::random(rng);
                claim.requests.retain(|choices| choices.len() == 1);
                claim.requests.push(vec![Choice {
                    name: "last".into(),
                    model: None,
                    count: Some(1),
                    admin: false,
                    tolerant: false,
                    rate: None,
                }]);
                (0..).zip(&mut claim.requests).for_each(|(at, choices)| choices[0].name = format!("r{at}"));
                claim.constraint = claim.constraint.map(|(distinct, _)| (distinct && rng.bool(), 0));
                world.put(claim.json(name));
            }
            let pod = world.pod(&format!("p{number}"), &Vec::from_iter(names.iter().map(String::as_str)));
            let demand = world.demand(&pod).unwrap().unwrap();
            let (settled, searched) = world.filter_view("n", |(node, digested)| {
                (vacancies::settle(&demand, &digested), demand.allocate(site(node), |_| ()))
            });
            let reason = |result: &Result<(), Failure>| result.as_ref().err().map(Failure::reason);
            assert!(settled.as_ref().is_none_or(|settled| reason(settled) == reason(&searched)), "seed {seed}");
            *settled.map_or(&mut left, |settled| if settled.is_ok() { &mut fitted } else { &mut refused }) += 1;
            if searched.is_ok() {
                world.commit(&world.reserve(&pod, "n")).unwrap();
            }
        }
    }
    assert!(fitted > 100 && refused > 100 && left > 100, "{fitted} fitted, {refused} refused, {left} left");
}
