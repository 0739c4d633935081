//! What is remembered of a backend's Service and its last pods, which may outlast both. No I/O and no clock.

use std::collections::BTreeMap;

use super::ending::{Ending, Question};
use super::listing::Service;
use super::objects::Uid;
use crate::model::{EndpointState, Label, Listing};

#[derive(Debug, Default)]
pub struct App {
    pub service: String,
    pub service_uid: Option<Uid>,
    /// Those of the Service when it last had any.
    pub pods: BTreeMap<Uid, KnownPod>,
    pub presence: Presence,
}

#[derive(Debug)]
pub struct KnownPod {
    pub name: Label,
    pub version: Option<Label>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Presence {
    /// It has an endpoint that is not terminating, or that is no pod.
    #[default]
    Running,
    AllTerminating,
    NoPods,
    NoService,
}

impl App {
    pub fn see(&mut self, service: &Service<'_>, listing: &Listing) {
        self.service_uid = service.uid().cloned();
        let members = || service.members().map(|(member, _)| member);
        self.presence = match members().next() {
            None => Presence::NoPods,
            _ if members().all(|it| it.state == EndpointState::Terminating && it.pod.is_some()) => {
                Presence::AllTerminating
            }
            _ => Presence::Running,
        };
        if self.presence != Presence::NoPods {
            let pods = service.members().filter_map(|(member, address)| {
                let version = address.and_then(|address| listing.get(address)?.version.clone());
                Some((member.pod.clone()?, KnownPod { name: member.name.clone()?, version }))
            });
            self.pods = pods.collect();
        }
    }

    pub fn has_ended(&self, ending: Option<&Ending>) -> bool {
        let is_about_these = |ending: &Ending| self.pods.keys().all(|uid| ending.last_pods.contains(uid));
        self.presence != Presence::Running && !self.pods.is_empty() && ending.is_some_and(is_about_these)
    }

    /// An app that is scaled to zero may be scaled up again while its last pod drains, so that is asked again and again.
    pub fn question(&self, ending: Option<&Ending>) -> Option<Question> {
        let has_slices = match self.presence {
            Presence::AllTerminating => true,
            Presence::NoService if !self.pods.is_empty() && !self.has_ended(ending) => false,
            Presence::Running | Presence::NoPods | Presence::NoService => return None,
        };
        let pods = self.pods.iter().map(|(uid, pod)| (uid.clone(), pod.name.clone())).collect();
        Some(Question { pods, has_slices })
    }
}
