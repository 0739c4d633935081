//! Orders over the network: tokens, TLS, and peers that prove themselves.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread};

use drainward_rig::*;
use tempfile::TempDir;

use crate::fleet_orders::until_all_are_heard;
use crate::fleets::{replica, serve, until_all};
use crate::lab::*;

newest_haproxy!(
    no_order_passes_without_the_right_token,
    a_token_gives_every_order_in_its_backends,
    a_token_is_read_again_and_never_shown,
    guessing_is_slowed_and_locks_nobody_out,
    a_browser_gives_no_order,
    with_tls_orders_need_it_and_certificates_are_renewed,
    orders_come_only_from_peers_that_prove_themselves,
    peers_are_asked_over_tls,
    check_names_weak_set_ups,
);

pub const SHOP: &str = "shop-7f3a9c1e5b2d8f604a1c";
const BLOG: &str = "blog-0d4e8b2a6c9f13577e2b";
const WRONG: &str = "none-5c1f7d3b9e0a24688d4f";
const DRAIN: &str = r#"{"command": "drain", "targets": ["shop-web/one"]}"#;

/// Two teams' backends. Each has a server that is drained, and both have the machine `shared`.
struct Site {
    agent: Agent,
    haproxy: Haproxy,
    apps: [App; 5],
    tables: String,
}

impl Site {
    fn stopped(version: Version, agent_keys: &str) -> Self {
        let on_localhost = |name| App::start_at(name, free_address_on([127, 0, 0, 1].into()));
        let apps = ["one", "two", "three", "shared", "post"].map(on_localhost);
        let haproxy = Haproxy::setup(version)
            .backend("shop-web", &declared(&apps[..4]))
            .backend("blog", &declared(&apps[3..]))
            .start();
        let setup = Agent::setup(&haproxy).agent_key(agent_keys);
        let listed = apps[..4]
            .iter()
            .map(|app| format!("- {{ address: 'localhost:{}', name: {}-pod }}\n", app.address().port(), app.name()));
        let tables = "[backend.shop-web]\nsource.file.path = 'shop.yaml'\nmin_capacity = 1\nsession_idle = '0s'\n\
             strategy = 'canary'\n[backend.blog]\n\
             [access.shop]\ntoken_file = 'shop.token'\nbackends = ['shop-*']\n\
             [access.blog]\ntoken_file = 'blog.token'\nbackends = ['blog']\n";
        let agent = setup.stopped(tables);
        replace_file(&agent.dir().join("shop.yaml"), listed.collect::<String>());
        for (name, token) in [("shop", SHOP), ("blog", BLOG), ("wrong", WRONG)] {
            replace_file(&agent.dir().join(format!("{name}.token")), format!("{token}\n"));
        }
        Self { agent, haproxy, apps, tables: tables.into() }
    }

    fn start(version: Version, agent_keys: &str) -> Self {
        let mut site = Self::stopped(version, agent_keys);
        site.agent.start();
        site.agent.until_status("all are proven", |it| {
            it.backend("shop-web")["proven"] == 4 && it.backend("blog")["proven"] == 2
        });
        site
    }

    fn token_file(&self, name: &str) -> PathBuf {
        self.agent.dir().join(format!("{name}.token"))
    }

    /// As a pipeline gives it, with no config.
    fn order(&self, url: &str, token: Option<&str>, arguments: &[&str]) -> Finished {
        let mut command = drainward();
        command.args(arguments).args(["--agent", url]).env_remove("DRAINWARD_TOKEN");
        token.into_iter().for_each(|name| _ = command.arg("--token-file").arg(self.token_file(name)));
        Process::spawn("an order", &command).finish()
    }

    fn post(&self, headers: &[&str]) -> Response {
        let headers = [headers, &["Content-Type: application/json"]].concat();
        http_request(self.agent.address(), "POST", "/v1/order", &headers, DRAIN).unwrap()
    }

    /// All that an order could change.
    fn state(&self) -> String {
        let status = self.agent.status();
        let of = |name: &str| {
            let (backend, servers) = (status.backend(name), status.servers(name).iter());
            let orders: Vec<_> = servers.map(|server| (&server["phase"], &server["order"])).collect();
            format!("{:?} {} {} {orders:?}", settings(&self.haproxy, name), backend["paused"], backend["rollout"])
        };
        let history = self.agent.get("/v1/history").body;
        format!("{} {} {}", of("shop-web"), of("blog"), history.matches("\"order\"").count())
    }

    fn refusals(&self) -> usize {
        let metrics = self.agent.get("/metrics").body;
        metrics.lines().find_map(|line| line.strip_prefix("drainward_orders_refused_total ")).unwrap().parse().unwrap()
    }
}

fn no_order_passes_without_the_right_token(version: Version) {
    let site = Site::start(version, "");
    site.agent.cli(&["drain", "two", "--wait"]).succeeded();
    let mut orders: Vec<Vec<String>> = Vec::new();
    for (command, app) in [("drain", &site.apps[0]), ("undrain", &site.apps[1])] {
        let (name, address) = (app.name(), app.address());
        let forms =
            [name.into(), format!("{name}-pod"), address.to_string(), address.ip().to_string(), "localhost".into()];
        let forms = forms.into_iter().flat_map(|form| [format!("shop-web/{form}"), form]);
        let globs = [format!("shop-*/{name}"), "*".into(), "shop-web/*".into()];
        orders.extend(forms.chain(globs).map(|target| vec![command.into(), target]));
    }
    let others = [
        "drain shared --force --now",
        "pause",
        "pause --fleet",
        "pause shop-web",
        "pause shop-web --fleet",
        "resume",
        "resume shop-web --fleet",
        "promote shop-web",
        "promote shop-web --step",
        "rollback shop-web",
        "reload",
    ];
    orders.extend(others.map(|line| line.split(' ').map(String::from).collect()));
    let (before, load) = (site.state(), Load::newcomers(site.haproxy.front("shop-web")));

    for order in &orders {
        let order: Vec<&str> = order.iter().map(String::as_str).collect();
        // No order takes a glob, so one that names no backend finds nothing.
        let finds_nothing = order.iter().any(|word| word.contains('*') && !word.starts_with("shop-web/"));
        let beyond = if finds_nothing { "no server" } else { "the token is only for blog" };
        for (token, why) in [(None, "needs a token"), (Some("wrong"), "no such token"), (Some("blog"), beyond)] {
            site.order(&site.agent.url(), token, &order).exited(1).saying(why);
            assert_eq!(site.state(), before, "{order:?} with {token:?}");
        }
    }
    site.order(&site.agent.url(), Some("blog"), &["pause", "shop-*"]).exited(2);

    assert!(site.refusals() >= 3 * orders.len() - 4);
    load.stop().assert_clean();
}

fn a_token_gives_every_order_in_its_backends(version: Version) {
    let site = Site::start(version, "");
    let order = |arguments: &[&str]| site.order(&site.agent.url(), Some("shop"), arguments);
    let load = Load::newcomers(site.haproxy.front("shop-web"));

    order(&["drain", "one", "--wait", "--reason", "release 7"]).succeeded();
    site.apps[0].stop();
    site.agent.cli(&["history"]).succeeded().saying("shop (token, from 127.0.0.1)").saying("release 7");
    site.apps[0].listen();
    order(&["undrain", "one", "--wait"]).succeeded();
    order(&["drain", "shared"]).exited(1).saying("reaches blog");
    order(&["drain", "shop-web/shared", "--wait"]).succeeded().saying("still serves as blog/shared");
    order(&["pause", "shop-web"]).succeeded();
    order(&["resume", "shop-web"]).succeeded();
    order(&["reload"]).exited(1).saying("reaches every backend");

    site.agent.write_config(&site.tables.replace("['shop-*']", "['*']"));
    site.agent.cli(&["reload"]).succeeded();
    let mut from_variable = drainward();
    from_variable.args(["reload", "--agent", &site.agent.url()]).env("DRAINWARD_TOKEN", SHOP);
    Process::spawn("reload", &from_variable).finish().succeeded();

    site.agent.write_config(site.tables.split("[access").next().unwrap());
    order(&["reload"]).succeeded();
    order(&["pause"]).exited(1).saying("takes no orders");
    load.stop().assert_clean();
}

fn a_token_is_read_again_and_never_shown(version: Version) {
    let mut site = Site::start(version, "");
    let pause = |token: &str| site.post(&[&format!("Authorization: Bearer {token}")]).status;
    assert_eq!((pause(SHOP), pause(WRONG)), (200, 401));
    replace_file(&site.token_file("shop"), format!("\u{feff}{WRONG}\r\n"));
    assert_eq!((pause(SHOP), pause(WRONG)), (401, 200));
    replace_file(&site.token_file("shop"), "short-7f3a9c");
    assert_eq!((pause("short-7f3a9c"), pause(WRONG), pause("")), (401, 401, 401));
    site.agent.until_logged(&["[access.shop]", "too short"]);
    let refused = site.agent.cli(&["reload"]).exited(2).saying("too short");
    let mistaken = site.agent.cli(&["pause", "--agent", &site.agent.url(), "--token-file", SHOP]).exited(2);

    let pages =
        ["/v1/status", "/v1/history", "/v1/peer", "/page.json", "/metrics"].map(|path| site.agent.get(path).body);
    site.agent.kill();
    let at_start = site.agent.cli(&["run"]).exited(2).saying("too short");
    let files =
        fs::read_dir(site.agent.state_dir()).unwrap().filter_map(|file| fs::read_to_string(file.unwrap().path()).ok());
    let shown = format!("{} {refused} {mistaken} {at_start} {pages:?} {}", site.agent.log(), files.collect::<String>());
    assert!(shown.contains("shop (token"));
    assert!(!["7f3a9c", "5c1f7d", "0d4e8b"].iter().any(|part| shown.contains(part)), "{shown}");
}

fn guessing_is_slowed_and_locks_nobody_out(version: Version) {
    let site = Site::start(version, "");
    let (address, is_over) = (site.agent.address(), AtomicBool::new(false));
    let guess = || {
        let mut answers: Vec<u16> = Vec::new();
        until("the test is over", || {
            let header = format!("Authorization: Bearer {WRONG}");
            answers.push(http_request(address, "POST", "/v1/order", &[&header], DRAIN).unwrap().status);
            is_over.load(Ordering::SeqCst)
        });
        answers
    };
    let began = std::time::Instant::now();
    let answers: Vec<u16> = thread::scope(|scope| {
        let guessers = [(); 4].map(|()| scope.spawn(guess));
        until("many guesses have been made", || site.refusals() > 200);
        site.agent.cli(&["drain", "one", "--wait"]).succeeded();
        is_over.store(true, Ordering::SeqCst);
        guessers.into_iter().flat_map(|guesser| guesser.join().unwrap()).collect()
    });

    let count = |code: u16| answers.iter().filter(|answer| **answer == code).count();
    assert!(count(401) as f64 <= 11.0 + 5.0 * began.elapsed().as_secs_f64(), "{} guesses were tried", count(401));
    assert_eq!((count(401) + count(429), site.refusals()), (answers.len(), answers.len()));
    assert!(site.agent.log().matches("an order is refused").count() as u64 <= 1 + began.elapsed().as_secs() / 10);
    site.order(&site.agent.url(), Some("shop"), &["undrain", "one"]).succeeded();
}

fn a_browser_gives_no_order(version: Version) {
    let site = Site::start(version, "");
    let before = site.state();
    let asking = ["Origin: https://other.example", "Access-Control-Request-Method: POST"];
    let preflight = http_request(site.agent.address(), "OPTIONS", "/v1/order", &asking, "").unwrap();
    assert_eq!(preflight.header("access-control-allow-origin"), None);
    assert_eq!(site.post(&[asking[0], &format!("Authorization: Bearer {SHOP}")]).status, 403);
    assert_eq!(site.post(&[&format!("Cookie: token={SHOP}")]).status, 401);
    assert_eq!(site.state(), before);
}

fn install(pki: &Pki, folder: &Path) {
    for (from, to) in [("localhost.key", "agent.key"), ("localhost.pem", "agent.pem"), ("ca.pem", "ca.pem")] {
        replace_file(&folder.join(to), fs::read_to_string(pki.file(from)).unwrap());
    }
}

fn tls_keys(folder: &TempDir) -> String {
    let [cert, key, ca] = ["agent.pem", "agent.key", "ca.pem"].map(|name| folder.path().join(name));
    format!("tls = {{ cert_file = {cert:?}, key_file = {key:?}, ca_file = {ca:?} }}")
}

fn with_tls_orders_need_it_and_certificates_are_renewed(version: Version) {
    let ([first, second], folder) = ([(); 2].map(|()| Pki::signing(&["localhost"])), TempDir::new().unwrap());
    install(&first, folder.path());
    let site = Site::start(version, &tls_keys(&folder));
    let url = format!("https://localhost:{}", site.agent.address().port());
    let trusting = |pki: &Pki| {
        site.order(&url, Some("shop"), &["drain", "one", "--wait", "--ca-file", pki.file("ca.pem").to_str().unwrap()])
    };
    let refused = |pki: &Pki| {
        let ca_file = pki.file("ca.pem");
        let arguments = ["drain", "two", "--ca-file", ca_file.to_str().unwrap()];
        site.order(&url, Some("shop"), &arguments).exited(1).saying("give --ca-file");
    };

    site.order(&site.agent.url(), Some("shop"), &["drain", "two"]).exited(1).saying("only over TLS");
    trusting(&first).succeeded();
    refused(&second);
    site.agent.cli(&["status", "--agent", &url]).succeeded();

    replace_file(&folder.path().join("agent.key"), fs::read_to_string(second.file("localhost.key")).unwrap());
    trusting(&first).succeeded();
    site.agent.until_logged(&["keeps its last certificate"]);
    install(&second, folder.path());
    trusting(&second).succeeded();
    refused(&first);
    assert_eq!(site.agent.status().phase("shop-web", &site.apps[1]), "serving");
}

fn orders_come_only_from_peers_that_prove_themselves(version: Version) {
    let (apps, addresses) = (started::<3>("app"), [(); 3].map(|()| free_address()));
    let keys = format!("peers = {:?}\npeer_token_file = 'peer.token'", addresses.map(|address| address.to_string()));
    let mut labs =
        addresses.map(|address| replica(Plan::slots(version.clone()).toml_key("min_capacity", "1"), address, &keys));
    let give = |lab: &Lab, token: &str| replace_file(&lab.agent.dir().join("peer.token"), token);
    labs.iter().zip([SHOP, SHOP, WRONG]).for_each(|(lab, token)| give(lab, token));
    serve(&mut labs, &apps);
    labs[0].agent.until_status("it warns", |status| status.0["warnings"].to_string().contains("has not proven itself"));

    labs[2].agent.cli(&["drain", "app3"]).succeeded().saying("has not proven itself");
    labs[0].agent.cli(&["drain", "app1"]).succeeded();

    until_all(&labs[..2], &apps[..1], "draining");
    labs[1].settle(&apps[1..], "serving");
    labs[2].until(&apps[..1], "serving");
    give(&labs[2], SHOP);
    ["app1", "app3"].into_iter().for_each(|app| drop(labs[1].agent.cli(&["wait", "--drained", app]).succeeded()));
}

fn peers_are_asked_over_tls(version: Version) {
    let (apps, addresses) = (started::<2>("app"), [(); 2].map(|()| free_address()));
    let [pki, other] = [(); 2].map(|()| Pki::signing(&["localhost"]));
    let folders = [(); 2].map(|()| TempDir::new().unwrap());
    folders.iter().for_each(|folder| install(&pki, folder.path()));
    let mut labs = [0, 1].map(|own| {
        let keys = format!("peers = ['localhost:{}']\n{}", addresses[1 - own].port(), tls_keys(&folders[own]));
        replica(Plan::slots(version.clone()), addresses[own], &keys)
    });
    serve(&mut labs, &apps);
    until_all_are_heard(&labs);
    labs[0].agent.cli(&["drain", "app1", "--wait"]).succeeded();
    labs[0].agent.cli(&["why", "app1"]).succeeded().saying("localhost:");

    replace_file(&folders[0].path().join("ca.pem"), fs::read_to_string(other.file("ca.pem")).unwrap());
    labs[0].agent.until_status("it distrusts the peer", |status| status.0["peers"].to_string().contains("certificate"));
    labs[0].agent.cli(&["wait", "--drained", "app1", "--timeout", "200ms"]).exited(3);
}

fn check_names_weak_set_ups(version: Version) {
    let site = Site::stopped(version, "");
    let config = fs::read_to_string(site.agent.config_path()).unwrap();
    let findings = |listen: &str, keys: &str| {
        let listen = format!("listen = '{listen}'\n{keys}");
        replace_file(
            &site.agent.config_path(),
            config.replace(&format!("listen = \"{}\"", site.agent.address()), &listen),
        );
        let findings = site.agent.cli(&["check", "--json"]).json()["findings"].as_array().unwrap().clone();
        let named = findings.iter().map(|it| format!("{} {}", it["level"], it["code"]).replace('"', ""));
        named.filter(|it| it.contains("access") || it.contains("peer-proof")).collect::<Vec<_>>().join(", ")
    };
    let (pki, folder) = (Pki::signing(&["localhost"]), TempDir::new().unwrap());
    install(&pki, folder.path());
    let peers = format!("peers = ['{}']\n", free_address());

    assert_eq!(findings("127.0.0.1:9180", ""), "");
    assert_eq!(findings("0.0.0.0:9180", ""), "warning access-tls");
    assert_eq!(findings("0.0.0.0:9180", &(peers.clone() + &tls_keys(&folder))), "");
    assert_eq!(findings("127.0.0.1:9180", &peers), "warning peer-proof");
    assert_eq!(findings("127.0.0.1:9180", &(peers + "peer_token_file = 'wrong.token'")), "");
    assert_eq!(findings("127.0.0.1:9180", "peer_token_file = 'shop.token'"), "error access");
    assert_eq!(findings("127.0.0.1:9180", "tls.cert_file = 'shop.token'"), "error access");
}
