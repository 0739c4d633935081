//! The steps of a deploy, in their order.

use std::io::{IsTerminal, Write};
use std::slice;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::decide::{Aim, Sides, backends_of, present_size, why_unfit};
use super::docker::Docker;
use crate::api::status::{Backend, Status};
use crate::api::{Goal, Question, WaitAnswer};
use crate::cli::client::{Agent, Trouble};
use crate::cli::output::{Failure, note};
use crate::cli::wait::{self, Awaited, Progress};
use crate::engine::{Machine, Target};
use crate::model::{counted, format_duration};
use crate::source::docker::{Condition, Container};

/// Each look costs two runs of `docker`, so they get rarer as a deploy goes on.
const LEAST_PAUSE: Duration = Duration::from_millis(400);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// For an agent that was started a moment before this command.
const FIRST_CONTACT: Duration = Duration::from_secs(5);

pub struct Deploy<'a> {
    pub docker: Docker<'a>,
    pub agent: Agent,
    pub progress: &'a mut Progress,
    pub start_timeout: Duration,
    pub began: Instant,
}

pub struct Done {
    /// Its `error` says why the deploy was taken back.
    pub answer: WaitAnswer,
    pub changed: bool,
}

/// Why a deploy does not go on.
enum Halt {
    /// The new containers are no good, for this reason.
    Fault(String),
    /// Nothing is known against them, so the next run goes on from here.
    Interrupted(Failure),
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Interrupted(failure)
    }
}

impl Deploy<'_> {
    pub async fn run(mut self) -> Result<Done, Failure> {
        self.require_fit_agent().await?;
        let aim = self.find_aim()?;
        let answer = match self.replace(&aim).await {
            Ok(done) => return Ok(done),
            Err(Halt::Interrupted(failure)) => return Err(failure),
            Err(Halt::Fault(why)) => self.undo(&aim, &why).await?,
        };
        Ok(Done { answer, changed: true })
    }

    async fn require_fit_agent(&mut self) -> Result<(), Failure> {
        let began = Instant::now();
        loop {
            let why = match self.ask_status().await {
                Ok(status) => why_unfit(&status, &self.docker.containers()?),
                Err(Trouble::Passing(why)) => Some(why),
                Err(Trouble::Final(failure)) => return Err(failure),
            };
            let Some(why) = why else { return Ok(()) };
            if began.elapsed() > FIRST_CONTACT {
                return Err(Failure::Failed(format!("{why}. Nothing was changed")));
            }
            self.pause(vec![why]).await?;
        }
    }

    /// Only Compose can say which version its files mean, and it says so by creating a container. That one is never
    /// started.
    fn find_aim(&self) -> Result<Aim, Failure> {
        // Compose would start them again, whatever their version.
        let running = self.remove_stopped()?;
        self.docker.require_harmless(running.len() + 1)?;
        self.docker.create_up_to(running.len() + 1)?;
        let is_sample = |container: &Container| running.iter().all(|it| it.id != container.id);
        let sample = self.docker.containers()?.into_iter().rfind(is_sample);
        let sample =
            sample.ok_or_else(|| Failure::Failed("Compose has created no container; run this again".into()))?;

        let replicas = self.docker.service.replicas.unwrap_or_else(|| present_size(&running));
        let aim = Aim { version: sample.version(), replicas };
        self.docker.remove(&[sample])?;
        Ok(aim)
    }

    /// Returns the others.
    fn remove_stopped(&self) -> Result<Vec<Container>, Failure> {
        let (stopped, others): (Vec<_>, Vec<_>) =
            self.docker.containers()?.into_iter().partition(|it| it.condition() == Condition::Stopped);
        if !stopped.is_empty() {
            announce(&format!("removing what does not run: {}", names(&stopped)));
        }
        self.docker.remove(&stopped)?;
        Ok(others)
    }

    async fn replace(&mut self, aim: &Aim) -> Result<Done, Halt> {
        let (sides, status) = self.look(aim).await?;
        if let Some(why) = sides.rollback(aim, &status) {
            return Err(Halt::Fault(why));
        }
        let missing = aim.replicas - sides.new.len();
        let changed = missing > 0 || !sides.old.is_empty() || sides.new.iter().any(Container::is_marked);
        self.set_leaving(&sides.new, false)?;
        if missing > 0 {
            announce(&format!("starting {} of {}", counted(missing, "container"), aim.version));
            self.docker.start_up_to(sides.all().count() + missing).map_err(|why| Halt::Fault(why.to_string()))?;
        }
        self.until_proven(aim).await?;
        let (sides, mut answer) = self.until_deployed(aim).await?;
        answer.warnings.extend(self.retire(&sides.old).await?);
        // It would be that of an earlier deploy.
        answer.receipt.take_if(|_| !changed);
        Ok(Done { answer, changed })
    }

    async fn until_proven(&mut self, aim: &Aim) -> Result<(), Halt> {
        let began = Instant::now();
        loop {
            let (sides, status) = self.look(aim).await?;
            if let Some(why) = sides.fault(aim, &status) {
                return Err(Halt::Fault(why));
            }
            let lacks = sides.unproven(aim, &status);
            if lacks.is_empty() {
                return Ok(());
            }
            if began.elapsed() > self.start_timeout {
                let limit = format_duration(self.start_timeout);
                return Err(Halt::Fault(format!("after the --start-timeout of {limit}, {}", lacks.join("; "))));
            }
            self.pause(lacks).await?;
        }
    }

    /// Until the rollout is over and the old containers are drained, in every backend and on every replica.
    async fn until_deployed(&mut self, aim: &Aim) -> Result<(Sides, WaitAnswer), Halt> {
        loop {
            let (sides, status) = self.look(aim).await?;
            if let Some(why) = sides.fault(aim, &status) {
                return Err(Halt::Fault(why));
            }
            if sides.may_old_leave(aim, &status) {
                self.set_leaving(&sides.old, true)?;
            }
            let answer = self.ask_verdict(&backends_of(&status, &sides.new), aim).await?;
            if let Some(why) = answer.error {
                return Err(Halt::Fault(why));
            }
            // A surplus container serves the right version, so the verdict counts only once it has been leaving.
            if answer.done && sides.old.iter().all(Container::is_marked) {
                return Ok((sides, answer));
            }
            self.pause(answer.waiting_for).await?;
        }
    }

    async fn undo(&mut self, aim: &Aim, why: &str) -> Result<WaitAnswer, Failure> {
        let mut answer = WaitAnswer::default();
        let (sides, status) = self.look(aim).await?;
        self.set_leaving(&sides.old, false)?;
        let outcome = if sides.is_worth_undoing(aim, &status) {
            announce(&format!("taking the deploy back: {why}"));
            if let Some(worst) = sides.new.iter().min_by_key(|it| it.condition() == Condition::Ready) {
                self.docker.show_log(worst);
            }
            answer.warnings.extend(self.retire(&sides.new).await?);
            // A rollback has a receipt, unless it was an earlier run's.
            if !sides.new.is_empty() {
                answer.receipt = self.ask_verdict(&backends_of(&status, sides.all()), aim).await?.receipt;
            }
            "The old containers serve, and no new one is left"
        } else {
            "No container was stopped, since too few old ones work to go back to"
        };
        Ok(WaitAnswer { error: Some(format!("{why}. {outcome}")), ..answer })
    }

    /// Stops and removes them once each has had its yes. Returns the warnings that came with those.
    async fn retire(&mut self, containers: &[Container]) -> Result<Vec<String>, Failure> {
        let mut warnings = Vec::new();
        if containers.is_empty() {
            return Ok(warnings);
        }
        self.set_leaving(containers, true)?;
        for container in containers {
            warnings.extend(self.until_drained(container).await?.warnings);
        }
        warnings.dedup();
        announce(&format!("stopping and removing {}", names(containers)));
        self.docker.stop_and_remove(containers)?;
        Ok(warnings)
    }

    async fn until_drained(&mut self, container: &Container) -> Result<WaitAnswer, Failure> {
        let by_name = self.until_yes([Machine::Name(container.name().into())]).await;
        let Err(Failure::Failed(_)) = by_name else { return by_name };
        // The agent knows no such name if it never listed the container, and the mark keeps it out from now on.
        let addresses: Vec<Machine> = container.addresses().map(|(_, ip)| Machine::Ip(ip)).collect();
        match container.condition() {
            _ if !addresses.is_empty() => self.until_yes(addresses).await,
            Condition::Stopped | Condition::Restarting => Ok(WaitAnswer::default()),
            _ => by_name,
        }
    }

    async fn until_yes(&mut self, names: impl IntoIterator<Item = Machine>) -> Result<WaitAnswer, Failure> {
        let targets = names.into_iter().map(|machine| Target { backend: None, machine }).collect();
        let question = Question { goal: Goal::Drained, targets, must_exist: false };
        wait::until(slice::from_ref(&self.agent), &Awaited::Machine(&question), self.progress).await
    }

    fn set_leaving(&self, containers: &[Container], is_leaving: bool) -> Result<(), Failure> {
        let others: Vec<Container> = containers.iter().filter(|it| it.is_marked() != is_leaving).cloned().collect();
        if !others.is_empty() {
            announce(&format!("{} {}", if is_leaving { "draining" } else { "bringing back" }, names(&others)));
        }
        others.iter().try_for_each(|container| self.docker.set_leaving(container, is_leaving))
    }

    /// An agent that is away is waited for.
    async fn look(&mut self, aim: &Aim) -> Result<(Sides, Status), Failure> {
        loop {
            match self.ask_status().await {
                Ok(status) => return Ok((Sides::of(self.docker.containers()?, aim), status)),
                Err(Trouble::Passing(why)) => self.pause(vec![why]).await?,
                Err(Trouble::Final(failure)) => return Err(failure),
            }
        }
    }

    async fn ask_status(&self) -> Result<Status, Trouble> {
        self.progress.within(&self.agent, self.agent.get("/v1/status", &[])).await
    }

    /// The receipt is that of the first backend that has failed, or else of the first.
    async fn ask_verdict(&self, backends: &[&Backend], aim: &Aim) -> Result<WaitAnswer, Failure> {
        if backends.is_empty() {
            return Ok(WaitAnswer::not_yet("no backend lists the new containers".into()));
        }
        let mut all = WaitAnswer { done: true, ..WaitAnswer::default() };
        for backend in backends {
            let deployment = format!("{}@{}", backend.name, aim.version);
            let query = [("deployed", deployment.as_str()), ("timeout", "0s")];
            let answer = match self.progress.within(&self.agent, self.agent.get("/v1/wait", &query)).await {
                Ok(answer) => answer,
                Err(Trouble::Passing(why)) => WaitAnswer::not_yet(why),
                Err(Trouble::Final(failure)) => return Err(failure),
            };
            if answer.error.is_some() {
                return Ok(answer);
            }
            all.done &= answer.done;
            all.receipt = all.receipt.or(answer.receipt);
            all.waiting_for.extend(answer.waiting_for);
            all.warnings.extend(answer.warnings);
        }
        Ok(all)
    }

    async fn pause(&mut self, reasons: Vec<String>) -> Result<(), Failure> {
        if !reasons.is_empty() {
            self.progress.waiting_for(reasons)?;
        }
        sleep((self.began.elapsed() / 20).clamp(LEAST_PAUSE, LONGEST_PAUSE)).await;
        Ok(())
    }
}

fn names(containers: &[Container]) -> String {
    containers.iter().map(Container::name).collect::<Vec<_>>().join(", ")
}

/// On a terminal it takes the place of the line that says what is awaited.
fn announce(step: &str) {
    if std::io::stderr().is_terminal() {
        let _ = write!(std::io::stderr(), "\r\x1b[K");
    }
    note(step);
}
