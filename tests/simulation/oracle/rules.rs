//! Every way in which the oracle can find a guarantee broken.

use std::fmt;

macro_rules! rules {
    ($($name:ident: $breach:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Rule { $($name,)* }

        impl Rule {
            pub const ALL: &[Self] = &[$(Self::$name,)*];
        }

        impl fmt::Display for Rule {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$name => $breach,)* })
            }
        }
    };
}

rules! {
    ProofBeforeTraffic: "G1: a server takes traffic before a check has passed",
    ProofAcrossReload: "G1: a reload gives traffic to a server that is not proven",
    ProofAfterRelisting: "G1: a draining server that is listed again returns on its old proof",

    LeaverDrains: "G2: a leaving server is not drained",
    DrainBeforeMaint: "G2: a server goes to maint without a drain",
    IdleBeforeMaint: "G2: a server goes to maint while it has sessions",
    EmptyBeforeRemoval: "G2: a server is removed before it is retired and empty",
    ConnectionsStay: "G2: connections are cut",
    SessionsStayUp: "G2: a working server with sessions is marked DOWN",
    QueuedSessionsStay: "G2: sticky requests in a queue are sent to another server",
    TableIsCleared: "G2: a stick table leads to a later occupant",

    FloorBeforeMaint: "G3: a server goes to maint below the floor",
    UpBeforeMaint: "G3: a server goes to maint while a new one is not UP",

    FloorHolds: "G4: a step takes the backend below its floor",
    SwitchMeetsFloor: "G4: a version goes live below its floor",
    FloorIsRefilled: "G4: a working server is left out below the floor",
    RampHolds: "G4: a step leaves the load to servers that are still in slowstart",
    StandbyTakesOver: "G4: a backend is empty beside a working server on standby",
    QueueMoves: "G4: a queue stands still beside an idle server",
    ReadyStays: "G4: a working server that is listed as ready is taken out",

    AnswerBeforeChange: "G5: a change before the source has answered",
    AnswerIsKept: "G5: the last good answer is not kept",
    EmptyAnswerIsDoubted: "G5: an empty answer removes a working server",

    ReloadKeepsSessions: "G6: a reload loses a server with sessions",
    ReloadKeepsAServer: "G6: a reload leaves no server for newcomers",
    ReadyComesIn: "G6: a working server that is listed as ready is left out",

    PauseHolds: "G7: a change while paused",
    BystandersAreLeftAlone: "G7: a command to a server that is not the agent's",
    MaxconnStays: "G7: a server's maxconn is changed",
    DeclaredStays: "G7: a declared server is removed",
    MaintByHandHolds: "G7: a person's maint is lifted",
    OutByHandHolds: "G7: a server that a person took out is put back",
    ForceHolds: "G7: a server drained with --force is put back",
    OrdersBeforeChange: "G7: a replica with no state acts before it has asked for the fleet's orders",

    YesIsIdle: "G8: a yes while a request is running",
    YesIsInMaint: "G8: a yes for a server that is not in maint",
    YesOutlastsOldWorkers: "G8: a yes while an old worker can still send a request",
    YesOutlastsReload: "G8: a yes while a new process is starting",
    YesStands: "G8: a server can be reached after a yes",

    CommandsStop: "at rest: the plan never becomes empty",
    DrainsTakeTurns: "at rest: drains that cannot all fit wait for each other",
    OneServerEach: "at rest: an endpoint has two servers",
    NoneIsStranded: "at rest: a ready endpoint is stranded",
    WeightIsRight: "at rest: a server has the wrong weight",
    LeaverRetires: "at rest: a leaving server is not retired",
    SlotIsFreed: "at rest: a slot has leaked",
    CookieIsSet: "at rest: a server has no cookie",
    OnlyVersionIsLive: "at rest: the only version that is listed is not live",
    SomeVersionServes: "at rest: a backend is empty beside a listed version that works",
    RoleNeedsNoAgent: "at rest: a server that lacks its role could not take it without the agent",
    WithdrawnRetires: "at rest: a server that its agent check took out is kept after it has left",
    NextVersionStandsBy: "at rest: a server of the next version is not on standby",
}
