//! What helps a person to set the agent up: the findings of `check`, and the drafts of `init`.

pub mod check;
pub mod init;
