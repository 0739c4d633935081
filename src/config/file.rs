//! The keys of the config file. Their comments become the JSON Schema's descriptions.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::annotation_limits::Limits;
use super::tls::AgentTls;
use super::values::{Capacity, Listen, Parsed, PeerAddress, Ratio, Share, Steps};
use crate::haproxy::{ServerOptions, Socket};
use crate::model::{CheckMeans, DrainChecks, Mode, Strategy};
use crate::source::SourceConfig;
use crate::syntax::Span;

/// drainward's config. Relative paths are relative to the file.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ConfigFile {
    pub(super) haproxy: HaproxyKeys,
    pub(super) agent: AgentKeys,
    /// Who may give orders on the listener. Each table has a name of your choice. With no table, the listener takes no
    /// orders.
    #[schemars(with = "BTreeMap<String, AccessKeys>")]
    pub(super) access: BTreeMap<Spanned<String>, AccessKeys>,
    /// Keys for every backend that does not set them itself.
    pub(super) defaults: BackendKeys,
    /// The backends to manage, by their name in haproxy.cfg or by a glob. All others are left alone.
    #[schemars(with = "BTreeMap<String, BackendKeys>")]
    pub(super) backend: BTreeMap<Spanned<String>, BackendKeys>,
}

/// How to reach HAProxy.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct HaproxyKeys {
    /// The stats socket, with `level admin`: a path, or tcp://HOST:PORT. Default: /run/haproxy/admin.sock
    pub socket: Option<Parsed<Socket>>,
    /// HAProxy's master socket. With it, the agent sees a reload at once, and sees the requests that old workers still
    /// have.
    pub master_socket: Option<Parsed<Socket>>,
    /// The file that haproxy.cfg names in `server-state-file`. The agent keeps it up to date. With `{backend}` in the
    /// name, each backend has its own file, for `load-server-state-from-file local`.
    pub server_state_file: Option<PathBuf>,
    /// HAProxy's config files and folders, which the agent only reads. Default: those on HAProxy's command line
    pub config: Vec<PathBuf>,
}

/// The agent itself.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AgentKeys {
    /// The folder for the lock, the saved state and the control socket. Default: /var/lib/drainward; for a user who
    /// cannot enter that, `drainward` in $XDG_STATE_HOME or ~/.local/state
    pub state_dir: Option<PathBuf>,
    /// The address of the listener, which serves HTTP, or "off". Default: 127.0.0.1:9180
    pub listen: Option<Parsed<Listen>>,
    /// The longest time that /readyz waits for the agent to fill the backends after it starts. Default: 30s
    pub startup_timeout: Option<Span>,
    /// The agents of the other replicas: HOST:PORT, or dns:NAME:PORT for every address of a name. Write `http://` or
    /// `https://` before the host to choose the protocol; otherwise `tls.ca_file` decides.
    pub peers: Vec<Parsed<PeerAddress>>,
    /// Go on without a peer that has been silent for this long. Default: never
    pub peer_timeout: Option<Span>,
    /// A file with a token that all replicas share. The agent then takes orders only from peers that prove that they
    /// have it.
    pub peer_token_file: Option<PathBuf>,
    pub tls: AgentTls,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AccessKeys {
    /// A file with a token of at least 16 characters. It is read for each order.
    pub token_file: PathBuf,
    /// Names or globs of the backends in which the token may give orders. `reload`, and `pause` with no backend, need
    /// `"*"`.
    pub backends: Vec<String>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct BackendKeys {
    /// Where the endpoints come from. Without it, the servers in haproxy.cfg are the list.
    pub source: Option<SourceConfig>,
    /// How new endpoints get into HAProxy. Default: auto
    pub servers: Option<Mode>,
    /// The options of an added server. It inherits nothing from `default-server`.
    /// Default: check inter 2s fastinter 100ms downinter 250ms rise 2 fall 3
    pub server_options: Option<Parsed<ServerOptions>>,
    /// A file in which the agent keeps the backend with its added servers, so that a reload does not empty it.
    pub backend_file: Option<BackendFile>,
    /// The floor: how many servers have to be proven before all leaving servers drain, as a share of the demand or as a
    /// number. Default: 50%
    pub min_capacity: Option<Capacity>,
    /// Count `backup` servers that are UP toward the floor. Default: false
    pub count_backups: Option<bool>,
    /// How long a server that has left still counts as demand, because its replacement may not be listed yet.
    /// Default: 30s
    pub shrink_delay: Option<Span>,
    /// The longest time that a new server which is not UP yet delays the retirement of old servers. Default: 2m
    pub join_timeout: Option<Span>,
    /// How long a draining server has to be without a request before its drain is over.
    /// Default: 30m if the backend may be sticky, otherwise 1s
    pub session_idle: Option<Span>,
    /// The longest time that a drain lasts. With "0s", a server is retired as soon as the new ones are UP. Default: 8h
    pub drain_timeout: Option<Span>,
    /// Close the connections that are left at `drain_timeout`. Default: false
    pub kill_at_timeout: Option<bool>,
    /// At a deadline, or with `kill_at_timeout`, close the connections one by one over this time. Those that have been
    /// idle longest go first. Default: 0s
    pub close_over: Option<Span>,
    /// A leaving server that has been DOWN with no connection for this long is retired, even if the floor is not met.
    /// Default: 10s
    pub dead_after: Option<Span>,
    /// How long a retired server that is no longer listed stays in HAProxy. Default: 1m
    pub remove_after: Option<Span>,
    /// Who decides whether a leaving server still works. Default: haproxy
    pub drain_checks: Option<DrainChecks>,
    /// What it means when a server fails its check. Default: health
    pub check_means: Option<CheckMeans>,
    /// Let the last server drain, and believe a source whose answer is empty. Default: false
    pub allow_empty: Option<bool>,
    /// Names or globs of servers to leave alone.
    pub ignore: Option<Vec<String>>,
    /// How a new version replaces the old one. Default: rolling
    pub strategy: Option<Strategy>,
    pub rollout: RolloutKeys,
    /// Limits on what the annotations of a Kubernetes Service may set. For each key, give `min` and `max` if it is a
    /// length of time, or `locked = true`. Default: no limits
    pub annotation_limits: Option<Limits>,
}

/// The settings of `cutover` and `canary`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct RolloutKeys {
    /// A canary's share of new clients at each step, in percent. A "pause" step waits for `promote --step`.
    /// Default: [5, 25, 50]
    pub steps: Option<Steps>,
    /// How long each step lasts. Default: 1m
    pub step_time: Option<Span>,
    /// How long the agent keeps the old version and watches for errors after the new version has gone live. Default: 2m
    pub verify_for: Option<Span>,
    /// By how much the new version's share of failed requests may exceed the old version's before the agent rolls it
    /// back. Default: 5%
    pub max_error_rate: Option<Share>,
    /// How many requests the new version needs before it is judged in the middle of a step, and before it counts as
    /// verified. Default: 100
    pub min_requests: Option<u64>,
    /// Wait until the new version has had `min_requests`: at a canary's last step, and before the old version is
    /// retired. Default: false
    pub require_requests: Option<bool>,
    /// Roll back a version whose mean response time is more than this many times the old version's. Default: off
    pub max_latency_ratio: Option<Ratio>,
    /// After an automatic rollback, let sticky clients stay on the failed version until their sessions end.
    /// Default: false
    pub keep_sessions: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BackendFile {
    /// Your `backend` section, without the added servers.
    pub template: PathBuf,
    /// Where the agent writes the whole section. Give it to HAProxy with `-f`.
    pub path: PathBuf,
}
