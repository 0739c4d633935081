//! A registration has the address, and its allocation has the state.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::model::{EndpointState, Label};
use crate::source::shared::hashicorp::{has_tag, no_such_tag, or_default};
use crate::source::{Entry, Place};

/// The part of an allocation's ID that Nomad's own tool shows.
const SHORT_ID: usize = 8;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Job {
    pub namespace: String,
    pub id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Registration {
    #[serde(rename = "ID")]
    id: String,
    #[serde(rename = "AllocID")]
    allocation: String,
    #[serde(rename = "JobID")]
    job: String,
    namespace: String,
    address: String,
    port: u16,
    #[serde(default, deserialize_with = "or_default")]
    tags: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Allocation {
    #[serde(rename = "ID")]
    id: String,
    desired_status: String,
    client_status: String,
    job_version: u64,
    #[serde(default, deserialize_with = "or_default")]
    deployment_status: DeploymentStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct DeploymentStatus {
    /// Until the deployment is promoted.
    canary: bool,
}

/// The parts of an endpoint's version.
pub fn job_and_version(version: &Label) -> Option<(&str, u64)> {
    let (job, number) = version.as_str().rsplit_once('@')?;
    Some((job, number.parse().ok()?))
}

impl Allocation {
    fn version(&self, job: &str) -> Label {
        format!("{job}@{}", self.job_version).into()
    }

    /// `pending` too, which is what it reads during a task's `shutdown_delay`.
    fn is_alive(&self) -> bool {
        ["running", "pending"].contains(&self.client_status.as_str())
    }
}

struct Instance {
    registration: Registration,
    job: Job,
    /// A stopping allocation is deregistered at once, and only this record still has its address.
    registered: bool,
}

pub struct Join {
    pub service: String,
    tag: Option<String>,
    instances: BTreeMap<String, Instance>,
    /// The tags of the registrations that `tag` leaves out, if there are any.
    other_tags: Option<BTreeSet<String>>,
    allocations: BTreeMap<Job, BTreeMap<String, Allocation>>,
}

impl Join {
    pub fn new(service: String, tag: Option<String>) -> Self {
        Self { service, tag, instances: BTreeMap::new(), other_tags: None, allocations: BTreeMap::new() }
    }

    pub fn set_registrations(&mut self, registrations: Vec<Registration>) {
        self.instances.values_mut().for_each(|instance| instance.registered = false);
        self.other_tags = None;
        for registration in registrations {
            if has_tag(&registration.tags, self.tag.as_deref()) {
                let job = Job { namespace: registration.namespace.clone(), id: registration.job.clone() };
                self.instances.insert(registration.id.clone(), Instance { registration, job, registered: true });
            } else {
                self.instances.remove(&registration.id);
                self.other_tags.get_or_insert_default().extend(registration.tags);
            }
        }
        self.forget_the_dead();
    }

    pub fn set_allocations(&mut self, job: &Job, allocations: Vec<Allocation>) {
        let by_id = allocations.into_iter().map(|allocation| (allocation.id.clone(), allocation));
        self.allocations.insert(job.clone(), by_id.collect());
        self.forget_the_dead();
    }

    /// The jobs whose allocations matter.
    pub fn jobs(&self) -> BTreeSet<Job> {
        self.instances.values().map(|instance| instance.job.clone()).collect()
    }

    fn forget_the_dead(&mut self) {
        let mut instances = std::mem::take(&mut self.instances);
        instances
            .retain(|_, instance| instance.registered || self.allocation(instance).is_some_and(Allocation::is_alive));
        self.instances = instances;
        let jobs = self.jobs();
        self.allocations.retain(|job, _| jobs.contains(job));
    }

    fn allocation(&self, instance: &Instance) -> Option<&Allocation> {
        self.allocations.get(&instance.job)?.get(&instance.registration.allocation)
    }

    fn state(&self, instance: &Instance) -> Option<EndpointState> {
        match self.allocation(instance) {
            Some(stopped) if stopped.desired_status != "run" => {
                stopped.is_alive().then_some(EndpointState::Terminating)
            }
            _ if !instance.registered => None,
            Some(allocation) if allocation.client_status == "running" => Some(EndpointState::Ready),
            _ => Some(EndpointState::Unready),
        }
    }

    /// The versions that run as canaries.
    pub fn unpromoted(&self) -> Vec<Label> {
        let of_canary = |instance: &Instance| {
            let canary =
                self.allocation(instance).filter(|it| it.deployment_status.canary && it.desired_status == "run");
            Some(canary?.version(&instance.job.id))
        };
        Vec::from_iter(self.instances.values().filter_map(of_canary).collect::<BTreeSet<_>>())
    }

    /// The entries, and a warning. One unusable registration does not void the others.
    pub fn entries(&self) -> (Vec<Entry>, Option<String>) {
        let mut entries = Vec::new();
        let mut warning = None;
        for (instance, state) in self.instances.values().filter_map(|instance| Some((instance, self.state(instance)?)))
        {
            let Registration { allocation, address, port, job, .. } = &instance.registration;
            let name = allocation.get(..SHORT_ID).unwrap_or(allocation);
            let version = self.allocation(instance).map(|allocation| allocation.version(job));
            match Place::new(address, *port) {
                Ok(place) => entries.push(Entry { name: Some(name.into()), version, ..Entry::new(place, state) }),
                Err(why) => warning = Some(format!("the allocation `{name}` is left out: {why}")),
            }
        }
        if let (Some(tag), Some(seen), true) = (&self.tag, &self.other_tags, entries.is_empty()) {
            warning.get_or_insert_with(|| no_such_tag(&self.service, tag, seen.iter()));
        }
        (entries, warning)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::source::testing::recorded;

    fn register(join: &mut Join, answers: &Value) {
        join.set_registrations(serde_json::from_value(answers["services"].clone()).unwrap());
    }

    fn allocate(join: &mut Join, answers: &Value) {
        let job = Job { namespace: "default".into(), id: "web".into() };
        join.set_allocations(&job, serde_json::from_value(answers["allocations"].clone()).unwrap());
    }

    fn before_promotion(tag: Option<&str>) -> Join {
        let mut join = Join::new("web".into(), tag.map(Into::into));
        register(&mut join, &recorded("nomad-canary-starting.json"));
        allocate(&mut join, &recorded("nomad-canary-starting.json"));
        join
    }

    fn states(join: &Join) -> Vec<String> {
        let describe = |entry: Entry| format!("{} {:?}", entry.version.unwrap(), entry.state);
        join.entries().0.into_iter().map(describe).collect()
    }

    #[test]
    fn the_tag_keeps_canaries_out() {
        assert_eq!(states(&before_promotion(Some("live"))), ["web@0 Ready"; 2]);
        assert_eq!(states(&before_promotion(None)), ["web@1 Ready", "web@1 Ready", "web@0 Ready", "web@0 Ready"]);
        assert_eq!(before_promotion(Some("live")).entries().0[0].name, Some("a208f856".into()));
    }

    #[test]
    fn a_promotion_leaves_the_old_ones_terminating_whichever_answer_comes_first() {
        for steps in [[register, allocate], [allocate, register]] {
            let mut join = before_promotion(Some("live"));
            steps.iter().for_each(|step| step(&mut join, &recorded("nomad-canary-promoted.json")));
            assert_eq!(states(&join), ["web@1 Ready", "web@1 Ready", "web@0 Terminating", "web@0 Terminating"]);
        }
    }

    #[test]
    fn a_stopped_allocation_is_forgotten_once_it_has_ended() {
        let mut join = before_promotion(Some("live"));
        let mut answers = recorded("nomad-canary-promoted.json");
        answers["allocations"][0]["ClientStatus"] = json!("pending");
        answers["allocations"][2]["ClientStatus"] = json!("pending");
        answers["allocations"][3]["ClientStatus"] = json!("complete");
        register(&mut join, &answers);
        allocate(&mut join, &answers);
        assert_eq!(states(&join), ["web@1 Unready", "web@1 Ready", "web@0 Terminating"]);
        assert_eq!(join.instances.len(), 3);
    }

    #[test]
    fn a_misspelt_tag_is_answered_with_the_real_ones() {
        assert!(before_promotion(Some("lvie")).entries().1.unwrap().contains("they have [canary, live]"));
    }
}
