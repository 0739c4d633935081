//! Replies recorded from each release. A session is `prompt`, `set server web/up state drain`, `show info`,
//! `show cli level`, `show servers state web`, `show stat -1 6 -1`, `show table` and `show sess`, with one request open.

use drainward::internals::haproxy::{self, Level};
use drainward::internals::model::{Admin, AdminSetting, Health, Origin};
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::any_bytes::decode;

pub struct Recording {
    release: (u32, u32),
    pub session: &'static [u8],
    /// `show proc` on the master socket.
    pub processes: &'static [u8],
}

macro_rules! recorded {
    ($($major:literal $minor:literal),*) => {
        [$(Recording {
            release: ($major, $minor),
            session: include_bytes!(concat!("recorded/", $major, ".", $minor, "-session.txt")),
            processes: include_bytes!(concat!("recorded/", $major, ".", $minor, "-processes.txt")),
        }),*]
    };
}

pub const RECORDINGS: [Recording; 4] = recorded!(2 2, 2 6, 3 0, 3 2);

#[test]
fn every_release_reads_alike() {
    for Recording { release, session, processes } in RECORDINGS {
        let [_, changed, info, level, state, stat, tables, sessions] = &decode([session])[..] else {
            panic!("{release:?} has not eight replies");
        };
        let info = haproxy::parse_info(info).unwrap();
        assert_eq!((changed.len(), info.version.release, info.stopping), (0, release, false));
        assert_eq!(haproxy::parse_workers(processes), Ok(vec![info.pid]));
        assert_eq!(haproxy::parse_level(level), Some(Level::Admin));
        assert_eq!(haproxy::parse_tables(tables).iter().map(|table| table.as_str()).collect::<Vec<_>>(), ["web"]);

        let [s1, _, up, down] = &haproxy::parse_servers(state).unwrap().unwrap()[..] else {
            panic!("not four servers")
        };
        assert!(s1.is_empty_slot() && s1.origin == Origin::Slot && s1.disabled_in_config);
        assert_eq!(up.setting, AdminSetting { admin: Admin::Drain, weight: 10 });
        assert_eq!((up.health, up.last_check_passed), (Health::Up, Some(true)));
        assert_eq!((down.health, down.last_check_passed), (Health::Down, Some(false)));

        let rows = haproxy::parse_stat(stat).unwrap();
        let row = |backend: &str, server: Option<&str>| {
            let named = |row: &&haproxy::StatRow| row.server.as_ref().map(|name| name.as_str()) == server;
            rows.iter().filter(named).find(|row| row.backend.as_str() == backend).unwrap()
        };
        let busy = row("web", Some("up"));
        assert_eq!((busy.address, busy.connections, busy.counters.requests, busy.verified), (up.address, 1, 1, true));
        assert!(row("web", Some("down")).backup);
        assert_eq!(row("web", None).cookie, Some("SRV".into()));
        assert_eq!(row("api", Some("up")).tracks.as_ref().unwrap().to_string(), "web/up");

        let loads = haproxy::parse_sessions(sessions).unwrap();
        assert_eq!(
            loads.iter().map(|load| (load.target.to_string(), load.connections)).collect::<Vec<_>>(),
            [("web/up".into(), 1)]
        );
    }
}

#[test]
fn a_session_read_byte_by_byte_gives_the_same_replies() {
    for Recording { session, .. } in RECORDINGS {
        assert_eq!(decode(session.chunks(1)), decode([session]));
    }
}

fn sessions() -> impl Strategy<Value = &'static [u8]> {
    select(RECORDINGS.map(|recording| recording.session).to_vec())
}

proptest! {
    #[test]
    fn any_split_across_reads_gives_the_same_replies(session in sessions(), cuts: Vec<Index>) {
        let mut cuts: Vec<usize> = cuts.iter().map(|cut| cut.index(session.len())).chain([0, session.len()]).collect();
        cuts.sort_unstable();
        prop_assert_eq!(decode(cuts.windows(2).map(|ends| &session[ends[0]..ends[1]])), decode([session]));
    }

    #[test]
    fn a_session_cut_short_gives_only_whole_replies(session in sessions(), cut: Index) {
        let (whole, part) = (decode([session]), decode([&session[..cut.index(session.len())]]));
        prop_assert!(part.len() < whole.len() && whole.starts_with(&part));
    }

    #[test]
    fn a_later_release_may_add_a_column_anywhere(session in sessions(), place: Index) {
        let stat = &decode([session])[5];
        let widen = |(number, line): (usize, &str)| {
            let mut fields: Vec<&str> = line.split(',').collect();
            fields.insert(1 + place.index(60), if number == 0 { "novel" } else { "\"a, \"\"b\"\"\"" });
            fields.join(",") + "\n"
        };
        let wider: String = str::from_utf8(stat).unwrap().trim_end().lines().enumerate().map(widen).collect();
        prop_assert_eq!(haproxy::parse_stat(wider.as_bytes()).unwrap(), haproxy::parse_stat(stat).unwrap());
    }
}
