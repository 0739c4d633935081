use std::fmt;

use super::text::counted;

/// How many servers a backend should have, and how many it has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capacity {
    pub demand: usize,
    pub floor: usize,
    /// In service, and passing their checks. One in `slowstart` counts by the share of its ramp.
    pub proven: usize,
    /// How many are in `slowstart`.
    pub ramping: usize,
    /// Wanted but unready. If they crash-loop, they keep the floor out of reach.
    pub unready: usize,
}

/// Why the floor is not met, for a person. Each server's reason has room for one, so it is small.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shortfall {
    floor: u32,
    proven: u32,
    ramping: u32,
    unready: u32,
}

impl Capacity {
    pub fn shortfall(&self) -> Shortfall {
        let [floor, proven, ramping, unready] =
            [self.floor, self.proven, self.ramping, self.unready].map(|count| count.try_into().unwrap_or(u32::MAX));
        Shortfall { floor, proven, ramping, unready }
    }

    pub fn is_met(&self) -> bool {
        self.proven >= self.floor
    }

    pub fn has_working_server(&self) -> bool {
        self.proven + self.ramping > 0
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.proven, self.floor) {
            (proven, floor) if self.ramping > 0 => {
                write!(f, "`slowstart` lets the others carry the load of only {proven} of the {floor} servers needed")?;
            }
            (0, 0 | 1) => f.write_str("no other server is UP (without `allow_empty`, the last one stays)")?,
            (0, floor) => write!(f, "none of the {floor} servers needed is UP")?,
            (1, floor) => write!(f, "only 1 of the {floor} servers needed is UP")?,
            (proven, floor) => write!(f, "only {proven} of the {floor} servers needed are UP")?,
        }
        match self.unready {
            0 => Ok(()),
            unready => write!(f, " (the floor counts {})", counted(unready, "unready endpoint")),
        }
    }
}
