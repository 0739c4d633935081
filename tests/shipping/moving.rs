//! The way from `server` lines to slots in docs/first-deploy.md, under traffic.

use std::fs;
use std::net::SocketAddr;
use std::time::Duration;

use drainward_rig::*;

use crate::adoption::*;

each_haproxy!(cookie_sessions_outlast_the_move);
newest_haproxy!(table_sessions_outlast_the_move);

fn cookie_sessions_outlast_the_move(version: Version) {
    move_to_slots(version, "cookie SRV insert indirect nocache\n", STICKY);
}

fn table_sessions_outlast_the_move(version: Version) {
    let table = "stick-table type ip size 10k peers local\nstick on src\n";
    move_to_slots(version, table, table);
}

/// The stickiness of the backend with `server` lines, and with slots.
fn move_to_slots(version: Version, before: &str, after: &str) {
    let apps = ["a", "b"].map(App::start);
    let line_of = |app: &App| {
        let cookie = if after == STICKY { format!("cookie {}", app.name()) } else { String::new() };
        format!("{} {cookie}\n", declared([app]).trim())
    };
    let lines = apps.each_ref().map(line_of);
    let front = free_address();
    // A reload hands the listener on, so that HAProxy itself refuses no client.
    let global = "global\nlocalpeer here\nstats socket RUN/admin.sock level admin expose-fd listeners\n";
    let peers = format!("peers local\npeer here {}\n", free_address());
    let listen = format!("listen web\nbind {front}\nbalance roundrobin\n{before}{}", lines.concat());
    let mut site = Adoption::complete(version, &format!("{global}{peers}{DEFAULTS}{listen}"));
    let slots = offered_slots(&site.take_config()).to_owned();
    site.edit_config("\"30m\"", "\"2s\"");
    site.agent.start();
    let newcomers = Load::newcomers(front);
    let mut sessions: Vec<Visit> = apps.iter().map(|app| Visit::on(front, app)).collect();

    site.write(&site.text().replace(before, after));
    edit(&mut site, &mut sessions, &lines[1], &format!("{}{slots}\n", lines[1]));
    fs::write(site.agent.dir().join("web.yaml"), Endpoint::document(apps.iter().map(ready))).unwrap();
    site.edit_config("# source.file", "source.file");
    site.agent.cli(&["reload"]).succeeded();

    let warnings = |site: &Adoption| {
        let mut findings = site.findings();
        // With no retries, the test would show a refused connection.
        findings.0.retain(|finding| finding["code"] != "redispatch" && finding["code"] != "haproxy-config");
        findings
    };
    warnings(&site).are(&["warning server-lines"]).with("/message", "(a, b)");
    let whole = site.text();
    site.write(&whole.replace(&lines.concat(), ""));
    warnings(&site).are(&["warning deleted-server"]).with("/message", "a, b");
    site.write(&whole);

    for (app, line) in apps.iter().zip(&lines) {
        let mut drain = site.agent.spawn_cli(&["drain", &format!("web/{}", app.name()), "--wait"]);
        site.agent.until_phase("web", [app], "draining");
        sessions.remove(0).end();
        drain.finish().succeeded();
        edit(&mut site, &mut sessions, line, "");
        site.agent.cli(&["undrain", &app.address().to_string(), "--wait"]).succeeded();
        assert!(site.haproxy.server("web", app).unwrap().name().starts_with('s'));
        sessions.push(Visit::on(front, app));
    }

    warnings(&site).are(&[]);
    sessions.into_iter().for_each(|session| drop(session.end()));
    newcomers.stop().assert_clean();
}

/// A user who keeps clicking.
struct Visit {
    client: Client,
    clicks: Load,
}

impl Visit {
    fn on(front: SocketAddr, app: &App) -> Self {
        Self::of(Client::stuck_to(front, app.name()))
    }

    fn of(client: Client) -> Self {
        Self { clicks: Load::regulars([client.clone()], Duration::from_millis(20)), client }
    }

    /// Asserts that all its clicks, and some more, have reached its first server.
    #[track_caller]
    fn end(self) -> Client {
        self.clicks.next(5);
        assert_eq!(self.clicks.stop().assert_clean().apps(), [self.client.last_served_by().unwrap()]);
        self.client
    }
}

/// At any reload, HAProxy takes requests before it has learnt a stick table. So those sessions rest until it has.
fn edit(site: &mut Adoption, sessions: &mut Vec<Visit>, old: &str, new: &str) {
    if !site.text().contains("stick-table") {
        return site.edit(old, new);
    }
    let has_learnt = |site: &Adoption| site.haproxy.ask("show peers").lines().next().is_some_and(is_in_step);
    until("the table can be handed on", || has_learnt(site));
    let clients: Vec<Client> = sessions.drain(..).map(Visit::end).collect();
    site.edit(old, new);
    until("the table has been handed on", || has_learnt(site));
    sessions.extend(clients.into_iter().map(Visit::of));
}

/// The two lowest flags of a `peers` section say that it has learnt from the old process and from other machines.
fn is_in_step(section: &str) -> bool {
    let flags = section.split_whitespace().find_map(|word| word.strip_prefix("flags=0x"));
    flags.and_then(|flags| u32::from_str_radix(flags, 16).ok()).is_some_and(|flags| flags & 3 == 3)
}
