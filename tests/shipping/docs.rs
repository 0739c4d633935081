//! Every example config loads, every link leads somewhere, and every command line in the manual is one that exists.

use std::path::Path;

use clap::CommandFactory;
use drainward::internals::cli::Cli;
use drainward::internals::config::Config;

use crate::support::*;

/// The fenced blocks of a page, each with its language; and its prose.
fn blocks_and_prose(page: &str) -> (Vec<(String, String)>, String) {
    let (mut blocks, mut prose, mut inside) = (Vec::<(String, String)>::new(), String::new(), false);
    for line in page.lines() {
        match line.trim().strip_prefix("```") {
            Some(language) => {
                inside = !inside;
                blocks.extend(inside.then(|| (language.into(), String::new())));
            }
            None if inside => blocks.last_mut().unwrap().1 += &format!("{line}\n"),
            None => prose += &format!("{line}\n"),
        }
    }
    (blocks, prose)
}

#[test]
fn every_example_config_loads() {
    let is_example = |path: &Path| {
        !path.ends_with("Cargo.toml")
            && ["docker", "docs", "haproxy", "scripts"].iter().any(|it| path.starts_with(project(it)))
    };
    let mut examples: Vec<_> =
        files("toml").into_iter().filter(|it| is_example(it)).map(|it| (read(&it), it)).collect();
    for page in files("md") {
        let blocks = blocks_and_prose(&read(&page)).0.into_iter().filter(|(language, _)| language == "toml");
        examples.extend(blocks.map(|(_, text)| (text, page.clone())));
    }
    assert!(examples.len() > 10);

    let fault = |(text, path): &(String, std::path::PathBuf)| {
        Some(format!("{}: {}", path.display(), Config::parse(text.as_bytes(), Path::new("/etc")).err()?))
    };
    assert_eq!(examples.iter().filter_map(fault).collect::<Vec<_>>(), [""; 0]);
}

fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let kept = heading.trim_start_matches('#').trim().chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    blocks_and_prose(&read(page)).1.lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_somewhere() {
    let mut broken: Vec<String> = Vec::new();
    for page in files("md") {
        let prose = blocks_and_prose(&read(&page)).1;
        for link in prose.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|it| !it.contains("://"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists() || !(anchor.is_empty() || anchors(&target).iter().any(|it| it == anchor)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn every_command_line_uses_commands_and_flags_that_exist() {
    let mut cli = Cli::command();
    cli.build();
    let mut wrong: Vec<String> = Vec::new();
    for page in files("md") {
        let (blocks, prose) = blocks_and_prose(&read(&page));
        let typed = blocks.iter().filter(|(language, _)| language == "sh").flat_map(|(_, text)| text.lines());
        for line in typed.chain(code_spans(&prose)).flat_map(|line| line.split(['&', '|', ';', '#'])) {
            let mut words = line.split_whitespace().skip_while(|word| matches!(*word, "$" | "sudo"));
            let (Some("drainward"), Some(name)) = (words.next(), words.next()) else { continue };
            let is_known = |command: &clap::Command| {
                let mut flags = words.filter_map(|word| word.strip_prefix("--")?.split('=').next());
                flags.all(|flag| command.get_arguments().any(|argument| argument.get_long() == Some(flag)))
            };
            if name.starts_with(char::is_lowercase) && !cli.find_subcommand(name).is_some_and(is_known) {
                wrong.push(format!("{}: {line}", page.display()));
            }
        }
    }
    assert_eq!(wrong, [""; 0]);
}
