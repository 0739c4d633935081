//! What comes with the agent: `check`, `init`, the reference, the unit file, alert rules and the dashboard.

mod adoption;
mod advice;
mod check;
mod cures;
mod docs;
mod findings;
mod init;
mod keywords;
mod monitoring;
mod moving;
mod patch;
mod reference;
mod support;
mod systemd;
