//! What the agent serves, over HTTP and over its control socket, and what it asks of its peers.

mod access;
mod caller;
mod clients;
mod connection;
mod control;
mod deployed;
mod error;
mod handle;
mod holders;
mod http;
mod judge;
mod limits;
mod listen;
mod metrics;
mod page;
mod parking;
mod peers;
mod records;
mod reply;
mod sharing;
mod spread;
pub mod status;
mod thread;
mod verdict;
mod wait;
pub mod why;

pub use access::tls::{handshake_cure, plain_client, probe_client, read_authorities, tls_client};
pub use access::token::{LONGEST as LONGEST_TOKEN, Token};
pub use access::try_files as try_access_files;
pub use control::{OrderBody, OrderRequest};
pub use deployed::Deployment;
pub use handle::{Handle, Request, Reread, Scope};
pub use judge::{Goal, Question, WaitAnswer, comma_separated, judge};
pub use listen::{CONTROL_SOCKET, Listeners};
pub use metrics::Metrics;
#[cfg(feature = "internals")]
pub use peers::answer::peer_backends;
pub use peers::link::Link as PeerLink;
pub use peers::poller::{PeerSettings, ask_peers_once, follow_peers};
pub use records::{MOST_RECEIPTS, Since};
pub use reply::{Reply, ReplyError};
pub use thread::spawn as spawn_thread;
