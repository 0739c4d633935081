//! The settings that a workload's owners give in annotations, within the limits that the config sets.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::Deserialize;
use toml::{Table, Value};

use super::annotation_limits::Setting;
use super::backend::BackendConfig;
use super::explain::reword;
use super::file::BackendKeys;
use crate::model::{Label, Policy, printable};

const LONGEST_VALUE: usize = 500;

impl BackendConfig {
    /// The policy with these annotations, and what is wrong with each one that it leaves out.
    pub fn annotated(&self, annotations: &BTreeMap<Label, Label>) -> (Policy, Vec<Label>) {
        let mut policy = self.policy.clone();
        let mut faults = Vec::new();
        for (name, value) in annotations {
            match self.with_annotation(&policy, name.as_str(), value.as_str().trim()) {
                Ok(changed) => policy = changed,
                Err(why) => faults.push(printable(&format!("the annotation `{name}` is ignored: {why}")).into()),
            }
        }
        (policy, faults)
    }

    fn with_annotation(&self, policy: &Policy, name: &str, text: &str) -> Result<Policy, String> {
        let setting = Setting::named(name.split_once('/').map_or(name, |(_, key)| key), "-")?;
        self.annotation_limits.check(setting, text)?;
        let changed = table_with(setting, text)?.over(policy.clone());
        self.contradiction(&changed).map_or(Ok(changed), |why| Err(why.into()))
    }
}

/// An annotation is always text, so TOML's quotes are optional.
fn table_with(Setting(key): Setting, text: &str) -> Result<BackendKeys, String> {
    if text.len() > LONGEST_VALUE {
        return Err(format!("the value is beyond the limit of {LONGEST_VALUE} characters; shorten it"));
    }
    let value = Value::from_str(text).unwrap_or_else(|_| text.into());
    let only = |key: &str, value: Value| Table::from_iter([(key.to_owned(), value)]);
    let table = match key.strip_prefix("rollout_") {
        Some(key) => only("rollout", only(key, value).into()),
        None => only(key, value),
    };
    BackendKeys::deserialize(table).map_err(|error| reword(error.message()))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::config::Config;
    use crate::config::annotation_limits::{OTHERS, TIMES};

    const TABLE: &str = "[backend.web]\nsource.kubernetes.annotations = true\n";

    fn table(keys: &str) -> Result<BackendConfig, String> {
        let config = Config::parse(format!("{TABLE}{keys}").as_bytes(), Path::new("/"));
        config.map(|config| (*config.tables[0]).clone()).map_err(|error| error.to_string())
    }

    fn annotated(keys: &str, annotations: &[(&str, &str)]) -> (Policy, Vec<Label>) {
        let named = annotations.iter().map(|(key, value)| (format!("drainward/{key}").into(), (*value).into()));
        table(keys).unwrap().annotated(&named.collect())
    }

    #[test]
    fn each_annotation_means_what_its_key_means() {
        let times = TIMES.map(|key| (key, "77s", "'77s'"));
        let others = [
            ("allow_empty", "true", "true"),
            ("drain_checks", "connect", "'connect'"),
            ("kill_at_timeout", " true ", "true"),
            ("min_capacity", "75%", "'75%'"),
            ("strategy", "\"canary\"", "'canary'"),
            ("rollout_keep_sessions", "true", "true"),
            ("rollout_max_error_rate", "1%", "'1%'"),
            ("rollout_max_latency_ratio", "1.5", "1.5"),
            ("rollout_min_requests", "7", "7"),
            ("rollout_require_requests", "true", "true"),
            ("rollout_steps", "[10, \"pause\"]", "[10, 'pause']"),
        ];
        assert_eq!(others.map(|(key, ..)| key), OTHERS);
        for (key, annotation, toml) in times.into_iter().chain(others) {
            let expected = table(&format!("{} = {toml}", key.replace("rollout_", "rollout."))).unwrap().policy;
            assert_ne!(expected, Policy::default());
            assert_eq!(annotated("", &[(&key.replace('_', "-"), annotation)]), (expected, Vec::new()), "{key}");
        }
    }

    #[test]
    fn a_bad_annotation_is_named_and_the_others_still_count() {
        let keys = "session_idle = '9s'\ncheck_means = 'role'\n\
            annotation_limits = { session_idle = { min = '1s', max = '1h' }, allow_empty = { locked = true } }";
        let (good, deep) = (("drain-timeout", "5m"), "[".repeat(100_000));
        for (name, value, complaint) in [
            ("session-idle", "2h", "at most 1h"),
            ("session-idle", "'0s'", "at least 1s"),
            ("session-idle", "\"\\u0032h\"", "not a length of time"),
            ("session-idle", "", "not a length of time"),
            ("join-timeout", "30", "with its unit"),
            ("allow-empty", "true", "lock this setting"),
            ("session_idle", "5s", "the nearest is `session-idle`"),
            ("source", "{ file.path = '/etc/passwd' }", "no annotation sets `source`"),
            ("server-options", "check", "no annotation sets"),
            ("strategy", "canery", "did you mean `canary`?"),
            ("strategy", "canary", "no check shows that a version works"),
            ("strategy", "rolling\nallow_empty = true", "unknown choice"),
            ("rollout-steps", "[50, 10]", "rising percentages"),
            ("rollout-steps", &deep, "beyond the limit"),
        ] {
            let (policy, faults) = annotated(keys, &[good, (name, value)]);
            assert_eq!(policy, annotated(keys, &[good]).0, "{name}");
            let start = format!("the annotation `drainward/{name}` is ignored: ");
            let is_told = |fault: &Label| fault.as_str().starts_with(&start) && fault.as_str().contains(complaint);
            assert!(matches!(&faults[..], [fault] if is_told(fault)), "{faults:?}");
        }
        for edge in ["1s", "1h"] {
            assert_eq!(annotated(keys, &[("session-idle", edge)]).1, []);
        }
    }

    #[test]
    fn a_limit_that_could_never_apply_is_refused() {
        for (limits, complaint) in [
            ("{ sesion_idle = { max = '1h' } }", "the nearest is `session_idle`"),
            ("{ strategy = { max = '1h' } }", "use `locked`"),
            ("{ session_idle = { min = '2h', max = '1h' } }", "above its `max`"),
        ] {
            let error = table(&format!("annotation_limits = {limits}")).unwrap_err();
            assert!(error.starts_with("line 3") && error.contains(complaint), "{error}");
        }
    }
}
