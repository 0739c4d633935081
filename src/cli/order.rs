//! The commands that change something.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use clap::Args;

use super::client::{Local, Trouble};
use super::output::{Failure, note};
use super::wait::{self, Awaited, Progress, TARGET_HELP};
use crate::api::{Goal, LONGEST_TOKEN, OrderBody, OrderRequest, Question, Token, WaitAnswer};
use crate::engine::{Outcome, Target};
use crate::model::{BackendName, Remark};
use crate::syntax::Span;

const TOKEN_VARIABLE: &str = "DRAINWARD_TOKEN";
const TERMS_PASSED_OVER: &str = "the running agent is of an earlier release, and has taken the order without its \
    reason, deadline, window, --now or --fleet; restart the agent, and give the order again";

#[derive(Debug, Args)]
pub(super) struct Common {
    /// Give up after this long, with exit status 3
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
    /// Say why you give the order; the status, the history and the log show it
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Print the outcome as JSON
    #[arg(long)]
    json: bool,
    /// Give the order to the agent at this URL, instead of the one on this machine
    #[arg(long, value_name = "URL")]
    agent: Option<String>,
    /// With --agent, the file that holds your token [default: the token in $DRAINWARD_TOKEN]
    #[arg(long, value_name = "FILE", requires = "agent")]
    token_file: Option<PathBuf>,
    #[command(flatten)]
    local: Local,
}

#[derive(Debug, Args)]
#[command(after_help = TARGET_HELP)]
pub(super) struct Drain {
    /// The server to take out
    target: Target,
    /// Wait until the drain is allowed, and then until the server may be stopped
    #[arg(long)]
    wait: bool,
    /// Drain it even if that leaves fewer servers than the floor
    #[arg(long)]
    force: bool,
    /// End the drain after this long at the latest, and close the connections that are left
    #[arg(long, value_name = "TIME")]
    deadline: Option<Span>,
    /// The same as --deadline 0s
    #[arg(long, conflicts_with = "deadline")]
    now: bool,
    /// After the deadline, close the connections one by one over this time, the longest idle first [default:
    /// close_over]
    #[arg(long, value_name = "TIME")]
    close_over: Option<Span>,
    #[command(flatten)]
    common: Common,
}

#[derive(Debug, Args)]
#[command(after_help = TARGET_HELP)]
pub(super) struct Undrain {
    /// The server to bring back
    target: Target,
    /// Wait until it is proven and serving
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(Debug, Args)]
pub(super) struct AnyBackend {
    /// The backend [default: all]
    pub backend: Option<BackendName>,
    /// Do this on every replica, not only on this one
    #[arg(long)]
    pub fleet: bool,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Debug, Args)]
pub(super) struct Promote {
    /// The backend
    backend: BackendName,
    /// End only the canary's current step or pause
    #[arg(long)]
    step: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(Debug, Args)]
pub(super) struct Rollback {
    /// The backend
    backend: BackendName,
    /// Move the new version's sticky clients back at once, which ends their sessions
    #[arg(long)]
    now: bool,
    #[command(flatten)]
    common: Common,
}

fn texts(targets: &[Target]) -> Vec<String> {
    targets.iter().map(ToString::to_string).collect()
}

impl Drain {
    pub async fn run(self, config: Option<&Path>) -> Result<(), Failure> {
        let targets = wait::expand(&self.target)?;
        let millis = |Span(span)| u64::try_from(span.as_millis()).unwrap_or(u64::MAX);
        let order = OrderBody::Drain {
            targets: texts(&targets),
            force: self.force,
            deadline_ms: self.deadline.map(millis).or(self.now.then_some(0)),
            close_over_ms: self.close_over.map(millis),
        };
        self.common
            .run(config, order, self.wait.then_some(Question { goal: Goal::Drained, targets, must_exist: false }))
            .await
    }
}

impl Undrain {
    pub async fn run(self, config: Option<&Path>) -> Result<(), Failure> {
        let targets = wait::expand(&self.target)?;
        let order = OrderBody::Undrain { targets: texts(&targets) };
        self.common
            .run(config, order, self.wait.then_some(Question { goal: Goal::Up, targets, must_exist: false }))
            .await
    }
}

impl Promote {
    pub async fn run(self, config: Option<&Path>) -> Result<(), Failure> {
        let Self { backend, step, common } = self;
        common.run(config, if step { OrderBody::Step { backend } } else { OrderBody::Promote { backend } }, None).await
    }
}

impl Rollback {
    pub async fn run(self, config: Option<&Path>) -> Result<(), Failure> {
        self.common.run(config, OrderBody::Rollback { backend: self.backend, now: self.now }, None).await
    }
}

impl Common {
    /// The file may be a pipe, as from a store of secrets.
    fn token(&self) -> Result<Option<Token>, String> {
        let Some(path) = &self.token_file else {
            let given = std::env::var_os(TOKEN_VARIABLE).filter(|text| self.agent.is_some() && !text.is_empty());
            return given.map(|text| Token::parse(text.as_encoded_bytes(), TOKEN_VARIABLE)).transpose();
        };
        let mut bytes: Vec<u8> = Vec::new();
        let read = File::open(path).and_then(|file| file.take(4 * LONGEST_TOKEN as u64).read_to_end(&mut bytes));
        // Its name is left out, since someone may have given the token itself.
        read.map_err(|error| format!("cannot read the --token-file: {error}; give the path of a file with the token"))?;
        Token::parse(&bytes, "the --token-file").map(Some)
    }

    /// With `then`, the order is repeated until it is admitted, and the command waits for that question's yes.
    pub async fn run(self, config: Option<&Path>, order: OrderBody, then: Option<Question>) -> Result<(), Failure> {
        let mut progress = Progress::new(self.timeout);
        let (mut changed, mut message) = (false, String::new());
        let ordering = async {
            // The parser of the command line would print a bad reason as it is, escape codes included.
            let reason = self.reason.as_deref().map(str::parse::<Remark>).transpose();
            let order =
                OrderRequest { order, reason: reason.map_err(|why| Failure::Usage(format!("--reason: {why}")))? };
            let agents = [self.local.agent(self.agent.as_deref(), config)?];
            let token = self.token().map_err(Failure::Usage)?;
            let mut outcome: Outcome = loop {
                match progress.within(&agents[0], agents[0].post("/v1/order", &order, token.as_ref())).await {
                    Err(Trouble::Passing(why)) if then.is_some() || progress.left().is_zero() => {
                        progress.waiting_for(vec![why])?
                    }
                    answer => break answer?,
                }
                tokio::time::sleep(wait::RETRY).await;
            };
            (changed, message) = (outcome.changed, outcome.message);
            if order.has_terms() && outcome.by.is_none() {
                return Err(Failure::Failed(TERMS_PASSED_OVER.into()));
            }
            // A wait can be long, and these may tell why.
            if then.is_some() && !self.json {
                outcome.warnings.drain(..).for_each(|warning| note(&format!("warning: {warning}")));
            }
            let mut verdict = WaitAnswer { done: true, ..WaitAnswer::default() };
            if let Some(question) = &then {
                verdict = wait::until(&agents, &Awaited::Machine(question), &mut progress).await?;
                message = format!("{} is {}", texts(&question.targets).join(", "), question.goal.as_str());
            }
            verdict.warnings.extend(outcome.warnings);
            Ok(verdict)
        };
        let outcome = ordering.await;
        progress.finish(outcome, &message, Some(changed), self.json)
    }
}
