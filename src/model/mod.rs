//! Plain types that the rest of the crate shares. Nothing here does I/O or imports another module of the crate.

mod address;
mod endpoint;
mod text;

pub use address::{Address, AddressError};
pub use endpoint::{Endpoint, EndpointState, Listing, Probe, Weight};
pub use text::{BackendName, Label, NameError, ServerName, printable};
