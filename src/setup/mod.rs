//! What helps a person to set the agent up: the findings of `check`, and the drafts of `init`.

pub mod check;
pub mod init;
mod parked;
mod place;
mod processes;
mod roles;
mod sessions;
mod site;
mod slot_line;
mod state_file;
