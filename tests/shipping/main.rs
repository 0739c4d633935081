//! What comes with the agent: `check`, `init`, the reference, the unit file, alert rules and the dashboard.

mod check;
mod docs;
mod findings;
mod init;
mod monitoring;
mod reference;
mod support;
mod systemd;
