//! The most that any source may hand over.

use crate::source::SourceError;

pub const MOST_ENDPOINTS: usize = 100_000;
pub const MOST_BYTES: usize = 64 << 20;

pub fn too_many_endpoints() -> String {
    format!("more than {MOST_ENDPOINTS} endpoints are listed, which is the limit; split them among several backends")
}

pub fn too_large(what: impl std::fmt::Display) -> SourceError {
    let mebibytes = MOST_BYTES >> 20;
    SourceError::new(format!("{what} is larger than the limit of {mebibytes} MiB; list only this backend's endpoints"))
}
