use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use drainward_rig::{Finished, Process, tools_dir, until_within};

use super::app;

/// It holds the process id of the engine in whose network this program runs.
const INSIDE: &str = "DRAINWARD_LAB_ENGINE";

fn script(name: &str) -> PathBuf {
    let mut places = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().map(|dir| dir.join("scripts/lab").join(name));
    places.find(|path| path.is_file()).unwrap()
}

/// `scripts/lab/run-docker`, with the image `app`. It ends when it is dropped, or with this process.
pub struct Engine(Process);

impl Engine {
    /// What keeps one from running here, and the cure.
    pub fn obstacle() -> Option<(&'static str, &'static str)> {
        if !Lab::program("docker-compose").is_file() {
            return Some(("Docker is not installed", "run scripts/lab/install-docker"));
        }
        (!rustix::process::geteuid().is_root()).then_some(("a Docker engine needs root", "run this as root"))
    }

    /// With `app_arguments`, this program has to call [`app::serve`].
    pub fn start(app_arguments: &[&str]) -> Self {
        let mut process = Process::spawn("the Docker engine", &Command::new(script("run-docker")));
        until_within(Duration::from_secs(120), "the Docker engine is ready", || {
            assert!(process.is_running(), "the Docker engine has ended: {}", process.kill());
            process.stdout().contains("ready").then_some(())
        });
        let instructions =
            [format!("ENTRYPOINT {:?}", [&["/app"], app_arguments].concat()), format!("ENV {}=1", app::MARK)];
        Lab { engine: process.pid() }.import("app", &env::current_exe().unwrap(), "/app", &instructions);
        Self(process)
    }

    /// Runs this program again in the engine's network, where [`Lab::around`] finds it.
    pub fn rerun(&self, arguments: &[&str]) -> Command {
        let pid = self.0.pid().to_string();
        let mut command = Command::new("nsenter");
        command.args(["--net", "--target", &pid]).arg(env::current_exe().unwrap()).args(arguments);
        // Whatever it starts knows no other engine.
        command.env(INSIDE, pid).envs(Lab { engine: self.0.pid() }.environment()).env_remove("DOCKER_CONTEXT");
        command
    }
}

/// The way to an engine.
#[derive(Clone, Copy)]
pub struct Lab {
    engine: u32,
}

impl Lab {
    pub fn around() -> Option<Self> {
        Some(Self { engine: env::var(INSIDE).ok()?.parse().unwrap() })
    }

    pub fn program(name: &str) -> PathBuf {
        tools_dir().join("docker/bin").join(name)
    }

    /// A file in the folder of `run-docker`.
    pub fn file(self, name: &str) -> PathBuf {
        format!("/proc/{}/root/run/lab/{name}", self.engine).into()
    }

    pub fn url(self) -> String {
        format!("unix://{}", self.file("docker.sock").display())
    }

    fn environment(self) -> [(&'static str, OsString); 3] {
        let mut path = Self::program("").into_os_string();
        path.extend([":".into(), env::var_os("PATH").unwrap()]);
        [("DOCKER_HOST", self.url().into()), ("DOCKER_CONFIG", self.file("client").into()), ("PATH", path)]
    }

    pub fn command(self, program: PathBuf) -> Command {
        let mut command = Command::new(program);
        command.envs(self.environment()).env_remove("DOCKER_CONTEXT");
        command
    }

    /// Runs `docker`, which has to succeed, and gives its output.
    #[track_caller]
    pub fn docker(self, arguments: &[&str]) -> String {
        run(self.command(Self::program("docker")).args(arguments)).succeeded().stdout.trim().to_owned()
    }

    #[track_caller]
    pub fn import(self, image: &str, program: &Path, path: &str, instructions: &[String]) {
        run(self.command(script("import-image")).arg(image).arg(program).arg(path).args(instructions)).succeeded();
    }
}

/// All the tests share one engine, so a command can take longer than the rig's usual patience.
#[track_caller]
pub fn finish(mut process: Process) -> Finished {
    until_within(Duration::from_secs(180), "the command has ended", || (!process.is_running()).then_some(()));
    process.kill()
}

#[track_caller]
pub fn run(command: &Command) -> Finished {
    finish(Process::spawn(&format!("{:?}", command.get_args()), command))
}
