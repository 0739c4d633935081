//! What the agent serves, over HTTP and over its control socket, and what it asks of its peers.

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
pub mod status;
mod thread;
mod verdict;
mod wait;
pub mod why;

pub use control::{OrderBody, OrderRequest};
pub use deployed::Deployment;
pub use handle::{Handle, Request, Reread, Scope};
pub use judge::{Goal, Question, WaitAnswer, comma_separated, judge};
pub use listen::{CONTROL_SOCKET, Listeners};
pub use metrics::Metrics;
#[cfg(feature = "internals")]
pub use peers::peer_backends;
pub use peers::{ask_peers_once, follow_peers};
pub use records::{MOST_RECEIPTS, Since};
pub use reply::{Reply, ReplyError};
pub use thread::spawn as spawn_thread;

/// A client that goes only where it is told, and needs no CA certificates on the machine.
pub fn plain_client() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).tls_certs_only([])
}
