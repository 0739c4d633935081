use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use drainward_rig::*;
use serde_json::{Value, json};

use crate::support::*;

newest_haproxy!(
    a_canary_is_promoted_through_nomads_own_services,
    a_canary_is_promoted_through_consuls_api,
    a_canary_is_promoted_through_consuls_dns,
    a_canary_waits_for_nomads_promotion,
    a_bad_canary_fails_nomads_deployment,
    permissions_and_misspelt_names_are_told_apart,
    an_agent_that_hangs_is_left,
);

const MANAGEMENT_TOKEN: &str = "00000000-0000-4000-8000-000000000001";

const ASKED_RATE: u32 = 500;

struct Nomad {
    provider: &'static str,
    _server: LabServer,
}

impl Nomad {
    /// `provider` is where its jobs register. Nothing comes back where the test does not go on.
    fn start(provider: &'static str) -> Option<Self> {
        if !rustix::process::geteuid().is_root() {
            skip("Nomad's client needs root", "run the tests as root");
            return None;
        }
        let arguments: &[&str] = if provider == "consul" { &["--consul"] } else { &[] };
        let start = || LabServer::start("run-nomad", arguments, &[("NOMAD_TOKEN", MANAGEMENT_TOKEN)]);
        in_lab(&["nomad", provider]).then(|| Self { provider, _server: start() })
    }

    fn run_job(&self, release: &str, haproxy: &Haproxy, agent: &Agent) {
        let mut command = Command::new(find_tool("nomad").unwrap());
        command.args(["job", "run", "-detach", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sources/web.nomad.hcl")]);
        command.env("NOMAD_ADDR", "http://127.0.0.1:4646").env("NOMAD_TOKEN", MANAGEMENT_TOKEN);
        command.env("NOMAD_VAR_release", release).env("NOMAD_VAR_provider", self.provider);
        command.env("NOMAD_VAR_haproxy", haproxy.version().program()).env("NOMAD_VAR_agent", agent.url());
        command.env("NOMAD_VAR_status", if release == "bad" { "500" } else { "200" });
        command.env("NOMAD_VAR_drainward", drainward().get_program());
        Process::spawn("nomad job run", &command).finish().succeeded();
    }

    #[track_caller]
    fn call(&self, method: &str, path: &str, body: Value) -> Value {
        let (address, token) = (SocketAddr::from(([127, 0, 0, 1], 4646)), format!("X-Nomad-Token: {MANAGEMENT_TOKEN}"));
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let response = http_request(address, method, &format!("/v1/{path}"), &[&token], &body).unwrap();
        assert_eq!(response.status, 200, "{path}: {}", response.body);
        serde_json::from_str(&response.body).unwrap_or_default()
    }

    /// Waits until the deployment of this version of the job has two healthy allocations, and gives its ID.
    fn until_healthy(&self, job_version: u64) -> String {
        until_some("the deployment is healthy", || {
            let deployment = self.call("GET", "job/web/deployment", Value::Null);
            let done = deployment["JobVersion"] == job_version && deployment["TaskGroups"]["web"]["HealthyAllocs"] == 2;
            done.then(|| deployment["ID"].as_str().unwrap().to_owned())
        })
    }

    fn ended_allocations(&self) -> usize {
        let all = self.call("GET", "job/web/allocations", Value::Null);
        all.as_array().unwrap().iter().filter(|allocation| allocation["ClientStatus"] == "complete").count()
    }

    fn allow(&self, capabilities: &[&str]) {
        let rules = format!(r#"namespace "default" {{ capabilities = {capabilities:?} }}"#);
        self.call("POST", "acl/policy/least", json!({ "Name": "least", "Rules": rules }));
    }

    /// A token with no more than the manual asks for.
    fn least_token(&self) -> String {
        self.allow(&["read-job"]);
        let token = self.call("POST", "acl/token", json!({ "Type": "client", "Policies": ["least"] }));
        token["SecretID"].as_str().unwrap().to_owned()
    }
}

/// One promotion, seen by `web` and by `bare`, which has no floor and no drain. Gives the agent's log.
fn promote_a_canary(version: Version, nomad: &Nomad, source: &str) -> String {
    // At these checks a new server takes half a second to prove, as it does on a real balancer.
    let lines = format!("{STICKY}{}", slots(8).replace(CHECK, "check inter 500ms rise 2 fall 2"));
    let haproxy = Haproxy::setup(version).backend("web", &lines).backend("bare", &lines).start();
    let tables = format!("[backend.web]\n{source}\nsession_idle = '3s'\n[backend.bare]\n{source}\n{NO_GUARANTEES}");
    let agent = Agent::setup(&haproxy).env("NOMAD_TOKEN", nomad.least_token()).start(&tables);
    nomad.run_job("v1", &haproxy, &agent);
    nomad.until_healthy(0);
    nomad.run_job("v2", &haproxy, &agent);
    let deployment = nomad.until_healthy(1);
    let [(newcomers, regulars), (bare_newcomers, bare_regulars)] =
        [("web", ASKED_RATE), ("bare", 100)].map(|(backend, rate)| {
            agent.until_count(backend, "serving", 2);
            let front = haproxy.front(backend);
            let regulars = ["v1-0", "v1-1"].map(|app| Client::stuck_to(front, app));
            (Load::newcomers_like(&Client::new(front), "/", rate), Load::regulars(regulars, Duration::from_millis(50)))
        });
    assert_eq!(newcomers.next(200).apps(), ["v1-0", "v1-1"]);

    let promotion = json!({ "DeploymentID": deployment, "All": true });
    nomad.call("POST", &format!("deployment/promote/{deployment}"), promotion);

    agent.until_count("web", "draining", 2);
    agent.until_count("web", "serving", 2);
    assert_eq!(newcomers.next(200).apps(), ["v2-0", "v2-1"]);
    until("sessions are lost without the drain", || bare_regulars.tally().lost_sessions > 0);
    assert!(bare_newcomers.stop().failures() > 0, "no request failed without the floor");
    regulars.next(10);
    assert_eq!(regulars.stop().assert_clean().apps(), ["v1-0", "v1-1"]);
    until("the old allocations have ended", || nomad.ended_allocations() == 2);
    let rate = newcomers.rate();
    println!("{} newcomers, at {rate:.0} a second", newcomers.stop().assert_clean().total());
    agent.log()
}

fn a_canary_is_promoted_through_nomads_own_services(version: Version) {
    let Some(nomad) = Nomad::start("nomad") else { return };
    let log = promote_a_canary(version, &nomad, "source.nomad = { service = 'web', tag = 'live' }");
    assert!(log.contains("terminating"), "a stopping allocation only vanished: {log}");
}

fn a_canary_is_promoted_through_consuls_api(version: Version) {
    let Some(nomad) = Nomad::start("consul") else { return };
    promote_a_canary(version, &nomad, "source.consul = { service = 'web', tag = 'live' }");
}

fn a_canary_is_promoted_through_consuls_dns(version: Version) {
    let Some(nomad) = Nomad::start("consul") else { return };
    promote_a_canary(
        version,
        &nomad,
        "source.dns = { srv = 'live.web.service.consul', nameservers = ['127.0.0.1:8600'] }",
    );
}

/// `v1` serves, under a canary that works together with Nomad's deployments.
fn with_deployments(version: Version, nomad: &Nomad) -> (Haproxy, Agent) {
    let haproxy = balancer(version, &["web"]);
    let agent = Agent::setup(&haproxy).env("NOMAD_TOKEN", nomad.least_token()).start(
        "[backend.web]
        source.nomad = { service = 'web', deployments = true }
        session_idle = '100ms'
        strategy = 'canary'
        rollout = { steps = [50], step_time = '1s', verify_for = '1s', min_requests = 20 }",
    );
    nomad.run_job("v1", &haproxy, &agent);
    nomad.until_healthy(0);
    agent.until_count("web", "serving", 2);
    (haproxy, agent)
}

fn a_canary_waits_for_nomads_promotion(version: Version) {
    let Some(nomad) = Nomad::start("nomad") else { return };
    let (haproxy, agent) = with_deployments(version, &nomad);
    let load = Load::newcomers(haproxy.front("web"));

    nomad.run_job("v2", &haproxy, &agent);
    let deployment = nomad.until_healthy(1);
    agent.until_count("web", "serving", 4);
    agent.until_status("the step has had its time", |status| {
        status.backend("web")["rollout"].to_string().contains("the orchestrator to promote web@1")
    });
    assert_eq!(load.next(100).apps(), ["v1-0", "v1-1", "v2-0", "v2-1"]);

    nomad.call("POST", &format!("deployment/promote/{deployment}"), json!({ "DeploymentID": deployment, "All": true }));
    until("the old allocations have ended", || nomad.ended_allocations() == 2);
    assert_eq!(load.next(20).apps(), ["v2-0", "v2-1"]);
    load.stop().assert_clean();
}

fn a_bad_canary_fails_nomads_deployment(version: Version) {
    let Some(nomad) = Nomad::start("nomad") else { return };
    let (haproxy, mut agent) = with_deployments(version, &nomad);
    let load = Load::newcomers(haproxy.front("web"));
    let status = || nomad.call("GET", "job/web/deployment", Value::Null)["Status"].clone();

    nomad.run_job("bad", &haproxy, &agent);
    agent.until_warning("web", "give the token `submit-job`");
    assert_eq!(status(), "running");
    assert!(load.stop().failures() > 0);
    let load = Load::newcomers(haproxy.front("web"));

    agent.kill();
    nomad.allow(&["read-job", "submit-job"]);
    agent.start();
    until("the deployment has failed", || status() == "failed");
    until("the canaries have ended", || nomad.ended_allocations() == 2);
    agent.until_status("all is well", |status| status.backend("web")["warnings"] == json!([]));
    load.next(20);
    assert_eq!(load.stop().assert_clean().apps(), ["v1-0", "v1-1"]);
}

fn permissions_and_misspelt_names_are_told_apart(version: Version) {
    let Some(nomad) = Nomad::start("nomad") else { return };
    let haproxy = balancer(version, &["web", "service", "namespace"]);
    let mut agent = Agent::setup(&haproxy).env("NOMAD_TOKEN", nomad.least_token()).stopped(&format!(
        "[backend]
        web.source.nomad = {{ service = 'web', token_file = 'token', urls = ['http://{}', 'http://127.0.0.1:4646'] }}
        service.source.nomad = {{ service = 'wbe' }}
        namespace.source.nomad = {{ service = 'web', namespace = 'other' }}",
        free_address()
    ));
    replace_file(&agent.dir().join("token"), "0badc0de-0000-4000-8000-000000000000");
    agent.start();
    nomad.run_job("v1", &haproxy, &agent);

    agent.until_warning("service", "no service `wbe` (did you mean `web`?)");
    agent.until_error("namespace", "403 Forbidden (Permission denied); give a token with `read-job`");
    agent.until_error("web", "403 Forbidden");
    agent.cli(&["check"]).exited(1).saying("did you mean `web`?").saying("give a token with `read-job`");
    replace_file(&agent.dir().join("token"), nomad.least_token());

    agent.until_count("web", "serving", 2);
    assert_eq!(agent.status().servers("web")[0]["version"], "web@0");
    assert_eq!(Load::newcomers(haproxy.front("web")).next(20).apps(), ["v1-0", "v1-1"]);
}

fn an_agent_that_hangs_is_left(version: Version) {
    let Some(nomad) = Nomad::start("nomad") else { return };
    let relay = Relay::to("127.0.0.1:4646");
    let haproxy = balancer(version, &["web"]);
    let urls = [format!("http://{}", relay.address), "http://127.0.0.1:4646".into()];
    let agent = Agent::setup(&haproxy)
        .env("NOMAD_TOKEN", nomad.least_token())
        .start(&format!("[backend.web]\nsource.nomad = {{ service = 'web', urls = {urls:?} }}"));
    agent.until_answering("web");

    relay.hang();
    nomad.run_job("1", &haproxy, &agent);

    agent.until_logged(&["WARN", &format!("moves from {} to {}", urls[0], urls[1])]);
    agent.until_count("web", "serving", 2);
    assert_eq!(Load::newcomers(haproxy.front("web")).next(20).assert_clean().apps().len(), 2);
}
