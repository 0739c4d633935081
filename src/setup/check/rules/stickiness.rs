//! Whether cookies and stick tables stay right while servers come and go.

use super::subject::{Rule, Subject};
use crate::model::{Label, Mode, format_duration};
use crate::plan::Warning;
use crate::setup::check::Finding;
use crate::setup::sessions::{self, Table};

pub(super) const RULES: &[Rule] = &[cookies, table_at_reload, table_key, shared_table, short_idle, rdp_idle];

impl<'a> Subject<'a> {
    fn tables(&self) -> impl Iterator<Item = Table<'a>> {
        self.cfg.zip(self.section).into_iter().flat_map(|(cfg, section)| sessions::tables(cfg, section))
    }

    pub(super) fn has_persistence(&self) -> bool {
        let by_table = if self.section.is_some() { self.setting("stick").is_some() } else { self.backend.sticky };
        self.backend.cookie.is_some() || by_table || self.setting("persist").is_some()
    }
}

fn cookies(it: &Subject<'_>) -> Option<Finding> {
    let name = it.backend.cookie.as_ref().filter(|_| it.mode != Mode::Declared)?;
    let cure =
        format!("add `dynamic` to the `cookie {name}` line, and a `dynamic-cookie-key` that every replica shares");
    let is_computed =
        |cookie: &Label| cookie.as_str().len() == 16 && cookie.as_str().bytes().all(|b| b.is_ascii_hexdigit());
    let fixed = it.slot_lines().find_map(|slot| slot.options.get("cookie"));
    if fixed.is_some() || it.slots().filter_map(|slot| slot.cookie.as_ref()).any(|cookie| !is_computed(cookie)) {
        let finding = Finding::error(
            "slot-cookie",
            "its slots have fixed cookies, which send a client to a slot's next occupant",
        );
        return Some(
            finding.fix(format!("remove `cookie` from the slots' line; {cure}")).at(fixed.and_then(|it| it.line)),
        );
    }
    let line = it.setting("cookie");
    let lacking = match line {
        Some(line) => !line.words_from(2).any(|word| word == "dynamic") || it.setting("dynamic-cookie-key").is_none(),
        None => it.report.warnings.iter().any(|warning| matches!(warning, Warning::NoCookie(_))),
    };
    lacking.then(|| {
        Finding::error("no-cookie", "new servers get no cookie, so their clients are not sticky").fix(cure).at(line)
    })
}

fn table_at_reload(it: &Subject<'_>) -> Option<Finding> {
    let table = it.tables().find(|table| table.peers.is_none() && !it.is_lone())?;
    let fix = "add `peers local` here, and a section `peers local` with the line `peer NAME 127.0.0.1:PORT`. NAME is \
        this HAProxy's `localpeer`, or else its host name, and PORT is a free port";
    let why = "a reload empties the stick table, which loses every session";
    Some(Finding::warning("table-peers", why).fix(fix).at(table.declaration))
}

fn table_key(it: &Subject<'_>) -> Option<Finding> {
    let replicas = |peers: &str| {
        it.cfg?.section("peers", peers).map(|section| section.all("peer").chain(section.all("server")).count())
    };
    let mut shared = it.tables().filter(|table| it.mode == Mode::Slots && table.peers.and_then(replicas) > Some(1));
    let table = shared.find(|table| table.declaration.value("srvkey") != Some("addr"))?;
    let why =
        format!("replicas share the table {} by slot name, and each may put another server in a slot", table.name);
    Some(
        Finding::error("table-key", why)
            .fix("add `srvkey addr`, which needs HAProxy 2.4 or later")
            .at(table.declaration),
    )
}

fn shared_table(it: &Subject<'_>) -> Option<Finding> {
    let cleared = it.evidence.live.catalog.tables_of(&it.preview.name);
    let is_cleared = |name: &str| cleared.iter().any(|table| table.as_str().trim_start_matches('/') == name);
    let table = it.tables().find(|table| it.mode == Mode::Slots && !is_cleared(table.name))?;
    let why = format!(
        "other backends may use the table {}, so the agent cannot clear it, and clients follow a slot to its next occupant",
        table.name
    );
    let fix = "give this backend a `stick-table` line of its own. That table starts empty, so choose the moment";
    Some(Finding::error("shared-table", why).fix(fix).at(table.rule))
}

fn short_idle(it: &Subject<'_>) -> Option<Finding> {
    let idle = it.policy.session_idle(it.backend.sticky);
    let (line, lasts) = sessions::lifetime(it.cfg?, it.section?).filter(|(_, lasts)| *lasts > idle)?;
    let why = format!(
        "HAProxy keeps an unused session for {}, but a drain ends after {} of quiet",
        format_duration(lasts),
        format_duration(idle)
    );
    let fix =
        format!("set `session_idle = \"{}\"`, unless the app forgets its sessions sooner", format_duration(lasts));
    Some(Finding::warning("session-idle", why).fix(fix).at(line))
}

fn rdp_idle(it: &Subject<'_>) -> Option<Finding> {
    let line = it.setting("persist")?;
    if it.policy.session_idle.is_some() || it.backend.sticky {
        return None;
    }
    let why = format!(
        "the socket does not show `persist rdp-cookie`, so a drain ends after {} of quiet, as if there were no sessions",
        format_duration(it.policy.session_idle(false))
    );
    let fix = "set `session_idle` to how long a user may be disconnected";
    Some(Finding::warning("session-idle", why).fix(fix).at(line))
}
