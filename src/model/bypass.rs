//! Settings with which a request can reach a machine whose server is in `maint`.

use std::fmt;

use super::Address;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bypass {
    /// `option persist` or `force-persist`
    Persist,
    Redir,
    Grace,
    Transparent,
    Dispatch(Address),
    /// A `server-template` that DNS fills has no `init-addr last`.
    DnsOrder,
}

impl fmt::Display for Bypass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Persist => {
                f.write_str("`option persist` or `force-persist` sends sticky clients to a retired server")
            }
            Self::Redir => f.write_str("`redir` sends clients past HAProxy, which cannot count them"),
            Self::Grace => f.write_str("`grace` lets an old worker send new clients to a retired server"),
            Self::Transparent => f.write_str("`option transparent` sends clients to any address that they ask for"),
            Self::DnsOrder => f.write_str(
                "without `init-addr last` a reload can give a drained address to another server for a moment",
            ),
            Self::Dispatch(address) => write!(f, "`dispatch` sends new clients to {address}, which nothing drains"),
        }
    }
}
