//! Works out which plugins a profile runs at each extension point, by kube-scheduler's rules of merging.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use stowage_framework::{Plugin, Point, Profile, Registry};
use stowage_plugins::DEFAULTS;

/// Plugins of kube-scheduler 1.35 to 1.37 that a file may enable, and why doing so changes nothing.
const WITHOUT_EFFECT: [(&str, &str); 4] = [
    ("GangScheduling", "Coscheduling places Kubernetes' own pod groups too"),
    ("TopologyPlacementGenerator", "Coscheduling keeps a group to the topology that it requires"),
    ("PodGroupPodsCount", "Coscheduling chooses the tightest domain that holds a group's minimum"),
    ("DeferredPodScheduling", "no pod is preempted for a resize"),
];

/// The keys of `plugins`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
enum Section {
    MultiPoint,
    QueueSort,
    PreEnqueue,
    PreFilter,
    Filter,
    PostFilter,
    PreScore,
    Score,
    Reserve,
    Permit,
    PreBind,
    Bind,
    PostBind,
    PlacementGenerate,
    PlacementScore,
    PodGroupPostFilter,
}

impl Section {
    /// The section that lists a point's plugins. The work of the other sections is part of the stage that they serve.
    fn of(point: Point) -> Self {
        match point {
            Point::QueueSort => Self::QueueSort,
            Point::PreEnqueue => Self::PreEnqueue,
            Point::PreFilter => Self::PreFilter,
            Point::Filter => Self::Filter,
            Point::PostFilter => Self::PostFilter,
            Point::Score => Self::Score,
            Point::Reserve => Self::Reserve,
            Point::Permit => Self::Permit,
            Point::Bind => Self::Bind,
        }
    }

    fn key(self) -> String {
        json!(self).as_str().unwrap_or_default().to_owned()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields, expecting = "a map")]
pub(super) struct ProfileFile {
    pub scheduler_name: Option<String>,
    percentage_of_nodes_to_score: u8,
    plugins: BTreeMap<Section, PluginSet>,
    plugin_config: Vec<PluginConfig>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a map")]
struct PluginSet {
    enabled: Vec<Entry>,
    disabled: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with a name")]
struct Entry {
    name: String,
    #[serde(default)]
    weight: i32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with a name")]
struct PluginConfig {
    name: String,
    #[serde(default)]
    args: Map<String, Value>,
}

pub(super) struct Built {
    pub profile: Profile,
    pub effective: Value,
    pub remarks: Vec<String>,
}

/// Plugins by name, with their weights.
type Lineup<'a> = Vec<(&'a str, i32)>;

impl PluginSet {
    fn disables(&self, name: &str) -> bool {
        self.disabled.iter().any(|entry| entry.name == name || entry.name == "*")
    }

    fn lineup(&self) -> Lineup<'_> {
        self.enabled.iter().map(|entry| (&*entry.name, if entry.weight == 0 { 1 } else { entry.weight })).collect()
    }
}

fn position(lineup: &Lineup<'_>, name: &str) -> Option<usize> {
    lineup.iter().position(|(known, _)| *known == name)
}

impl ProfileFile {
    /// `ignored` are the resources that extenders keep from NodeResourcesFit.
    pub fn build(&self, registry: &Registry, ignored: &[&str]) -> Result<Built, String> {
        let name = self.scheduler_name.as_deref().filter(|name| !name.is_empty());
        let mut profile = Profile::new(name.ok_or("schedulerName: each profile needs a name")?);
        super::check_percentage(self.percentage_of_nodes_to_score)?;
        let mut remarks = self.check_names(registry)?;
        let arguments = self.arguments(ignored)?;
        let everywhere = self.multi_point();

        let mut made = BTreeMap::new();
        let named = self.plugins.values().flat_map(PluginSet::lineup).chain(everywhere.iter().copied());
        let enabled: Vec<_> = named.map(|(name, _)| name).collect();
        for name in enabled.iter().copied().chain(self.plugin_config.iter().map(|it| &*it.name)).chain(["PrioritySort"])
        {
            if !made.contains_key(name)
                && let Some(plugin) = registry.make(name, arguments.get(name).unwrap_or(&json!({})))
            {
                made.insert(name, plugin.map_err(|error| format!("pluginConfig: {error}"))?);
            }
        }
        for PluginConfig { name, .. } in self.plugin_config.iter().filter(|it| !enabled.contains(&&*it.name)) {
            remarks.push(format!("pluginConfig: {name:?} is not an enabled plugin, so its args have no effect"));
        }

        let mut sections = json!({"multiPoint": {"disabled": [{"name": "*"}]}});
        for point in Point::ALL {
            let key = Section::of(point).key();
            let in_place = |cause| format!("plugins.{key}: {cause}");
            let mut entries = Vec::new();
            for (name, weight) in self.lineup(point, &everywhere, &made).map_err(in_place)? {
                profile.enable(point, name, &made[name], weight).map_err(|error| in_place(error.to_string()))?;
                entries.push(if point == Point::Score {
                    json!({"name": name, "weight": weight})
                } else {
                    json!({"name": name})
                });
            }
            sections[key] = json!({"enabled": entries});
        }
        let in_use = |name: &&str| profile.stages().iter().any(|stage| stage.plugin == *name);
        let plugin_config: Vec<_> = arguments
            .iter()
            .filter(|(name, _)| in_use(name))
            .map(|(name, args)| json!({"name": name, "args": args}))
            .collect();
        let effective = json!({"schedulerName": profile.name(), "plugins": sections, "pluginConfig": plugin_config});
        Ok(Built { profile, effective, remarks })
    }

    /// Refuses unknown and repeated names under `enabled`. Any name may be disabled, since plugins get retired, but one
    /// that looks like a misspelling gets a remark.
    fn check_names(&self, registry: &Registry) -> Result<Vec<String>, String> {
        let mut remarks = Vec::new();
        for (section, set) in &self.plugins {
            for (at, Entry { name, .. }) in set.disabled.iter().enumerate() {
                if let Some(meant) = misspelt_plugin(name, registry) {
                    let place = format!("plugins.{}.disabled[{at}]", section.key());
                    remarks
                        .push(format!("{place}: {name:?} is no plugin, so it disables nothing. Did you mean {meant}?"));
                }
            }
            for (at, Entry { name, .. }) in set.enabled.iter().enumerate() {
                let place = format!("plugins.{}.enabled[{at}]", section.key());
                if set.enabled[..at].iter().any(|earlier| earlier.name == *name) {
                    return Err(format!("{place}: {name:?} is enabled twice"));
                } else if registry.names().any(|known| known == name) {
                    continue;
                }
                let Some((_, why)) = WITHOUT_EFFECT.iter().find(|(known, _)| known == name) else {
                    let known = registry.names().map(|known| known.as_str()).collect::<Vec<_>>().join(", ");
                    return Err(format!("{place}: there is no plugin called {name:?}. This build has {known}"));
                };
                remarks.push(format!("{place}: {name} has no effect: {why}"));
            }
        }
        Ok(remarks)
    }

    fn arguments(&self, ignored: &[&str]) -> Result<BTreeMap<&str, Value>, String> {
        let mut arguments = BTreeMap::new();
        for (at, PluginConfig { name, args }) in self.plugin_config.iter().enumerate() {
            let mut args = args.clone();
            args.remove("apiVersion");
            if let Some(kind) = args.remove("kind").filter(|kind| *kind != format!("{name}Args")) {
                return Err(format!("pluginConfig[{at}].args.kind: {kind} is not {name}Args"));
            }
            if arguments.insert(name.as_str(), Value::Object(args)).is_some() {
                return Err(format!("pluginConfig[{at}]: {name:?} is configured twice"));
            }
        }
        if !ignored.is_empty() {
            let list = &mut arguments.entry("NodeResourcesFit").or_default()["ignoredResources"];
            if list.is_null() {
                *list = json!([]);
            }
            if let Some(list) = list.as_array_mut() {
                let missing: Vec<_> = ignored.iter().map(|name| json!(name)).filter(|it| !list.contains(it)).collect();
                list.extend(missing);
            }
        }
        Ok(arguments)
    }

    /// The defaults that are not disabled, then the rest. One that is enabled again keeps its place, not its weight.
    fn multi_point(&self) -> Lineup<'_> {
        let Some(set) = self.plugins.get(&Section::MultiPoint) else { return DEFAULTS.into() };
        let mut lineup: Lineup<'_> = DEFAULTS.into_iter().filter(|(name, _)| !set.disables(name)).collect();
        for entry in set.lineup() {
            match position(&lineup, entry.0) {
                Some(at) => lineup[at] = entry,
                None => lineup.push(entry),
            }
        }
        lineup
    }

    /// First those that override a `multiPoint` entry, then the other `multiPoint` ones, then the section's own.
    fn lineup<'a>(
        &'a self,
        point: Point,
        everywhere: &Lineup<'a>,
        made: &BTreeMap<&str, Plugin>,
    ) -> Result<Lineup<'a>, String> {
        let set = self.plugins.get(&Section::of(point));
        let own = set.map(PluginSet::lineup).unwrap_or_default();
        let serves = |name: &str| made.get(name).is_some_and(|plugin| plugin.serves(point));
        let is_idle = |name: &str| made.contains_key(name) && !serves(name) && !may_be_idle(name, point);
        if let Some((name, _)) = own.iter().find(|(name, _)| is_idle(name)) {
            return Err(format!("{name} has nothing to do at this extension point"));
        }
        let mut inherited = everywhere.clone();
        inherited.retain(|(name, _)| !set.is_some_and(|set| set.disables(name)));
        let (mut lineup, added): (Lineup<'_>, Lineup<'_>) =
            own.iter().partition(|it| position(&inherited, it.0).is_some());
        lineup.extend(inherited.into_iter().filter(|(name, _)| position(&own, name).is_none()).chain(added));

        // Files for the Coscheduling project put it in PrioritySort's place. Gangs need no order of their own here.
        let sorts_for_gangs = point == Point::QueueSort
            && self.plugins.values().any(|set| position(&set.lineup(), "Coscheduling").is_some());
        lineup.retain(|(name, _)| serves(name));
        if sorts_for_gangs && lineup.is_empty() && serves("PrioritySort") {
            lineup.push(("PrioritySort", 1));
        }
        match (point, lineup.len()) {
            (Point::QueueSort, 0 | 2..) => Err(format!("exactly one plugin must sort the queue, not {}", lineup.len())),
            (Point::Bind, 0) => Err("at least one plugin must bind".into()),
            _ => Ok(lineup),
        }
    }
}

/// The plugin that an unknown `name` is closest to, if it is that plugin's name with a few slips or a part left out.
fn misspelt_plugin<'a>(name: &str, registry: &'a Registry) -> Option<&'a str> {
    // With three, the retired NodeLabel would be taken for NodeName.
    const MOST_SLIPS: usize = 2;
    const SHORTEST_PART: usize = 5;
    if registry.names().any(|known| known == name) {
        return None;
    }
    let written = name.to_lowercase();
    let near = registry.names().filter_map(|known| {
        let lowercase = known.to_lowercase();
        let slips = strsim::osa_distance(&written, &lowercase);
        let is_part = written.len() >= SHORTEST_PART && lowercase.contains(&written);
        (slips <= MOST_SLIPS || is_part).then_some((slips, known.as_str()))
    });
    near.min().map(|(_, known)| known)
}

/// Whether a file may name a plugin at a point where it has no stage. kube-scheduler's plugins spread their work over
/// more points than their namesakes here, and any filter may be named under `preFilter`, where it prepares.
fn may_be_idle(name: &str, point: Point) -> bool {
    match point {
        Point::PreFilter => true,
        Point::Score => name == "VolumeBinding",
        Point::Filter if name == "Expressions" => true,
        _ => DEFAULTS.iter().any(|(known, _)| *known == name),
    }
}
