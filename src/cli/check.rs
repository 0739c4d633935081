use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use serde_json::json;

use super::output::{Failure, say, say_json};
use super::setup::Setup;
use crate::config::Config;
use crate::haproxy::cfg::{self as haproxy_cfg, Context, HaproxyCfg};
use crate::model::counted;
use crate::setup::check::{Finding, Level, check};

#[derive(Debug, Args)]
pub(super) struct Check {
    #[command(flatten)]
    setup: Setup,
    #[command(flatten)]
    cfg: CfgFlag,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Args)]
pub(super) struct CfgFlag {
    /// HAProxy's config, once for each `-f` [default: those on the running HAProxy's command line]
    #[arg(long, value_name = "FILE")]
    pub haproxy_config: Vec<PathBuf>,
}

impl CfgFlag {
    /// Without the flag, `check` reads the files that the running agent would.
    fn read(&self, config: &Config, context: &Context) -> Result<Option<HaproxyCfg>, Failure> {
        let (paths, origin) = if self.haproxy_config.is_empty() {
            (&config.haproxy_config, "`config` under [haproxy]")
        } else {
            (&self.haproxy_config, "--haproxy-config")
        };
        let read = (!paths.is_empty()).then(|| haproxy_cfg::read(paths, context.clone()));
        read.transpose().map_err(|why| Failure::Usage(format!("{origin}: {why}")))
    }
}

impl Check {
    pub async fn run(self, config: Option<&Path>) -> Result<(), Failure> {
        let report = |why: &Failure| {
            if self.json {
                print_json(&[Finding::relayed(Level::Error, "config", &why.to_string())]);
            }
        };
        let config = self.setup.load(config).map_err(Failure::from).inspect_err(report)?;
        let context = Context::at(&config.socket).await;
        let cfg = self.cfg.read(&config, &context).inspect_err(report)?;
        let mut findings = vec![Finding::ok("config", "the config is valid")];
        findings.extend(check(Arc::new(config), cfg, context).await);
        if self.json {
            print_json(&findings);
        } else {
            findings.iter().for_each(|finding| say(&render(finding)));
            say(&format!("\n{}", summary(&findings)));
        }
        match count(&findings, Level::Error) {
            0 => Ok(()),
            errors => Err(Failure::Failed(format!("the check found {}", counted(errors, "error")))),
        }
    }
}

fn count(findings: &[Finding], level: Level) -> usize {
    findings.iter().filter(|finding| finding.level == level).count()
}

fn print_json(findings: &[Finding]) {
    say_json(&json!({ "ok": count(findings, Level::Error) == 0, "findings": findings }));
}

fn summary(findings: &[Finding]) -> String {
    match [Level::Error, Level::Warning, Level::Unseen].map(|level| count(findings, level)) {
        [0, 0, 0] => "Nothing to fix.".into(),
        [errors, warnings, unseen] => {
            format!("{}, {}, {unseen} not seen.", counted(errors, "error"), counted(warnings, "warning"))
        }
    }
}

fn render(finding: &Finding) -> String {
    let level = match finding.level {
        Level::Ok => "ok",
        Level::Unseen => "unseen",
        Level::Warning => "WARNING",
        Level::Error => "ERROR",
    };
    let code = if finding.level == Level::Ok { String::new() } else { format!(" [{}]", finding.code) };
    let details: String = finding.details().map(|detail| format!("\n         {detail}")).collect();
    format!("{level:<9}{}{code}{details}", finding.headline())
}
