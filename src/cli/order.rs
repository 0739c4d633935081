//! The commands that change something.

use std::path::Path;

use clap::Args;

use super::client::{Local, Trouble};
use super::output::Failure;
use super::wait::{self, Progress, TARGET_HELP};
use crate::api::{Goal, OrderBody, Question, WaitAnswer};
use crate::engine::{Outcome, Target};
use crate::model::BackendName;
use crate::syntax::Span;

#[derive(Debug, Args)]
pub(super) struct Common {
    /// Give up after this long, with exit status 3
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
    /// Print the outcome as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    local: Local,
}

#[derive(Debug, Args)]
#[command(after_help = TARGET_HELP)]
pub(super) struct Drain {
    /// The server to take out
    target: Target,
    /// Wait for its turn, and then until it may be stopped
    #[arg(long)]
    wait: bool,
    /// Drain it whatever the floor
    #[arg(long)]
    force: bool,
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
    #[command(flatten)]
    pub common: Common,
}

#[derive(Debug, Args)]
pub(super) struct OneBackend {
    /// The backend
    pub backend: BackendName,
    #[command(flatten)]
    pub common: Common,
}

fn texts(targets: &[Target]) -> Vec<String> {
    targets.iter().map(ToString::to_string).collect()
}

impl Drain {
    pub async fn run(self, config: Option<&Path>) -> Result<(), Failure> {
        let targets = wait::expand(&self.target)?;
        let order = OrderBody::Drain { targets: texts(&targets), force: self.force };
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

impl Common {
    /// With `then`, the order is repeated until it is admitted, and the command waits for that question's yes.
    pub async fn run(self, config: Option<&Path>, order: OrderBody, then: Option<Question>) -> Result<(), Failure> {
        let mut progress = Progress::new(self.timeout);
        let (mut changed, mut message) = (false, String::new());
        let ordering = async {
            let agents = [self.local.agent(config)?];
            let outcome: Outcome = loop {
                match progress.within(&agents[0], agents[0].post("/v1/order", &order)).await {
                    Err(Trouble::Passing(why)) if then.is_some() || progress.left().is_zero() => {
                        progress.waiting_for(vec![why])?
                    }
                    answer => break answer?,
                }
                tokio::time::sleep(wait::RETRY).await;
            };
            (changed, message) = (outcome.changed, outcome.message);
            let mut verdict = WaitAnswer { done: true, ..WaitAnswer::default() };
            if let Some(question) = &then {
                verdict = wait::until(&agents, question, &mut progress).await?;
                message = format!("{} is {}", texts(&question.targets).join(", "), question.goal.as_str());
            }
            verdict.warnings.extend(outcome.warnings);
            Ok(verdict)
        };
        let outcome = ordering.await;
        progress.finish(outcome, &message, Some(changed), self.json)
    }
}
