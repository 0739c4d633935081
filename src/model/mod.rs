//! Plain types that the rest of the crate shares. Nothing here does I/O or imports another module of the crate.

mod address;
mod bypass;
mod capacity;
mod declarations;
mod endpoint;
mod finder;
mod fleet;
mod order;
mod order_book;
mod phase;
mod policy;
mod server;
mod step;
mod text;
mod time;

pub use address::{Address, AddressError, Destination};
pub use bypass::Bypass;
pub use capacity::{Capacity, Shortfall};
pub use declarations::{
    Declarations, DeclaredBackend, DeclaredPort, DeclaredServer, ServerTimeouts, StartWarnings, Template,
};
pub use endpoint::{Endpoint, EndpointState, Hints, Listing, Probe, Weight};
pub use finder::Finder;
pub use fleet::{Peer, PeerBackend, PeerServer, PeerServerByName, Peers, RolloutState, Stage, Trial, Verdict};
pub use order::{Attribution, DrainTerms, LastOrder, Remark, ServerKey, Stamp, Turn};
pub use order_book::{FleetDrain, FleetOrder, Matter, OrderBook, Word};
pub use phase::{Cause, Ending, Phase};
pub use policy::{CanaryStep, CheckMeans, DrainChecks, MinCapacity, Mode, Percent, Policy, RolloutPolicy, Strategy};
pub use server::{
    Admin, AdminSetting, Backend, Check, Counters, Health, Load, OldWorkersCount, Origin, Server, SlotLoss, SpotCheck,
};
pub use step::{Action, Change, Keep};
pub use text::{BackendName, Label, ServerName, counted, find_cause, printable, root_cause};
pub use time::{Boot, SystemClock, Time, format_duration};
