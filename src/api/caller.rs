//! Who is at the other end of a connection.

use std::net::IpAddr;

#[derive(Clone, Copy, Debug)]
pub(super) enum Caller {
    /// The user of the control socket, as the kernel has it.
    Local {
        uid: Option<u32>,
    },
    Remote {
        from: IpAddr,
        is_encrypted: bool,
    },
}
