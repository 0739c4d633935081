use std::io::{IsTerminal, Write};
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use clap::{ArgGroup, Args};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::client::{Agent, Local, Trouble};
use super::output::{Failure, note, say, say_json};
use crate::api::{Goal, Question, WaitAnswer};
use crate::engine::{Machine, Target};
use crate::model::{format_duration, printable};
use crate::syntax::Span;

/// The length of one long poll, and so the time between two lines of progress at the most.
const POLL: Duration = Duration::from_secs(1);
pub(super) const RETRY: Duration = Duration::from_millis(100);
/// How long past the deadline an agent may take to say what it was waiting for.
const GRACE: Duration = Duration::from_millis(1500);

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("goal").required(true), after_help = TARGET_HELP)]
pub(super) struct Wait {
    /// Until HAProxy has no request on the server, and will send it none
    #[arg(long, value_name = "TARGET", group = "goal")]
    drained: Option<Target>,
    /// Until the server is proven, and serving or on standby
    #[arg(long, value_name = "TARGET", group = "goal")]
    up: Option<Target>,
    /// Give up after this long, with exit status 3 [default: never]
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
    /// Fail on an address that neither HAProxy nor the source knows
    #[arg(long)]
    must_exist: bool,
    /// Ask the agent at this URL, in place of a config; repeat it to wait for several
    #[arg(long, value_name = "URL")]
    agent: Vec<String>,
    /// Print the outcome as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    local: Local,
}

pub(super) const TARGET_HELP: &str = "A TARGET is an address with or without its port; a server, endpoint or host name; or \
    `self`. Without BACKEND/ before it, it means that machine in every backend.";

impl Wait {
    pub async fn run(self, config: Option<&Path>) -> Result<(), Failure> {
        let (goal, target) = match (&self.drained, &self.up) {
            (Some(target), _) => (Goal::Drained, target),
            (None, Some(target)) => (Goal::Up, target),
            (None, None) => return Err(Failure::Usage("give --drained TARGET or --up TARGET".into())),
        };
        let mut progress = Progress::new(self.timeout);
        let waiting = async {
            let question = Question { goal, targets: expand(target)?, must_exist: self.must_exist };
            let mut agents: Vec<Agent> = self.agent.iter().map(|url| Agent::at(url)).collect::<Result<_, _>>()?;
            if agents.is_empty() {
                agents.push(self.local.agent(config)?);
            }
            until(&agents, &question, &mut progress).await
        };
        let outcome = waiting.await;
        progress.finish(outcome, &format!("{target} is {}", goal.as_str()), None, self.json)
    }
}

/// `self` is `$POD_IP`, else every address of this machine.
pub(super) fn expand(target: &Target) -> Result<Vec<Target>, Failure> {
    if target.machine != Machine::Name("self".into()) {
        return Ok(vec![target.clone()]);
    }
    let ips: Vec<IpAddr> = match std::env::var("POD_IP").ok().filter(|text| !text.trim().is_empty()) {
        Some(text) => text.split(',').map(|ip| ip.trim().parse()).collect::<Result<_, _>>().map_err(|_| {
            Failure::Usage(format!("POD_IP is `{text}`, which is no IP address; set it from the pod's `status.podIP`"))
        })?,
        None => {
            let found = if_addrs::get_if_addrs().map_err(|error| {
                Failure::Failed(format!("cannot list this machine's addresses: {error}; set POD_IP"))
            })?;
            // Loopback is this machine only to an HAProxy on it. A pod always has another address.
            let in_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
            found
                .iter()
                .filter(|interface| !(in_pod && interface.is_loopback()))
                .map(|interface| interface.ip())
                .collect()
        }
    };
    if ips.is_empty() {
        return Err(Failure::Failed("this machine has no address; set POD_IP".into()));
    }
    Ok(ips
        .into_iter()
        .map(|ip| Target { backend: target.backend.clone(), machine: Machine::Ip(ip.to_canonical()) })
        .collect())
}

/// Returns once every agent says yes in the same round.
pub(super) async fn until(
    agents: &[Agent],
    question: &Question,
    progress: &mut Progress,
) -> Result<WaitAnswer, Failure> {
    let targets = question.targets.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
    // The first round is short, so that the reason for a wait shows at once.
    let mut poll = Duration::ZERO;
    loop {
        let (began, length) = (Instant::now(), format!("{}ms", poll.min(progress.left()).as_millis()));
        let query = [
            (question.goal.as_str(), targets.as_str()),
            ("timeout", &length),
            ("must_exist", &question.must_exist.to_string()),
        ];
        let asking = agents.iter().map(|agent| progress.within(agent, agent.get::<WaitAnswer>("/v1/wait", &query)));
        let mut all = WaitAnswer { done: true, ..WaitAnswer::default() };
        for (agent, answer) in agents.iter().zip(join_all(asking).await) {
            let named = |text: String| {
                if agents.len() > 1 && !text.contains(&agent.name) { format!("{}: {text}", agent.name) } else { text }
            };
            let verdict = match answer {
                Ok(verdict) => verdict,
                Err(Trouble::Passing(why)) => WaitAnswer::not_yet(why),
                Err(Trouble::Final(failure)) => return Err(failure),
            };
            all.done &= verdict.done;
            all.waiting_for.extend(verdict.waiting_for.into_iter().map(named));
            all.notes.extend(verdict.notes.into_iter().map(named));
            all.warnings.extend(verdict.warnings.into_iter().map(named));
        }
        if all.done {
            return Ok(all);
        }
        progress.waiting_for(all.waiting_for)?;
        if !std::mem::replace(&mut poll, POLL).is_zero() {
            sleep(RETRY.saturating_sub(began.elapsed())).await;
        }
    }
}

/// The deadline of a command, and what it is waiting for meanwhile.
pub(super) struct Progress {
    began: Instant,
    limit: Option<Duration>,
    waiting_for: Vec<String>,
    on_terminal: bool,
}

impl Progress {
    pub fn new(limit: Option<Span>) -> Self {
        Self {
            began: Instant::now(),
            limit: limit.map(|span| span.0),
            waiting_for: Vec::new(),
            on_terminal: std::io::stderr().is_terminal(),
        }
    }

    pub fn left(&self) -> Duration {
        self.limit.map_or(Duration::MAX, |limit| limit.saturating_sub(self.began.elapsed()))
    }

    pub async fn within<T>(
        &self,
        agent: &Agent,
        request: impl Future<Output = Result<T, Trouble>>,
    ) -> Result<T, Trouble> {
        let silent = |_| Err(Trouble::Passing(format!("the agent at {} does not answer", agent.name)));
        timeout(self.left().saturating_add(GRACE), request).await.unwrap_or_else(silent)
    }

    /// Shows why the command goes on waiting, or fails if its time is up.
    pub fn waiting_for(&mut self, reasons: Vec<String>) -> Result<(), Failure> {
        // A log gets a line when the reason changes, and not each time that a count in it does.
        let gist = |reasons: &[String]| reasons.concat().replace(|c: char| c.is_ascii_digit() || "hms".contains(c), "");
        let (news, text) = (gist(&reasons) != gist(&self.waiting_for), reasons.join("; "));
        self.waiting_for = reasons;
        if let Some(limit) = self.limit.filter(|_| self.left().is_zero()) {
            return Err(Failure::TimedOut(format!("timed out after {}: {text}", format_duration(limit))));
        }
        if self.on_terminal {
            let elapsed = format_duration(Duration::from_secs(self.began.elapsed().as_secs()));
            // With wrapping off, a long line stays one line that the next can overwrite.
            let _ = write!(std::io::stderr(), "\r\x1b[K\x1b[?7l[{elapsed}] {}\x1b[?7h", printable(&text));
        } else if news {
            note(&format!("waiting: {text}"));
        }
        Ok(())
    }

    pub fn finish(
        self,
        outcome: Result<WaitAnswer, Failure>,
        message: &str,
        changed: Option<bool>,
        json: bool,
    ) -> Result<(), Failure> {
        if self.on_terminal && !self.waiting_for.is_empty() {
            let _ = write!(std::io::stderr(), "\r\x1b[K");
        }
        let failure = outcome.as_ref().err().cloned();
        let verdict = outcome.unwrap_or(WaitAnswer { waiting_for: self.waiting_for, ..WaitAnswer::default() });
        if json {
            let mut document = serde_json::json!(verdict);
            document["message"] = failure.is_none().then_some(message).into();
            document["error"] = failure.as_ref().map(ToString::to_string).into();
            if let Some(changed) = changed {
                document["changed"] = changed.into();
            }
            say_json(&document);
        } else if failure.is_none() {
            verdict.notes.iter().for_each(|text| note(&format!("note: {text}")));
            verdict.warnings.iter().for_each(|text| note(&format!("warning: {text}")));
            say(&printable(message));
        }
        failure.map_or(Ok(()), Err)
    }
}
