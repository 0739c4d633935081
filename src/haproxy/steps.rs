//! The commands for each action. A batch is not atomic, so every prefix of these has to be a safe state.

use super::{Catalog, Command, ServerOptions, Target};
use crate::model::{Action, Admin, Change, Server};

/// What an action needs to know of its backend.
#[derive(Clone, Copy)]
pub struct Reach<'a> {
    pub options: &'a ServerOptions,
    pub catalog: &'a Catalog,
}

pub fn commands_for(action: &Action, target: &Target, reach: Reach<'_>) -> Vec<Command> {
    let it = || target.clone();
    match *action {
        Action::Fill { address, id, forget_clients } => {
            let tables = if forget_clients { reach.catalog.tables_of(&target.backend) } else { Vec::new() };
            let forget = tables.into_iter().map(|table| Command::ForgetClients(table, id));
            // The address comes last: it is what makes the slot count as filled.
            forget.chain([Command::SetWeight(it(), 0), Command::SetAddress(it(), address.socket())]).collect()
        }
        Action::Add { address, id, weight } => {
            vec![Command::Add { target: it(), address, id, weight, options: reach.options.clone() }]
        }
        Action::Change(change) => change_commands(change, target),
        Action::CloseSessions => vec![Command::CloseSessions(it())],
        Action::Free => vec![Command::SetAddress(it(), Server::PARKED)],
        Action::Delete => vec![Command::Delete(it())],
    }
}

/// Weight and state come after the switches, so a server that shows the right ones needs nothing more. The exception
/// is its health, which HAProxy forgets in `maint`, and which the planner therefore confirms apart.
fn change_commands(change: Change, target: &Target) -> Vec<Command> {
    let it = || target.clone();
    let weight = change.weight.map(|weight| Command::SetWeight(it(), weight));
    let state = change.admin.map(|admin| Command::SetState(it(), admin));
    // A person's `drain` or `maint` at a weight above 0 must not be in service on the way there.
    let state_first =
        change.weight.is_some_and(|weight| weight > 0) && change.admin.is_some_and(|to| to != Admin::Ready);
    let (first, second) = if state_first { (state, weight) } else { (weight, state) };
    [
        change.compute_cookie.then(|| Command::ComputeCookies(target.backend.clone())),
        change.check.map(|on| Command::SwitchCheck(it(), on)),
        change.agent_check.map(|on| Command::SwitchAgentCheck(it(), on)),
        first,
        second,
        change.health.map(|up| Command::SetHealth(it(), up)),
    ]
    .into_iter()
    .flatten()
    .collect()
}
