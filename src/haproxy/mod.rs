//! HAProxy's stats socket and master socket: what to send, and how to read what comes back.

mod catalog;
pub mod cfg;
mod codec;
mod command;
mod connection;
mod dns_templates;
mod entries;
mod error;
mod files;
mod identity;
mod info;
mod lookup;
mod master;
mod sessions;
mod socket;
mod stat;
mod state;
mod steps;
mod streams;
mod table;
mod traits;
mod workers;

pub use catalog::{Catalog, Loads};
pub use codec::ReplyCodec;
pub use command::{Command, Refusal, ServerOptions, ServerPath, TableName};
pub use connection::{Connection, Progress};
pub use dns_templates::mark_dns_templates;
pub use entries::{TableEntry, parse_table_entries};
pub use error::SocketError;
pub use files::{Loader, STATE_FILE_HEADER, StateLine, backend_file, backend_file_line, foreign_lines};
pub use identity::{ServersDigest, parse_once_up, parse_servers_digest};
pub use info::{Info, Level, Version, parse_info, parse_level, parse_tables, stores_server_ids};
#[cfg(feature = "internals")]
pub use master::parse_workers;
pub use master::{Master, OldWorker};
pub use sessions::{Clients, OldLoad};
#[cfg(feature = "internals")]
pub use sessions::{parse_clients, parse_sessions};
pub use socket::Socket;
pub use stat::{StatRow, for_each_stat_row, parse_frontends, parse_spot_check, parse_stat};
pub use state::{StateParser, parse_servers};
pub use steps::commands_for;
pub use streams::{Details, Identity, Row, Stream, Worker};
pub use table::ParseError;
pub use workers::{Routes, Workers};
