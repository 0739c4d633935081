//! What the agent tells systemd, and the unit file. `scripts/package/try-deb` runs both under a real systemd.

use std::os::unix::net::UnixDatagram;
use std::process::Command;

use drainward_rig::*;

use crate::support::*;

newest_haproxy!(it_is_ready_and_feeds_the_watchdog_with_or_without_haproxy);

fn it_is_ready_and_feeds_the_watchdog_with_or_without_haproxy(version: Version) {
    let app = App::start("app");
    let mut haproxy = Haproxy::setup(version).backend("web", &declared([&app])).stopped();
    let path = haproxy.dir().join("notify.sock");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_nonblocking(true).unwrap();
    let hear = |parts: &[&str]| {
        until(&format!("the agent says {parts:?}"), || {
            let mut buffer = [0; 4096];
            let count = systemd.recv(&mut buffer).unwrap_or(0);
            parts.iter().all(|part| String::from_utf8_lossy(&buffer[..count]).contains(part))
        });
    };
    let agent = Agent::setup(&haproxy).stopped("[backend.web]");
    // systemd names the process that has to feed it.
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"WATCHDOG_PID=$$ exec "$0" run --config "$1""#]).arg(drainward().get_program());
    shell.arg(agent.config_path()).env("NOTIFY_SOCKET", &path).env("WATCHDOG_USEC", "800000");
    let mut process = Process::spawn("the agent", &shell);

    hear(&["READY=1", "STATUS=HAProxy's socket"]);
    hear(&["WATCHDOG=1"]);
    haproxy.start();
    hear(&["STATUS=1 backend, 1 serving"]);
    hear(&["WATCHDOG=1"]);
    process.signal(Signal::TERM);
    hear(&["STOPPING=1"]);
    process.finish().succeeded();
}

#[test]
fn the_unit_is_valid_and_its_exposure_is_2_or_less() {
    let Some(analyze) = require_tool("systemd-analyze", "apt-get install systemd") else { return };
    let folder = tempfile::tempdir().unwrap();
    let unit = folder.path().join("drainward.service");
    let text = read("scripts/package/drainward.service");
    std::fs::write(&unit, text.replace("/usr/bin/drainward", drainward().get_program().to_str().unwrap())).unwrap();

    let verified = run(Command::new(&analyze).args(["verify", "--man=no"]).arg(&unit)).succeeded();
    assert!(!verified.stderr.contains("drainward.service"), "{verified}");
    run(Command::new(&analyze).args(["security", "--offline=true", "--threshold=20"]).arg(&unit)).succeeded();
}
