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
    /// Who may give orders on the listener, each under a name of your choice. With none, it only reads.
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
    /// The master socket. It shows reloads at once, and the requests that old workers still hold.
    pub master_socket: Option<Parsed<Socket>>,
    /// The file that haproxy.cfg names in `server-state-file`, which the agent then keeps current.
    /// With `{backend}` in its name, a file for each backend, for `load-server-state-from-file local`.
    pub server_state_file: Option<PathBuf>,
    /// HAProxy's config files and folders, which the agent only reads. Default: those on HAProxy's command line
    pub config: Vec<PathBuf>,
}

/// The agent itself.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AgentKeys {
    /// Holds the lock, the state and the control socket. Default: /var/lib/drainward, or a folder of the user's own.
    pub state_dir: Option<PathBuf>,
    /// Where HTTP is served, or "off". Default: 127.0.0.1:9180
    pub listen: Option<Parsed<Listen>>,
    /// The longest that /readyz waits for the first fill. Default: 30s
    pub startup_timeout: Option<Span>,
    /// The agents of the other replicas: HOST:PORT, or dns:NAME:PORT for every address of a name.
    /// `http://` or `https://` before the host overrules `tls.ca_file`.
    pub peers: Vec<Parsed<PeerAddress>>,
    /// Go on without a peer that has been silent for this long. Default: never
    pub peer_timeout: Option<Span>,
    /// A file with a token that all replicas share. Orders are then taken only from peers that prove to have it.
    pub peer_token_file: Option<PathBuf>,
    pub tls: AgentTls,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AccessKeys {
    /// A file with a token of at least 16 characters. It is read for each order.
    pub token_file: PathBuf,
    /// Names or globs of the backends that it is for. Only `"*"` allows `reload`, and `pause` with no backend.
    pub backends: Vec<String>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct BackendKeys {
    /// Where the endpoints come from. Without it, the servers in haproxy.cfg are the list.
    pub source: Option<SourceConfig>,
    /// How new endpoints get into HAProxy. Default: auto
    pub servers: Option<Mode>,
    /// The options of an added server, which inherits nothing from `default-server`.
    /// Default: check inter 2s fastinter 100ms downinter 250ms rise 2 fall 3
    pub server_options: Option<Parsed<ServerOptions>>,
    /// Keeps the backend with its added servers on disk, so that a reload does not empty it.
    pub backend_file: Option<BackendFile>,
    /// How much of the demand has to be proven before every leaving server drains. Default: 50%
    pub min_capacity: Option<Capacity>,
    /// Count `backup` servers that are UP toward the floor. Default: false
    pub count_backups: Option<bool>,
    /// How long servers that have left count as demand, since their replacements may not be listed yet. Default: 30s
    pub shrink_delay: Option<Span>,
    /// How long an old server's retirement waits for a new one that is not UP. Default: 2m
    pub join_timeout: Option<Span>,
    /// How long a draining server has to go without a request. Default: 30m if the backend may be sticky, else 1s
    pub session_idle: Option<Span>,
    /// The longest drain. "0s" retires a server as soon as the new ones are UP. Default: 8h
    pub drain_timeout: Option<Span>,
    /// Close the connections that are left at `drain_timeout`. Default: false
    pub kill_at_timeout: Option<bool>,
    /// Spread the closing at a deadline, or under `kill_at_timeout`, over this long, the longest idle first. Default: 0s
    pub close_over: Option<Span>,
    /// How long a leaving server has to be DOWN with no connection to be retired whatever the floor. Default: 10s
    pub dead_after: Option<Span>,
    /// How long a retired server that is no longer listed stays in HAProxy. Default: 1m
    pub remove_after: Option<Span>,
    /// Who decides whether a leaving server still works. Default: haproxy
    pub drain_checks: Option<DrainChecks>,
    /// What a server's check says of it. Default: health
    pub check_means: Option<CheckMeans>,
    /// Let the last server go, and believe an empty answer. Default: false
    pub allow_empty: Option<bool>,
    /// Names or globs of servers to leave alone.
    pub ignore: Option<Vec<String>>,
    /// How a new version takes over. Default: rolling
    pub strategy: Option<Strategy>,
    pub rollout: RolloutKeys,
    /// What the annotations of a Kubernetes Service may set, for each key: `min` and `max` for a length of time, or
    /// `locked = true`. Default: no limits
    pub annotation_limits: Option<Limits>,
}

/// The settings of `cutover` and `canary`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct RolloutKeys {
    /// A canary's share of new clients at each step, in percent; "pause" waits for `promote --step`.
    /// Default: [5, 25, 50]
    pub steps: Option<Steps>,
    /// How long each step lasts. Default: 1m
    pub step_time: Option<Span>,
    /// How long the old version is kept, and errors are watched, once the new one is live. Default: 2m
    pub verify_for: Option<Span>,
    /// By how much the new version's share of failed requests may exceed the old one's. Default: 5%
    pub max_error_rate: Option<Share>,
    /// How many requests the new version has to have had to be judged within a step, and to count as verified.
    /// Default: 100
    pub min_requests: Option<u64>,
    /// Wait for `min_requests` at the last step, and before the old version is let go. Default: false
    pub require_requests: Option<bool>,
    /// Roll back a version whose mean response time is over this many times the old one's. Default: off
    pub max_latency_ratio: Option<Ratio>,
    /// After an automatic rollback, let sticky clients stay on the version until their sessions end. Default: false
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
