//! Whether a backend with no source can spare a server.

use super::subject::{Rule, Subject};
use crate::model::{Server, counted};
use crate::setup::check::Finding;
use crate::setup::check::finding::some_of;
use crate::setup::parked::is_parked;

pub(super) const RULES: &[Rule] = &[no_spare];

fn no_spare(it: &Subject<'_>) -> Option<Finding> {
    let count = it.servers().filter(|server| !is_parked(server) && !server.is_empty_slot()).count();
    let backups = it.backend.servers.iter().filter(|server| server.backup && !is_parked(server)).count();
    let counting = if it.policy.count_backups { count + backups } else { count };
    let floor = it.report.capacity.floor;
    if it.has_source() || count == 0 || floor < counting {
        return None;
    }
    if count + backups == 1 {
        let why = "a lone server has no other to take its clients, so its `drain` is refused";
        let fix = "add a second server. Until then, `drain --force` takes it out, and its new clients get errors";
        return Some(Finding::warning("floor", why).fix(fix));
    }
    let why = format!("it has {} and a floor of {floor}, so every `drain` is refused", counted(count, "server"));
    let finding = Finding::warning("floor", why);
    let parked: Vec<&Server> = it.servers().filter(|server| is_parked(server)).collect();
    if let Some(first) = parked.first().filter(|_| it.policy.floor(count) < counting) {
        let names = some_of(parked.iter().map(|server| &server.name))?;
        let fix = format!("name {names} in `ignore`, since a server that is out still raises the floor");
        return Some(finding.fix(fix).at(it.line_of(first).map(|line| line.line)));
    }
    let fix = if floor < count + backups {
        "set `count_backups = true`, so that a backup may take the clients".to_owned()
    } else if counting > 1 {
        format!("set `min_capacity = {}`", counting - 1)
    } else {
        "set `count_backups = true` and `min_capacity = 1`".to_owned()
    };
    Some(finding.fix(fix))
}
