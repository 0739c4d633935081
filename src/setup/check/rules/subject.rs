//! What a rule is given.

use crate::daemon::Preview;
use crate::haproxy::cfg::{HaproxyCfg, Line, Options, Section, ServerLine, Setting};
use crate::model::{Backend, Mode, Origin, Policy, Server};
use crate::plan::Report;
use crate::setup::check::Finding;
use crate::setup::check::evidence::Evidence;
use crate::setup::roles;
use crate::source::SourceConfig;

pub const LEAVE_ALONE: &str =
    "set `ignore = [\"*\"]` for this backend, with no source, so that the agent leaves it alone";

pub type Rule = fn(&Subject<'_>) -> Option<Finding>;

/// One backend that HAProxy has and the agent would manage.
pub struct Subject<'a> {
    pub evidence: &'a Evidence,
    pub preview: &'a Preview,
    pub backend: &'a Backend,
    pub report: &'a Report,
    pub policy: &'a Policy,
    pub mode: Mode,
    pub cfg: Option<&'a HaproxyCfg>,
    pub section: Option<&'a Section>,
    /// The lines of its slots and of the declared servers that the agent manages.
    pub lines: Vec<ServerLine<'a>>,
    /// `server_options`, where servers are added.
    pub added: Option<Options<'a>>,
}

impl<'a> Subject<'a> {
    pub fn new(evidence: &'a Evidence, preview: &'a Preview) -> Option<Self> {
        let (report, policy) = (preview.view.report.as_deref()?, &preview.policy);
        let cfg = evidence.cfg.as_ref().ok();
        let section = cfg.and_then(|cfg| cfg.backend(preview.name.as_str()));
        let mut lines = section.map(Section::servers).unwrap_or_default();
        lines.retain(|line| {
            !line.options.has("backup")
                && !is_line_ignored(policy, line)
                && !line.name.starts_with(Server::ADDED_PREFIX)
        });
        let added = (report.mode == Mode::Dynamic).then(|| Options::of(preview.config.options.words()));
        let backend = preview.found.as_ref()?;
        Some(Self { evidence, preview, backend, report, policy, mode: report.mode, cfg, section, lines, added })
    }

    pub fn header(&self) -> Option<&'a Line> {
        self.section.map(|section| &section.header)
    }

    pub fn setting(&self, keywords: &str) -> Option<&'a Line> {
        self.section?.setting(keywords)
    }

    /// The line with these words, else the section that it would go in.
    pub fn line_for(&self, keywords: &str) -> Option<&'a Line> {
        self.setting(keywords).or(self.header())
    }

    /// The managed servers, as the socket shows them.
    pub fn servers(&self) -> impl Iterator<Item = &'a Server> {
        self.backend.servers.iter().filter(|server| !server.backup && !is_ignored(self.policy, server.name.as_str()))
    }

    pub fn slots(&self) -> impl Iterator<Item = &'a Server> {
        self.servers().filter(|server| server.origin == Origin::Slot)
    }

    pub fn slot_lines(&self) -> impl Iterator<Item = &ServerLine<'a>> {
        self.lines.iter().filter(|line| line.is_slot())
    }

    /// The options of the servers that the agent brings in.
    pub fn newcomers(&self) -> impl Iterator<Item = &Options<'a>> {
        self.slot_lines().map(|line| &line.options).chain(&self.added)
    }

    /// The options of every managed server, in haproxy.cfg or in `server_options`.
    pub fn all_options(&self) -> impl Iterator<Item = &Options<'a>> {
        self.lines.iter().map(|line| &line.options).chain(&self.added)
    }

    /// Each use of a server option.
    pub fn uses(&self, keyword: &str) -> impl Iterator<Item = Setting<'a>> {
        self.all_options().filter_map(move |options| options.get(keyword))
    }

    pub fn ignores(&self, line: &ServerLine<'_>) -> bool {
        is_line_ignored(self.policy, line)
    }

    /// With no source and no server to manage, the agent sends it no command.
    pub fn is_left_alone(&self) -> bool {
        !self.has_source() && self.servers().next().is_none()
    }

    /// The line of a check that seems to ask for a role.
    pub fn role_check(&self) -> Option<&'a Line> {
        roles::role_check(self.cfg?, self.section?)
    }

    pub fn has_roles(&self) -> bool {
        self.policy.checks_roles() || self.role_check().is_some()
    }

    pub fn has_backups(&self) -> bool {
        self.backend.servers.iter().any(|server| server.backup)
    }

    /// With no source, nothing will ever take the place of its one server.
    pub fn is_lone(&self) -> bool {
        !self.has_source() && self.backend.servers.len() == 1
    }

    pub fn is_http(&self) -> bool {
        self.evidence.live.catalog.backends.get(&self.preview.name).is_some_and(|proxy| proxy.http)
    }

    pub fn line_of(&self, server: &Server) -> Option<&ServerLine<'a>> {
        self.lines.iter().find(|line| line.declares(server.name.as_str()))
    }

    pub fn brings_servers_in(&self) -> bool {
        matches!(self.mode, Mode::Slots | Mode::Dynamic)
    }

    pub fn release(&self) -> (u32, u32) {
        self.evidence.live.info.version.release
    }

    pub fn has_source(&self) -> bool {
        self.preview.config.source.is_some()
    }

    /// marathon-lb writes its config, and keeps its state file.
    pub fn is_another_tools(&self) -> bool {
        self.preview.config.source.as_ref().is_some_and(SourceConfig::implies_declared)
    }
}

fn is_ignored(policy: &Policy, name: &str) -> bool {
    policy.ignore.iter().any(|glob| glob.matches(name))
}

fn is_line_ignored(policy: &Policy, line: &ServerLine<'_>) -> bool {
    let first_name = if line.is_template { format!("{}1", line.name) } else { line.name.into() };
    is_ignored(policy, &first_name)
}

/// Where a person finds an option.
pub fn home_of(setting: Setting<'_>) -> &'static str {
    if setting.line.is_some() { "this line" } else { "`server_options`" }
}
