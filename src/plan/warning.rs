//! What is wrong with a whole backend, each with its cure.

use std::fmt;

use crate::model::{Address, Label, ServerName, SlotLoss, counted};

/// Something about a whole backend that needs a person.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Warning {
    OutOfSlots(usize),
    NoSlots,
    SlotsWithoutAddress,
    SlotLoss(SlotLoss),
    CannotAdd,
    AddingCrashesHaproxy,
    SharedName(ServerName),
    PlainBesideTls,
    NoCookie(Label),
    StaticSlotCookie(Label),
    FixedWeights,
    EmptyAnswer,
    /// How many, and the first of them.
    Overdue(usize, Option<Address>),
    /// It has had a server in service, and none takes new clients now.
    Empty,
    Takeover {
        by: Label,
        live: Label,
    },
    Blocked(Blocker),
}

/// A wait that time alone does not end. A server is given as a person would name it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Blocker {
    Paused,
    Floor(Label),
    NextVersion(Label),
    Manual(Label),
    Promised(Label),
    Lingering(Label),
    SilentPeer(Label),
    PeerKeeps(Label),
}

impl Warning {
    /// A deploy cannot go on until a person acts.
    pub fn blocks(&self) -> bool {
        use Warning::{AddingCrashesHaproxy, Blocked, CannotAdd, EmptyAnswer, NoSlots, OutOfSlots, PlainBesideTls};
        matches!(
            self,
            Blocked(_) | OutOfSlots(_) | NoSlots | CannotAdd | AddingCrashesHaproxy | PlainBesideTls | EmptyAnswer
        )
    }

    /// It is the same warning as `earlier`, though its counts may differ.
    pub fn repeats(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::OutOfSlots(_), Self::OutOfSlots(_)) => true,
            (Self::Overdue(_, first), Self::Overdue(_, before)) => first == before,
            _ => self == earlier,
        }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfSlots(count) => write!(
                f,
                "out of slots: no slot for {}; raise the number on the `server-template` line",
                counted(*count, "ready endpoint")
            ),
            Self::NoSlots => f.write_str(
                "has no slots, so no endpoint can be put in; add `server-template s 64 slot.invalid:80 check inter 1s \
                 fastinter 100ms downinter 250ms disabled init-addr last,127.0.0.1` to it",
            ),
            Self::SlotsWithoutAddress => {
                f.write_str("has slots that can never take an address; write `init-addr last,127.0.0.1` on their line")
            }
            Self::SlotLoss(SlotLoss::ZeroWarning) => f.write_str(
                "with `zero-warning` HAProxy cannot start with a slot in service, so requests fail for a moment at each \
                 reload; remove `zero-warning`, or use added servers with `backend_file`",
            ),
            Self::SlotLoss(SlotLoss::NoPort) => f.write_str(
                "its slots have no port of their own, so requests fail for a moment at each reload; write \
                 `slot.invalid:80` on their line",
            ),
            Self::AddingCrashesHaproxy => f.write_str(
                "with `option external-check` an added server crashes HAProxy, so none is added; use slots",
            ),
            Self::SharedName(name) => write!(
                f,
                "several servers are called {name}, and a command may reach any of them, so they are left alone; give \
                 each its own name"
            ),
            Self::CannotAdd => f.write_str("HAProxy before 2.6 cannot add servers; use `servers = \"slots\"`"),
            Self::PlainBesideTls => {
                f.write_str("its servers use TLS, so none without TLS is added; put their `ssl` options in `server_options`")
            }
            Self::NoCookie(name) => write!(
                f,
                "cannot be sticky: its new servers get no cookie; add `dynamic` to its `cookie {name}` line, and a \
                 `dynamic-cookie-key` that is the same on every replica"
            ),
            Self::StaticSlotCookie(name) => write!(
                f,
                "its slots have fixed cookies, which send a client to the next server that uses the slot; remove \
                 `cookie` from their line, add `dynamic` to the `cookie {name}` line, and add a `dynamic-cookie-key`"
            ),
            Self::FixedWeights => f.write_str(
                "its balance algorithm refuses weights, so those in haproxy.cfg are used; choose `roundrobin`, \
                 `leastconn` or `random`, or add `hash-type consistent`",
            ),
            Self::EmptyAnswer => f.write_str(
                "the source's answer is empty, so its working servers are held; if it should be empty, set \
                 `allow_empty = true`",
            ),
            Self::Overdue(count, first) => {
                write!(f, "{} not proven within join_timeout, and no longer waited for", counted(*count, "endpoint"))?;
                first.map_or(Ok(()), |first| write!(f, "; the status says what {first} is waiting for"))
            }
            Self::Empty => {
                f.write_str("no server takes new clients, so their requests fail; the status gives each server's reason")
            }
            Self::Takeover { by, live } => write!(
                f,
                "{by} has taken over, since no server of {live} works; repair {live}, or make {by} live with \
                 `drainward promote` or `drainward rollback`"
            ),
            Self::Blocked(blocker) => blocker.fmt(f),
        }
    }
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Paused => f.write_str("servers cannot join or leave while it is paused; run `drainward resume`"),
            Self::Floor(server) => write!(
                f,
                "{server} cannot leave, since the floor is not met and no server is on its way; bring one up, or run \
                 `drainward drain --force {server}`"
            ),
            Self::NextVersion(version) => write!(
                f,
                "{version} has been below its floor for join_timeout; bring its servers up, or run `drainward rollback`"
            ),
            Self::Manual(server) => {
                write!(f, "{server} should leave, but a person has set it by hand; run `drainward drain {server}`")
            }
            Self::Promised(server) => write!(
                f,
                "{server} is wanted, but stays out since `wait --drained` has said yes; if it still runs, run \
                 `drainward undrain {server}`"
            ),
            Self::Lingering(server) => write!(
                f,
                "{server} still has connections after the end of its drain; `drainward why {server}` shows them, and how \
                 to close them"
            ),
            Self::PeerKeeps(peer) => write!(
                f,
                "a drain waits for peer {peer}, which has not taken the server out; see its status, and give it the order too"
            ),
            Self::SilentPeer(peer) => {
                write!(f, "a drain waits for peer {peer}, which cannot be asked; start it, or set `peer_timeout`")
            }
        }
    }
}
