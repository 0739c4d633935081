//! The `docker` commands of a deploy. They are run as programs, so the user's context and credentials apply.

use std::path::PathBuf;
use std::process::Command;

use clap::Args;

use super::decide::first_harm;
use super::lock::Lock;
use super::service::Service;
use crate::cli::output::{Failure, note};
use crate::source::docker::{Container, LEAVING_MARK, PROJECT_LABEL, SERVICE_LABEL};

#[derive(Debug, Args)]
pub struct ComposeFiles {
    /// A Compose file, as for `docker compose`; it can be repeated
    #[arg(long, short, value_name = "FILE")]
    file: Vec<PathBuf>,
    /// The project's name, as for `docker compose`
    #[arg(long, short, value_name = "NAME")]
    project_name: Option<String>,
    /// A file of variables, as for `docker compose`; it can be repeated
    #[arg(long, value_name = "FILE")]
    env_file: Vec<PathBuf>,
}

impl ComposeFiles {
    pub fn read_service(&self, name: &str) -> Result<Service, Failure> {
        let config = output_of(self.compose().args(["config", "--format", "json", "--", name]), "compose config");
        Service::read(&config.map_err(|why| Failure::Usage(why.to_string()))?, name)
            .map_err(|why| Failure::Failed(format!("{why}. Nothing was changed")))
    }

    fn compose(&self) -> Command {
        let mut command = docker(&["compose"]);
        for file in &self.file {
            command.arg("--file").arg(file);
        }
        for file in &self.env_file {
            command.arg("--env-file").arg(file);
        }
        if let Some(name) = &self.project_name {
            command.arg("--project-name").arg(name);
        }
        command
    }
}

pub struct Docker<'a> {
    pub files: &'a ComposeFiles,
    pub service: &'a Service,
    pub lock: Lock,
}

impl Docker<'_> {
    /// All of the service's, oldest first.
    pub fn containers(&self) -> Result<Vec<Container>, Failure> {
        // One may be removed between the two commands.
        let mut containers = self.list_and_inspect().or_else(|_| self.list_and_inspect())?;
        containers.retain(|container| !container.is_one_off());
        containers.sort_by_key(|container| container.created);
        Ok(containers)
    }

    fn list_and_inspect(&self) -> Result<Vec<Container>, Failure> {
        let mut list = docker(&["ps", "--all", "--quiet", "--no-trunc"]);
        list.arg(format!("--filter=label={PROJECT_LABEL}={}", self.service.project));
        list.arg(format!("--filter=label={SERVICE_LABEL}={}", self.service.name));
        let ids = String::from_utf8_lossy(&output_of(&mut list, "ps")?).into_owned();
        if ids.trim().is_empty() {
            return Ok(Vec::new());
        }
        let json = output_of(docker(&["container", "inspect", "--"]).args(ids.split_whitespace()), "inspect")?;
        serde_json::from_slice(&json)
            .map_err(|error| Failure::Failed(format!("cannot read the output of `docker inspect`: {error}")))
    }

    /// Even with `--no-recreate`, Compose stops every container on a network whose definition has changed.
    pub fn require_harmless(&self, total: usize) -> Result<(), Failure> {
        let mut command = self.scale_command(total, &["--dry-run", "--no-start"]);
        let output = command.env("COMPOSE_PROGRESS", "plain").output().map_err(cannot_run)?;
        let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let why = match first_harm(&report) {
            Some(line) => format!(
                "Compose would not leave what runs alone (`{line}`), as after a change to a network or a volume; \
                 undo that change, or make it with `docker compose up` when an outage is acceptable"
            ),
            None if output.status.success() => return Ok(()),
            None => format!("`docker compose up --dry-run` has failed: {}", report.trim().lines().last().unwrap_or("")),
        };
        Err(Failure::Failed(why))
    }

    /// Brings the number of containers up to `total`, and starts none. Compose gets the image if it has to.
    pub fn create_up_to(&self, total: usize) -> Result<(), Failure> {
        self.scale(total, &["--no-start"])
    }

    /// The same, and starts them. The image is the one that was found for [`Self::create_up_to`].
    pub fn start_up_to(&self, total: usize) -> Result<(), Failure> {
        self.scale(total, &["--detach", "--no-build", "--pull=never"])
    }

    fn scale(&self, total: usize, flags: &[&str]) -> Result<(), Failure> {
        let mut command = self.scale_command(total, flags);
        // A pull or a build can take long, so Compose shows its own progress.
        command.stdout(std::io::stderr());
        if self.locked(&mut command)?.status().map_err(cannot_run)?.success() {
            return Ok(());
        }
        Err(Failure::Failed("`docker compose up` has failed, for the reason above".into()))
    }

    fn scale_command(&self, total: usize, flags: &[&str]) -> Command {
        let name = &self.service.name;
        let mut command = self.files.compose();
        command.args(["up", "--no-deps", "--no-recreate"]).args(flags);
        command.args([&format!("--scale={name}={total}"), "--", name]);
        // The user's environment must not widen what it does, or reword what it says.
        command.env("COMPOSE_REMOVE_ORPHANS", "false").env("COMPOSE_ANSI", "never");
        command
    }

    /// Tells every agent that follows this engine that a container is leaving, or that it stays after all.
    pub fn set_leaving(&self, container: &Container, is_leaving: bool) -> Result<(), Failure> {
        let name = format!("{}{}", container.name(), if is_leaving { LEAVING_MARK } else { "" });
        self.change("rename", [&container.id, &name])
    }

    /// The end of its log, which goes with the container.
    pub fn show_log(&self, container: &Container) {
        let Ok(log) = docker(&["logs", "--tail=10", "--", &container.id]).output() else { return };
        for line in String::from_utf8_lossy(&[log.stdout, log.stderr].concat()).lines() {
            note(&format!("{} | {line}", container.name()));
        }
    }

    /// Each gets its own stop signal and grace period. Its volumes stay.
    pub fn stop_and_remove(&self, containers: &[Container]) -> Result<(), Failure> {
        self.change("stop", containers.iter().map(|it| &it.id))?;
        self.remove(containers)
    }

    /// Docker refuses this for a container that runs.
    pub fn remove(&self, containers: &[Container]) -> Result<(), Failure> {
        if containers.is_empty() {
            return Ok(());
        }
        self.change("rm", containers.iter().map(|it| &it.id))
    }

    fn change<'w>(&self, verb: &str, words: impl IntoIterator<Item = &'w String>) -> Result<(), Failure> {
        output_of(self.locked(docker(&[verb, "--"]).args(words))?, verb).map(drop)
    }

    fn locked<'c>(&self, command: &'c mut Command) -> Result<&'c mut Command, Failure> {
        Ok(command.stdin(self.lock.as_input().map_err(cannot_run)?))
    }
}

fn docker(arguments: &[&str]) -> Command {
    let mut command = Command::new("docker");
    command.args(arguments);
    command
}

fn output_of(command: &mut Command, what: &str) -> Result<Vec<u8>, Failure> {
    let output = command.output().map_err(cannot_run)?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let words = String::from_utf8_lossy(&output.stderr).split_whitespace().collect::<Vec<_>>().join(" ");
    Err(Failure::Failed(format!("`docker {what}` has failed: {words}")))
}

fn cannot_run(error: std::io::Error) -> Failure {
    Failure::Failed(format!("cannot run `docker`: {error}; run this where Docker's client and Compose are installed"))
}
