use std::io::{IsTerminal, Write};
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use clap::{ArgGroup, Args};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::client::{Agent, Local, Trouble};
use super::output::{Failure, note, say, say_json};
use super::receipt;
use crate::api::{Deployment, Goal, Question, WaitAnswer, comma_separated};
use crate::engine::{Machine, Target};
use crate::journal::{ErrorLimit, Receipt, add_replica};
use crate::model::{format_duration, printable};
use crate::syntax::Span;

/// The length of one long poll, and so the time between two lines of progress at the most.
const POLL: Duration = Duration::from_secs(1);
pub(super) const RETRY: Duration = Duration::from_millis(100);
/// How long past the deadline an agent may take to say what it was waiting for.
pub(super) const GRACE: Duration = Duration::from_millis(1500);

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("goal").required(true), after_help = TARGET_HELP)]
pub(super) struct Wait {
    /// Until HAProxy has no request on the server, and will send it none
    #[arg(long, value_name = "TARGET", group = "goal")]
    drained: Option<Target>,
    /// Until the server is proven, and serving or on standby
    #[arg(long, value_name = "TARGET", group = "goal")]
    up: Option<Target>,
    /// Until every listed server serves and every leaving one is drained; exit status 1 after a rollback
    #[arg(long, value_name = "BACKEND[@VERSION]", group = "goal")]
    deployed: Option<Deployment>,
    /// With --deployed, exit with status 1 if the deploy had more errors than this number, or than this share of its requests
    #[arg(long, value_name = "N[%]", conflicts_with_all = ["drained", "up"])]
    max_errors: Option<ErrorLimit>,
    /// Give up after this long, with exit status 3 [default: never]
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
    /// Fail on an address that neither HAProxy nor the source knows
    #[arg(long, conflicts_with = "deployed")]
    must_exist: bool,
    /// Ask the agent at this URL, instead of the one on this machine; repeat it to wait for several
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
        let (goal, target) = match (&self.drained, &self.up, &self.deployed) {
            (Some(target), ..) => (Goal::Drained, target),
            (_, Some(target), _) => (Goal::Up, target),
            (.., Some(deployment)) => return self.for_deploy(deployment, config).await,
            (None, None, None) => return Err(Failure::Usage("give --drained, --up or --deployed".into())),
        };
        let mut progress = Progress::new(self.timeout);
        let waiting = async {
            let question = Question { goal, targets: expand(target)?, must_exist: self.must_exist };
            until(&self.agents(config)?, &Awaited::Machine(&question), &mut progress).await
        };
        let outcome = waiting.await;
        progress.finish(outcome, &format!("{target} is {}", goal.as_str()), None, self.json)
    }

    async fn for_deploy(&self, deployment: &Deployment, config: Option<&Path>) -> Result<(), Failure> {
        let mut progress = Progress::new(self.timeout);
        let waiting = async { until(&self.agents(config)?, &Awaited::Deploy(deployment), &mut progress).await };
        let mut outcome = waiting.await;
        if let (Ok(answer), Some(limit)) = (&mut outcome, self.max_errors) {
            answer.hold_to(limit);
        }
        progress.finish(outcome, &format!("{deployment} is deployed"), None, self.json)
    }

    fn agents(&self, config: Option<&Path>) -> Result<Vec<Agent>, Failure> {
        match self.agent.as_slice() {
            [] => Ok(vec![self.local.agent(None, config)?]),
            urls => urls.iter().map(|url| self.local.agent(Some(url), config)).collect(),
        }
    }
}

pub(super) enum Awaited<'a> {
    Machine(&'a Question),
    Deploy(&'a Deployment),
}

impl Awaited<'_> {
    fn query(&self, agents: usize, waited: Duration) -> Vec<(&'static str, String)> {
        match self {
            Self::Machine(Question { goal, targets, must_exist }) => {
                vec![(goal.as_str(), comma_separated(targets)), ("must_exist", must_exist.to_string())]
            }
            // The receipts of several agents are summed here, so none may hold its peers' as well.
            Self::Deploy(deployment) => vec![
                ("deployed", deployment.to_string()),
                ("waited", format!("{}ms", waited.as_millis())),
                ("local", (agents > 1).to_string()),
            ],
        }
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

/// Returns once every agent says yes in the same round, or one says that a deploy has failed.
pub(super) async fn until(
    agents: &[Agent],
    awaited: &Awaited<'_>,
    progress: &mut Progress,
) -> Result<WaitAnswer, Failure> {
    // The first round is short, so that the reason for a wait shows at once.
    let mut poll = Duration::ZERO;
    loop {
        let (began, length) = (Instant::now(), format!("{}ms", poll.min(progress.left()).as_millis()));
        let question = awaited.query(agents.len(), progress.began.elapsed());
        let question = question.iter().map(|(key, value)| (*key, value.as_str()));
        let query: Vec<(&str, &str)> = question.chain([("timeout", length.as_str())]).collect();
        let asking = agents.iter().map(|agent| progress.within(agent, agent.get::<WaitAnswer>("/v1/wait", &query)));
        let mut all = WaitAnswer { done: true, ..WaitAnswer::default() };
        let mut receipts: Vec<(&Agent, Option<Box<Receipt>>)> = Vec::new();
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
            all.error = all.error.or(verdict.error.map(named));
            receipts.push((agent, verdict.receipt));
            all.waiting_for.extend(verdict.waiting_for.into_iter().map(named));
            all.notes.extend(verdict.notes.into_iter().map(named));
            all.warnings.extend(verdict.warnings.into_iter().map(named));
        }
        if all.done || all.error.is_some() {
            return Ok(WaitAnswer { receipt: summed(receipts), ..all });
        }
        progress.waiting_for(all.waiting_for)?;
        if !std::mem::replace(&mut poll, POLL).is_zero() {
            sleep(RETRY.saturating_sub(began.elapsed())).await;
        }
    }
}

fn summed(mut receipts: Vec<(&Agent, Option<Box<Receipt>>)>) -> Option<Box<Receipt>> {
    let (_, first) = receipts.remove(receipts.iter().position(|(_, receipt)| receipt.is_some())?);
    let mut sum = first?;
    for (agent, receipt) in receipts {
        let theirs = receipt.map(|receipt| vec![*receipt]).ok_or_else(|| "it has given no receipt".into());
        add_replica(std::slice::from_mut(&mut *sum), &agent.name, theirs);
    }
    Some(sum)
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
        let failure = outcome.as_ref().map_or_else(|why| Some(why.clone()), |it| it.error.clone().map(Failure::Failed));
        let verdict = outcome.unwrap_or(WaitAnswer { waiting_for: self.waiting_for, ..WaitAnswer::default() });
        if json {
            let mut document = serde_json::json!(verdict);
            document["message"] = failure.is_none().then_some(message).into();
            document["error"] = failure.as_ref().map(ToString::to_string).into();
            if let Some(changed) = changed {
                document["changed"] = changed.into();
            }
            say_json(&document);
        } else {
            verdict.receipt.iter().for_each(|it| say(&format!("{}\n", receipt::render(it))));
            verdict.notes.iter().for_each(|text| note(&format!("note: {text}")));
            verdict.warnings.iter().for_each(|text| note(&format!("warning: {text}")));
            if failure.is_none() {
                say(&printable(message));
            }
        }
        failure.map_or(Ok(()), Err)
    }
}
