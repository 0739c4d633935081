//! Input at each stated limit, and past it.
//!
//! Every process runs under a cap on its memory. The shapes are those that cost the most for their size.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;

use drainward_rig::*;

use crate::lab::*;

newest_haproxy!(
    a_list_past_a_limit_leaves_the_last_good_one_in_force,
    the_longest_list_is_read_in_each_format,
    a_document_at_its_other_limits_is_read,
    a_pipe_in_place_of_the_list_holds_up_nothing,
    a_config_past_a_limit_is_refused_and_the_agent_runs_on,
    a_config_at_its_limits_is_read,
    an_haproxy_cfg_past_a_limit_is_refused_and_never_cut,
    an_haproxy_cfg_at_its_limits_is_read_to_its_end,
    a_huge_damaged_state_does_not_keep_the_agent_from_starting,
);

const MIB: usize = 1 << 20;
const MOST_ENDPOINTS: usize = 100_000;
/// What the agent says while it goes on reading.
const SLOW: &str = "takes over 10s";
/// Stands for an address, and is as long as the longest, so that a text keeps its size.
const NEW: &str = "NNN.NNN.NNN.NNN:NNNNN";
/// 1 GiB of heap and stacks. A cap on addresses would also count what the C library reserves for each core.
const CAP: &str = "--data=1073741824";

fn spawn_capped(agent: &Agent, arguments: &[&str]) -> Process {
    let wanted = agent.command(arguments);
    let mut command = Command::new("prlimit");
    command.args([CAP, "--core=0"]).arg(wanted.get_program()).args(wanted.get_args());
    Process::spawn("drainward under a cap", &command)
}

/// A debug build on a busy machine takes long over these files, so there is no deadline.
fn capped(agent: &Agent, arguments: &[&str]) -> Finished {
    spawn_capped(agent, arguments).finish_whenever()
}

/// Waits with the patience that a debug build needs for these files on a busy machine.
#[track_caller]
fn until_at_last(what: &str, mut condition: impl FnMut() -> bool) {
    until_within(PATIENCE * 10, what, || condition().then_some(()));
}

fn cap_running(agent: &Agent) {
    let pid = agent.process().pid().to_string();
    assert!(Command::new("prlimit").args([CAP, "--core=0", "--pid", &pid]).status().unwrap().success());
}

/// `count` copies of `form`, with a number of its own for each `%`.
fn numbered(form: &str, count: usize) -> String {
    (0..count).map(|number| form.replace('%', &number.to_string())).collect()
}

/// `count` copies of `form`, with a loopback address of its own for each `@`.
fn addressed(form: &str, count: usize) -> String {
    let address = |number: usize| format!("127.{}.{}.{}:9", 200 + (number >> 16), (number >> 8) & 255, number & 255);
    (0..count).map(|number| form.replace('@', &address(number))).collect()
}

/// `text`, and then a comment that brings it to `size`.
fn padded(text: &str, size: usize) -> String {
    format!("{text}{}", "#".repeat(size - text.len()))
}

/// A file of `size` that takes no room on the disk.
fn write_sparse(path: &Path, start: &str, size: usize) {
    let mut file = File::create(path).unwrap();
    file.write_all(start.as_bytes()).unwrap();
    file.set_len(size as u64).unwrap();
}

/// Waits, with the patience that a debug build needs, for the source's error to have these words, and returns it.
#[track_caller]
fn until_refused(lab: &Lab, words: &str) -> String {
    until_within(PATIENCE * 10, &format!("the source's error says {words:?}"), || {
        assert!(lab.agent.is_running(), "the agent died");
        let status = lab.agent.status();
        let error = status.backend("web")["source"]["error"].as_str()?;
        assert!(error.contains(words) || error.contains(SLOW), "expected {words:?} in: {error}");
        error.contains(words).then(|| error.to_owned())
    })
}

fn a_list_past_a_limit_leaves_the_last_good_one_in_force(version: Version) {
    let apps = started::<2>("app");
    let lab = Plan::slots(version).toml_key("allow_empty", "true").key("shrink_delay", "0s").serving(&apps);
    cap_running(&lab.agent);
    let (load, before) = (lab.newcomers(), lab.settings());
    let name = "n".repeat(1000);
    let targets = addressed("\"@\",", 20_000);

    for (limit, text) in [
        ("120000 tables and lists for TOML", format!("endpoints = [{}]", "{a=1},".repeat(15 * MIB / 6))),
        ("4000000 tokens for TOML", format!("x-a = [{}]", "1,".repeat(2_000_000))),
        ("16 levels for TOML", format!("x-a = {}1{}", format!("{{{}a=", "a.".repeat(70)).repeat(70), "}".repeat(70))),
        ("16 MiB for TOML", padded("endpoints = []\n", 16 * MIB + 1)),
        ("64 MiB", padded("[]\n", 64 * MIB + 1)),
        ("100000 endpoints", addressed("@\n", MOST_ENDPOINTS + 1)),
        ("100000 endpoints", format!("[{}", format!("{targets}{{\"targets\": [").repeat(40))),
        ("1000 characters", format!("- {{ address: 127.0.0.1:9, version: {name}n }}")),
        ("16 MiB in all", format!("[{{\"name\": \"{name}\", \"targets\": [{targets}\"127.0.0.1:9\"]}}]")),
        ("16 levels for YAML", format!("x-a: {}{}\nendpoints: []", "[".repeat(16), "]".repeat(16))),
        ("1 MiB for YAML", format!("x-a: {}{{{}{}", "{<<: ".repeat(12), numbered("k%: 1,", 60_000), "}".repeat(13))),
        ("1 MiB for YAML", format!("x-a: &a [{}]\n? [{}]\n: 1", "1,".repeat(1000), "*a,".repeat(1000))),
        ("32 MiB in all", format!("x-a: &a {{k: {name}}}\nx-b: [{}]", "{<<: *a},".repeat(33_000))),
        ("100 `%` lines", format!("{}---\nendpoints: []", numbered("@TAG !t%! a\n", 200).replace('@', "%"))),
        ("64 MiB with aliases written out", format!("x-a: &a '{}'\nx-b: [{}]", "a".repeat(MIB), "*a,".repeat(64))),
    ] {
        replace_file(&lab.file.path(), text);
        let error = until_refused(&lab, limit);
        assert!(error.contains("limit") && error.contains("; "), "{limit}: {error}");
        assert_eq!(lab.settings(), before);
        lab.publish(apps.iter().map(ready));
        lab.agent.until_status("the source is sound", |status| status.backend("web")["source"]["ok"] == true);
    }

    load.stop().assert_clean();
}

/// Has a running agent read each text, with a new app for each `NEW`, and waits until that app takes clients.
#[track_caller]
fn assert_read(version: Version, texts: &[String]) {
    let apps: Vec<App> = (0..=texts.len()).map(|number| App::start(&format!("app{number}"))).collect();
    let lab = Plan::slots(version).serving(&apps[..1]);
    cap_running(&lab.agent);
    let load = lab.newcomers();

    for (text, app) in texts.iter().zip(&apps[1..]) {
        replace_file(&lab.file.path(), text.replace(NEW, &format!("{:21}", app.address().to_string())));
        until_at_last("the new app answers", || {
            assert!(lab.agent.is_running(), "the agent died");
            assert!(!lab.agent.log().contains("endpoints.yaml:"), "the list was refused");
            load.tally().by(app.name()) > 0
        });
    }

    load.stop().assert_clean();
}

fn the_longest_list_is_read_in_each_format(version: Version) {
    let list = |form: &str| {
        let others = addressed(&form.replace("STATE", "unready"), MOST_ENDPOINTS - 1);
        others + &form.replace("STATE", "ready").replace('@', NEW)
    };
    let toml = "[[endpoints]]\naddress = '@'\nstate = 'STATE'\nname = 'web'\nweight = 5\nversion = 'v1'\n\n";
    let texts = [
        padded(&list("@ STATE\n"), 64 * MIB),
        format!("[{}]", list("\"@ STATE\",").trim_end_matches(',')),
        list("- @ STATE\n"),
        list(toml),
    ];
    assert_read(version, &texts);
}

fn a_document_at_its_other_limits_is_read(version: Version) {
    let tables = numbered(&format!("x-%{}=1\n", ".a".repeat(14)), 8560);
    let texts = [
        format!("endpoints = ['{NEW}']\n{tables}x-a=[{}]", "'',".repeat(1_860_000)),
        format!("endpoints: [{NEW}]\nx-a: {}{}", "[".repeat(15), "]".repeat(15)),
        format!("endpoints: [{NEW}]\nx-a: {{<<: {{{}}}}}", numbered("k%: 1,", 45_000)),
        format!("- {{ address: {NEW}, name: {} }}", "n".repeat(1000)),
    ];
    assert_read(version, &texts);
}

fn a_pipe_in_place_of_the_list_holds_up_nothing(version: Version) {
    let [old, new] = ["old", "new"].map(App::start);
    let mut lab = Plan::slots(version).serving([&old]);
    let pipe = lab.file.path().with_extension("pipe");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());

    fs::rename(pipe, lab.file.path()).unwrap();

    until_refused(&lab, "not a regular file");
    lab.assert_newcomers_reach([&old]);
    lab.publish([terminating(&old), ready(&new)]);
    lab.until([&new], "serving");
    lab.agent.terminate().succeeded();
}

fn a_config_past_a_limit_is_refused_and_the_agent_runs_on(version: Version) {
    let [old, new] = ["old", "new"].map(App::start);
    let lab = Plan::slots(version).serving([&old]);
    cap_running(&lab.agent);
    let load = lab.newcomers();
    let ignore = |count| format!("ignore = [{}]\n", "'a',".repeat(count));

    for (limit, more) in [
        ("120000 tables and lists", format!("ignore = [{}]", "{a=1},".repeat(15 * MIB / 6))),
        ("120000 tables and lists", numbered("[backend.b%]\n", 100_000)),
        ("10000 backend tables", numbered("[backend.b%]\n", 10_000)),
        ("64 KiB", format!("{} = 1", "k".repeat(15 * MIB))),
        ("1000 entries", ignore(1001)),
        ("200000 entries", numbered(&format!("[backend.b%]\n{}", ignore(1000)), 201)),
        ("16 MiB; cover", format!("[defaults]\n{}{}", ignore(1000), numbered("[backend.b%]\n", 4000))),
        ("16 MiB for a config", "#".repeat(16 * MIB)),
    ] {
        lab.agent.write_config(&format!("{}{more}", lab.table));
        let refused = lab.agent.log().matches("the running config stays in force").count();
        lab.agent.signal(Signal::HUP);
        capped(&lab.agent, &["check"]).exited(2).saying(&format!("limit of {limit}"));
        until_at_last("the agent refuses it too", || {
            assert!(lab.agent.is_running(), "the agent died");
            lab.agent.log().matches("the running config stays in force").count() > refused
        });
        assert!(lab.agent.log().lines().rfind(|line| line.contains("stays in force")).unwrap().contains(limit));
    }

    lab.publish([terminating(&old), ready(&new)]);
    lab.until([&old], "retired");
    load.stop().assert_clean();
}

fn a_config_at_its_limits_is_read(version: Version) {
    let [old, new] = ["old", "new"].map(App::start);
    let lab = Plan::slots(version).serving([&old]);
    cap_running(&lab.agent);
    let ignore = format!("ignore = [{}'{}']\n", "'a',".repeat(999), "a".repeat(64 << 10));
    lab.agent.write_config(&format!("{}{ignore}{}", lab.table, numbered("[backend.b%]\n", 9999)));
    let config = fs::read_to_string(lab.agent.config_path()).unwrap();
    replace_file(&lab.agent.config_path(), padded(&config, 16 * MIB));

    lab.agent.signal(Signal::HUP);

    until_at_last("it looks for the last backend", || lab.agent.log().contains("b9998"));
    lab.publish([terminating(&old), ready(&new)]);
    until_at_last("the new app is in", || lab.haproxy.server("web", &new).is_some_and(|row| row.takes_new_clients()));
}

fn an_haproxy_cfg_past_a_limit_is_refused_and_never_cut(version: Version) {
    let lab = Plan::slots(version).before_the_agent();
    let path = lab.agent.dir().join("big.cfg");
    let check = ["check", "--haproxy-config", path.to_str().unwrap()];
    let default_servers = |count| format!("backend web\n{}", numbered("default-server no-%\n", count));

    for (limit, text) in [
        ("1000000 lines", format!("backend web\n{}", "a\n".repeat(20 * MIB))),
        ("64 words", "a ".repeat(20 * MIB)),
        ("10000000 lines", format!("defaults\n{}{}", "retries 1\n".repeat(20_000), numbered("backend b%\n", 20_000))),
        ("10000 words", default_servers(10_001)),
        ("4000000 words", default_servers(10_000) + &numbered("server s% 127.0.0.1:9\n", 400)),
    ] {
        fs::write(&path, text).unwrap();
        capped(&lab.agent, &check).exited(2).saying("big.cfg: line ").saying(&format!("limit of {limit}"));
    }
    for size in [64 * MIB + 1, 300 * MIB] {
        write_sparse(&path, "#", size);
        capped(&lab.agent, &check).exited(2).saying("limit of 64 MiB");
    }
}

fn an_haproxy_cfg_at_its_limits_is_read_to_its_end(version: Version) {
    let app = App::start("app");
    let lab = Plan::slots(version).before_the_agent();
    lab.publish([ready(&app)]);
    let path = lab.agent.dir().join("big.cfg");
    let defaults = format!("defaults\n{}", "retries 1\n".repeat(89));
    let backends = numbered(&format!("backend b%\n{}", "server s 127.0.0.1:9 check\n".repeat(9)), 99_990);
    let end = format!("\nbackend web\n{}\n.if feature(QUIC)\n.endif\n", slots(8));
    fs::write(&path, padded(&(defaults + &backends), 64 * MIB - end.len()) + &end).unwrap();

    let report = capped(&lab.agent, &["check", "--haproxy-config", path.to_str().unwrap()]);

    let report = report.saying("lists 1 endpoint").saying("big.cfg:99999");
    assert!(!report.stdout.contains("none of the files"), "{report}");
}

fn a_huge_damaged_state_does_not_keep_the_agent_from_starting(version: Version) {
    let app = App::start("app");
    let lab = Plan::slots(version).before_the_agent();
    lab.publish([ready(&app)]);
    fs::create_dir_all(lab.agent.state_dir()).unwrap();
    write_sparse(&lab.agent.state_dir().join("state.jsonl"), "{\"format\":1}\n", 2048 * MIB);

    let agent = spawn_capped(&lab.agent, &["run"]);

    until_at_last("it names the limit", || {
        assert!(agent.is_running(), "the agent exited");
        agent.stderr().contains("limit of 256 MiB")
    });
    until("the app is in service", || lab.haproxy.server("web", &app).is_some_and(|row| row.takes_new_clients()));
    lab.assert_newcomers_reach([&app]);
}
