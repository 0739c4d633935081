//! `init --patch`: the diff applies, HAProxy loads the result, and the agent can then do its work.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use drainward_rig::*;

use crate::adoption::*;
use crate::support::*;

each_haproxy!(a_bare_config_gets_to_a_safe_deploy, with_zero_warning_haproxy_starts_and_reloads);
newest_haproxy!(
    every_layout_gets_only_what_it_lacks,
    files_stay_as_people_saved_them,
    a_patch_that_haproxy_refuses_is_not_printed,
    the_new_socket_goes_beside_the_old_one,
);

const WEB: &str = "backend web\n    server a 127.0.0.1:1 check\n    server b 127.0.0.1:2 check\n";
const LOAD: &str = "load-server-state-from-file global";

fn added_lines(diff: &str) -> Vec<&str> {
    let changed = diff.lines().filter(|line| !line.starts_with("+++") && !line.starts_with("---"));
    assert!(changed.clone().all(|line| !line.starts_with('-')), "{diff}");
    changed.filter_map(|line| line.strip_prefix('+')).map(str::trim).filter(|line| !line.is_empty()).collect()
}

fn a_bare_config_gets_to_a_safe_deploy(version: Version) {
    let apps = ["a", "b"].map(App::start);
    let front = free_address();
    let mut site = Adoption::of(version, &format!("{DEFAULTS}listen web\nbind {front}\n{}", declared(&apps)));
    run(&mut site.init(&[])).exited(1).saying("add `stats socket ").saying("init --patch");

    site.patch().saying("accepts the result, also with a drained server");

    site.haproxy.start();
    assert_eq!(site.propose_patch().succeeded().saying("has all that the agent needs").stdout, "");
    site.take_config();
    site.findings().are(&[]);
    site.agent.start();
    site.agent.cli(&["drain", "a", "--wait"]).succeeded();
    site.agent.kill();
    site.haproxy.restart();
    let load = Load::newcomers(front);
    assert_eq!(load.next(10).apps(), ["b"], "the drain outlasts a restart with no agent");
    site.agent.start();
    site.agent.cli(&["undrain", "a", "--wait"]).succeeded();
    assert_eq!(load.next(10).apps(), ["a", "b"]);
    load.stop().assert_clean();
}

fn with_zero_warning_haproxy_starts_and_reloads(version: Version) {
    let apps = ["a", "b"].map(App::start);
    // Without these, 3.4 warns when it runs as root.
    let as_root = if version.at_least(3, 4) && rustix::process::geteuid().is_root() { "uid 0\nchroot /\n" } else { "" };
    let listen = format!("listen web\nbind {}\n{}", free_address(), declared(&apps));
    let mut site = Adoption::of(version, &format!("global\nzero-warning\n{as_root}{DEFAULTS}{listen}"));

    site.patch().saying("accepts the result");

    site.haproxy.start();
    site.take_config();
    site.agent.start();
    site.agent.cli(&["drain", "a", "--wait"]).succeeded();
    site.haproxy.restart();
    assert!(site.haproxy.server("web", &apps[0]).unwrap().in_maint());
}

#[test]
fn several_processes_are_named_and_the_advice_leads_to_a_safe_deploy() {
    let Some(version) = Version::require(2, 2).filter(|version| !version.at_least(2, 5)) else { return };
    let apps = ["a", "b"].map(App::start);
    let front = free_address();
    let listen = format!("listen web\nbind {front}\n{}", declared(&apps));
    let mut site = Adoption::of(version, &format!("global\nnbproc 2\n{DEFAULTS}{listen}"));

    site.patch().saying("haproxy.cfg:2").saying("replace `nbproc 2` with `nbthread 2`");

    let again = site.propose_patch().succeeded().saying("replace `nbproc 2`");
    assert!(!again.stderr.contains("has all that the agent needs"), "{again}");
    site.write(&site.text().replace("nbproc 2", "nbthread 2"));
    site.propose_patch().succeeded().saying("has all that the agent needs");
    site.haproxy.start();
    site.take_config();
    site.findings().are(&[]);
    site.agent.start();
    site.agent.cli(&["drain", "a", "--wait"]).succeeded();
    let load = Load::newcomers(front);
    assert_eq!(load.next(10).apps(), ["b"]);
    load.stop().assert_clean();
}

fn every_layout_gets_only_what_it_lacks(version: Version) {
    const ADMIN: &str = "global\nstats socket RUN/admin.sock mode 660 level admin\n";
    let api = WEB.replace("web", "api");
    let from_base = WEB.replace("web", "web from base");
    let layouts: [(String, &[&str]); 8] = [
        (format!("{ADMIN}{DEFAULTS}{WEB}{DEFAULTS}{api}"), &["server-state-file", LOAD, LOAD]),
        (format!("{ADMIN}{DEFAULTS}{WEB}{api}"), &["server-state-file", LOAD]),
        (format!("{ADMIN}{WEB}{api}"), &["server-state-file", LOAD, LOAD]),
        (format!("{ADMIN}defaults base\ndefaults\n{LOAD}\n{from_base}{api}"), &["server-state-file", LOAD]),
        (format!("{ADMIN}server-state-file RUN/own\n{DEFAULTS}{WEB}load-server-state-from-file none\n"), &[LOAD]),
        (format!("{ADMIN}server-state-file bare\n{DEFAULTS}{LOAD}\n{WEB}"), &["server-state-base"]),
        (format!("{ADMIN}server-state-base RUN\n{DEFAULTS}load-server-state-from-file local\n{WEB}"), &[]),
        (format!(".if 0\n{ADMIN}.endif\n{DEFAULTS}{WEB}"), &["global", "stats socket", "server-state-file", LOAD]),
    ];
    for (layout, expected) in layouts {
        let mut site = Adoption::of(version.clone(), &format!("{layout}frontend f\nbind {}\n", free_address()));

        let diff = site.patch().stdout;

        let added = added_lines(&diff);
        let is_expected = added.iter().zip(expected).all(|(line, start)| line.starts_with(start));
        assert!(is_expected && added.len() == expected.len(), "{layout}\n{diff}");
        site.haproxy.start();
        site.take_config();
        site.findings().are(&[]);
    }
}

fn files_stay_as_people_saved_them(version: Version) {
    let site = Adoption::of(version, "");
    let (folder, real) = (site.haproxy.dir().join("conf d"), site.haproxy.dir().join("real.cfg"));
    fs::create_dir(&folder).unwrap();
    fs::remove_file(site.haproxy.config_path()).unwrap();
    std::os::unix::fs::symlink(&real, site.haproxy.config_path()).unwrap();
    fs::write(&real, b"# caf\xe9\r\nglobal\r\n\tmaxconn 9\r\n").unwrap();
    fs::write(folder.join("1.cfg"), "defaults").unwrap();
    fs::write(folder.join("2.cfg"), WEB.trim_end()).unwrap();

    let mut command = site.init(&["--patch", "--socket", "tcp://127.0.0.1:9", "--haproxy-config"]);
    apply(&command.arg(&folder).output().unwrap().stdout, site.haproxy.dir());

    let state_file = site.agent.state_dir().join("servers.state");
    let added = format!("\tstats socket 127.0.0.1:9 level admin\r\n\tserver-state-file {}\r\n", state_file.display());
    assert_eq!(fs::read(real).unwrap(), [b"# caf\xe9\r\nglobal\r\n", added.as_bytes(), b"\tmaxconn 9\r\n"].concat());
    assert_eq!(fs::read_to_string(folder.join("1.cfg")).unwrap(), format!("defaults\n    {LOAD}\n"));
    assert_eq!(fs::read_to_string(folder.join("2.cfg")).unwrap(), WEB.trim_end());
}

fn a_patch_that_haproxy_refuses_is_not_printed(version: Version) {
    let mut site = Adoption::of(version, &format!("{DEFAULTS}{WEB}frontend f\nbind {}\n", free_address()));
    let too_long = site.haproxy.dir().join("x".repeat(120));

    let refused = run(site.init(&["--patch", "--socket"]).arg(too_long)).exited(1).saying("refuses the patched config");

    assert_eq!(refused.stdout, "");
    site.write(&(site.text() + "nonsense\n"));
    let untested = site.propose_patch().succeeded().saying("the patch is not tested").saying("haproxy.cfg:11");
    assert_eq!(added_lines(&untested.stdout).len(), 4);

    // Only a program that stands in for HAProxy can show what it was given.
    let (program, seen) = (site.haproxy.dir().join("bin/haproxy"), site.haproxy.dir().join("seen"));
    let script = "#!/bin/sh\necho HAProxy version 3.0.1\n[ \"$1\" = -v ] || cat \"$(awk '/^ *server-state-file/ {print $2}' \"$4\")\"";
    fs::remove_file(&program).unwrap();
    fs::write(&program, format!("{script} >{}\n", seen.display())).unwrap();
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    until("the program can be run", || site.propose_patch().stderr.contains("HAProxy 3.0.1 accepts"));
    assert!(fs::read_to_string(seen).unwrap().contains("\n0 web 0 a - 2 8 0 "));
}

fn the_new_socket_goes_beside_the_old_one(version: Version) {
    let listen = format!("listen web\nbind {}\nserver a 127.0.0.1:1 check\n", free_address());
    let mut site = Adoption::of(version, &format!("global\nstats socket RUN/admin.sock\n{DEFAULTS}{listen}"));
    site.haproxy.start();
    run(&mut site.init(&[])).exited(1).saying("no socket with `level admin`");
    site.propose_patch().exited(1).saying("without `level admin`");

    apply(run(&mut site.init(&["--patch"])).succeeded().stdout.as_bytes(), site.haproxy.dir());

    run(&mut site.init(&[])).exited(1).saying("reload HAProxy");
    site.write(&site.text());
    site.haproxy.restart();
    assert!(site.take_config().contains(&format!("socket = {:?}", site.haproxy.dir().join("drainward.sock"))));
    assert!(site.haproxy.ask("show cli level").contains("operator"));
}
