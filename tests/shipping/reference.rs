//! The reference says what the binary does. `UPDATE_DOCS=1` writes the generated parts anew.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use clap::CommandFactory;
use drainward::internals::cli::Cli;
use drainward::internals::config::reference::{self, Key};
use drainward_rig::*;
use serde_json::Value;

use crate::support::*;

newest_haproxy!(every_field_of_the_status_and_the_receipt_is_documented);

const BEGIN: &str = "<!-- Generated from the source, down to the end mark. -->\n";
const END: &str = "<!-- End of the generated part. -->\n";

#[track_caller]
fn assert_current(path: &str, fresh: &str) {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(project(path), fresh).unwrap();
    }
    assert!(read(path) == fresh, "{path} is stale; run UPDATE_DOCS=1 scripts/test --test shipping reference");
}

#[track_caller]
fn assert_part_current(path: &str, part: &str) {
    let page = read(path);
    let (before, after) = (page.split_once(BEGIN).unwrap().0, page.split_once(END).unwrap().1);
    assert_current(path, &format!("{before}{BEGIN}{part}\n{END}{after}"));
}

fn generate(arguments: &[&str]) -> String {
    run(drainward().arg("generate").args(arguments)).succeeded().stdout
}

#[test]
fn the_schema_is_current() {
    assert_current("docs/drainward.schema.json", &generate(&["schema"]));
}

#[test]
fn the_list_of_keys_is_current() {
    let mut part = String::new();
    for (header, keys) in reference::tables() {
        part += &format!("\n## `{header}`\n\n| Key | Meaning |\n|---|---|\n");
        for Key { name, about, choices } in keys {
            assert!(!about.is_empty(), "{name} has no description");
            match name.split('.').collect::<Vec<_>>()[..] {
                ["source", kind] => part += &format!("| [`{name}`](sources/{kind}.md) | {about} |\n"),
                ["source", kind, .., key] => {
                    assert!(read(format!("docs/sources/{kind}.md")).contains(key), "its page lacks {name}")
                }
                _ => {
                    let choices: String = choices.iter().map(|(word, it)| format!("<br>`\"{word}\"`: {it}")).collect();
                    part += &format!("| `{name}` | {about}{choices} |\n");
                }
            }
        }
    }
    assert_part_current("docs/config.md", &part);
}

fn describe(command: &clap::Command, path: &str, part: &mut String) {
    for command in command.get_subcommands().filter(|command| command.get_name() != "help") {
        let path = format!("{path}{}", command.get_name());
        if command.has_subcommands() {
            describe(command, &format!("{path} "), part);
            continue;
        }
        *part += &format!("\n### `{path}`\n\n{}.\n", command.get_about().unwrap());
        let own = command.get_arguments().filter(|it| !it.is_global_set() && it.get_id() != "help");
        let rows: String = own.map(row).collect();
        if !rows.is_empty() {
            *part += &format!("\n| Argument | Meaning |\n|---|---|\n{rows}");
        }
    }
}

fn row(argument: &clap::Arg) -> String {
    let mut help = argument.get_help().unwrap().to_string();
    if argument.get_action().takes_values() {
        let choices: Vec<_> = argument.get_possible_values().iter().map(|it| it.get_name().to_owned()).collect();
        help.extend((!choices.is_empty()).then(|| format!(": {}", choices.join(", "))));
        help.extend(argument.get_default_values().iter().map(|value| format!(" [default: `{}`]", value.display())));
        help.extend(argument.get_env().map(|name| format!(" [or `${}`]", name.display())));
    }
    format!("| `{}` | {help} |\n", argument.to_string().replace(['<', '>'], ""))
}

#[test]
fn the_list_of_commands_is_current() {
    let (mut cli, mut part) = (Cli::command(), String::new());
    cli.build();
    describe(&cli, "", &mut part);
    assert_part_current("docs/commands.md", &part);
}

/// The text between `opening` and the next quote, throughout these sources.
fn literals(folder: &str, openings: &[&str]) -> BTreeSet<String> {
    let sources = files("rs").into_iter().filter(|path| path.starts_with(project(folder)));
    let text = sources.map(read).collect::<String>().lines().map(str::trim).collect::<String>().replace(", ", ",");
    let found = openings.iter().flat_map(|opening| text.split(opening).skip(1));
    found.filter_map(|rest| Some(rest.split('"').next()?.to_owned())).collect()
}

fn first_column(page: &str, heading: &str) -> BTreeSet<String> {
    let text = section(page, heading);
    text.lines().filter_map(|row| row.split('|').nth(1)).flat_map(code_spans).map(Into::into).collect()
}

#[test]
fn every_route_and_every_finding_is_documented() {
    let mut routes = literals("src/api", &[".route(\""]);
    routes.retain(|route| route.starts_with('/'));
    assert_eq!(first_column("docs/commands.md", "HTTP"), routes);

    let documented = first_column("docs/check.md", "Findings");
    let openings = ["::error(\"", "::warning(\"", "::unseen(\"", "Level::Error,\"", "Level::Warning,\"", "(level,\""];
    let mut codes = literals("src/setup/check", &openings);
    codes.retain(|code| code.bytes().all(|b| b.is_ascii_lowercase() || b == b'-'));
    assert!(codes.len() > 30 && codes.is_subset(&documented), "{:?}", codes.difference(&documented));
}

fn fields(value: &Value, found: &mut BTreeSet<String>) {
    for (name, inner) in value.as_object().into_iter().flatten() {
        found.insert(name.clone());
        fields(inner, found);
    }
    value.as_array().into_iter().flatten().for_each(|inner| fields(inner, found));
}

fn every_field_of_the_status_and_the_receipt_is_documented(version: Version) {
    let [old, new] = ["old", "new"].map(App::start);
    let haproxy = Haproxy::setup(version).backend("web", &slots(4)).start();
    let file = EndpointsFile::listing([ready(&old).with("version", "v1")]);
    let agent = (Agent::setup(&haproxy).agent_key(&format!("peers = ['{}']\npeer_timeout = '0s'", free_address())))
        .start(&format!("[backend.web]\n{}strategy = 'canary'", file.source()));
    agent.until_phase("web", [&old], "serving");
    file.publish([ready(&old).with("version", "v1"), ready(&new).with("version", "v2")]);
    agent.until_status("the canary runs", |status| status.backend("web")["rollout"]["new"].is_object());
    agent.cli(&["pause"]).succeeded();
    let status = agent.status();

    let mut found = BTreeSet::new();
    fields(&status.0, &mut found);
    assert_eq!(first_column("docs/commands.md", "The status"), found);

    let mut found = BTreeSet::new();
    fields(&agent.get("/v1/report").json(), &mut found);
    assert_eq!(first_column("docs/commands.md", "The receipt"), found);
}

#[test]
fn man_pages_and_completions_cover_every_command() {
    let folder = tempfile::tempdir().unwrap();
    generate(&["man", folder.path().to_str().unwrap()]);
    let completions = ["bash", "zsh", "fish"].map(|shell| generate(&["completions", shell]));
    for name in Cli::command().get_subcommands().map(clap::Command::get_name) {
        assert!(folder.path().join(format!("man1/drainward-{name}.1")).is_file(), "{name}");
        assert!(completions.iter().all(|script| script.contains(name)), "{name}");
    }

    let Some(groff) = require_tool("groff", "apt-get install groff-base") else { return };
    let page = folder.path().join("man5/drainward.toml.5");
    let shown = run(Command::new(groff).args(["-man", "-Tutf8", "-P-cbou", "-ww"]).arg(page)).succeeded();
    assert_eq!(shown.saying("rollout.step_time").saying("source.consul.service").stderr, "");
}
