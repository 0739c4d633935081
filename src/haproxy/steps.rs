//! The commands for each action. A batch is not atomic, so every prefix of these has to be a safe state.

use super::{Command, ServerOptions, ServerPath};
use crate::model::{Action, Admin, Change, Server};

pub fn commands_for(action: &Action, target: &ServerPath, options: &ServerOptions) -> Vec<Command> {
    let it = || target.clone();
    match *action {
        // The address comes last: it is what makes the slot count as filled.
        Action::Fill { address, .. } => vec![Command::SetWeight(it(), 0), Command::SetAddress(it(), address.socket())],
        Action::Add { address, id, weight } => {
            vec![Command::Add { target: it(), address, id, weight, options: options.clone() }]
        }
        Action::Change(change) => change_commands(change, target),
        Action::CloseSessions { .. } => vec![Command::CloseSessions(it())],
        Action::Free => vec![Command::SetAddress(it(), Server::PARKED)],
        Action::Delete => vec![Command::Delete(it())],
    }
}

/// Weight and state come after the switches, so a server that shows the right ones needs nothing more. The exception
/// is its health, which HAProxy forgets in `maint`, and which the planner therefore confirms apart.
fn change_commands(change: Change, target: &ServerPath) -> Vec<Command> {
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
        change.restated_health.map(|health| Command::SetHealth(it(), health)),
        change.agent_check.map(|on| Command::SwitchAgentCheck(it(), on)),
        first,
        second,
        change.health.map(|health| Command::SetHealth(it(), health)),
    ]
    .into_iter()
    .flatten()
    .collect()
}
