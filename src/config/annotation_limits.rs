//! Which keys an annotation may set, and the config's limits on them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::format_duration;
use crate::syntax::{Span, excerpt};

/// The keys that an annotation may set. None of them reaches beyond its own backend.
pub(super) const TIMES: [&str; 8] = [
    "close_over",
    "dead_after",
    "drain_timeout",
    "join_timeout",
    "session_idle",
    "shrink_delay",
    "rollout_step_time",
    "rollout_verify_for",
];
pub(super) const OTHERS: [&str; 11] = [
    "allow_empty",
    "drain_checks",
    "kill_at_timeout",
    "min_capacity",
    "strategy",
    "rollout_keep_sessions",
    "rollout_max_error_rate",
    "rollout_max_latency_ratio",
    "rollout_min_requests",
    "rollout_require_requests",
    "rollout_steps",
];

/// One of those keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Setting(pub Known);

/// serde would take a `&str` in the field for one that borrows from the input.
type Known = &'static str;

/// What an annotation may set one key to.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Limit {
    /// The shortest time that an annotation may set.
    min: Option<Span>,
    /// The longest time that an annotation may set.
    max: Option<Span>,
    /// If true, annotations cannot set this key.
    locked: bool,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(try_from = "BTreeMap<Setting, Limit>")]
#[schemars(inline, with = "BTreeMap<String, Limit>")]
pub(super) struct Limits(BTreeMap<Setting, Limit>);

impl Setting {
    /// `separator` stands between the words of a name.
    pub fn named(name: &str, separator: &str) -> Result<Self, String> {
        let all = || TIMES.into_iter().chain(OTHERS).map(|key| (key, key.replace('_', separator)));
        let nearest = all().min_by_key(|(_, spelt)| strsim::damerau_levenshtein(&excerpt(name), spelt));
        match nearest {
            Some((key, spelt)) if spelt == name => Ok(Self(key)),
            nearest => Err(format!(
                "no annotation sets `{}`; the nearest is `{}`",
                excerpt(name),
                nearest.unwrap_or_default().1
            )),
        }
    }
}

impl TryFrom<String> for Setting {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        Self::named(&name, "_")
    }
}

impl TryFrom<BTreeMap<Setting, Limit>> for Limits {
    type Error = String;

    fn try_from(limits: BTreeMap<Setting, Limit>) -> Result<Self, String> {
        for (Setting(key), Limit { min, max, .. }) in &limits {
            if min.or(*max).is_some() && !TIMES.contains(key) {
                return Err(format!("`{key}` is not a length of time, so it has no `min` or `max`; use `locked`"));
            }
            if min.zip(*max).is_some_and(|(min, max)| min > max) {
                return Err(format!("the `min` of `{key}` is above its `max`; swap them"));
            }
        }
        Ok(Self(limits))
    }
}

impl Limits {
    pub fn check(&self, setting: Setting, text: &str) -> Result<(), String> {
        self.0.get(&setting).map_or(Ok(()), |limit| limit.check(text))
    }
}

impl Limit {
    fn check(&self, text: &str) -> Result<(), String> {
        let beyond = |how: &str, Span(limit): Span| {
            Err(format!("the agent's `annotation_limits` allow {how} {}; write such a value", format_duration(limit)))
        };
        match (text.trim_matches(['"', '\'']).parse::<Span>(), self.min, self.max) {
            _ if self.locked => Err("the agent's `annotation_limits` lock this setting; remove it".into()),
            (Ok(span), Some(min), _) if span < min => beyond("at least", min),
            (Ok(span), _, Some(max)) if span > max => beyond("at most", max),
            (Err(why), min, max) if min.or(max).is_some() => Err(why),
            _ => Ok(()),
        }
    }
}
