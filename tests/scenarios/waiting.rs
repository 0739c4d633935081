//! `wait`, and its HTTP twin: "may I stop?" and "am I in?"

use std::thread;

use drainward_rig::*;

use crate::lab::*;

each_way!(a_process_stopped_on_a_yes_costs_no_request);
each_haproxy!(a_timeout_exits_3_and_says_what_is_missing);
newest_haproxy!(
    up_is_yes_once_the_server_takes_clients,
    a_target_can_be_named_in_many_ways,
    a_target_without_a_backend_means_all_of_them,
    unknown_targets,
    a_wait_outlasts_the_agent,
    an_haproxy_that_cannot_be_asked_is_never_a_yes,
    the_long_poll_answers_408_then_200,
);

fn a_process_stopped_on_a_yes_costs_no_request(plan: Plan) {
    let (old, new) = (started::<3>("old"), not_yet_listening::<3>("new"));
    let lab = plan.key("session_idle", "0s").serving(&old);
    let client = Client::new(lab.front());
    let loads = [("/", 200), ("/slow/300", 20)].map(|(path, rate)| Load::newcomers_like(&client, path, rate));
    let download = client.stranger().download();

    thread::scope(|scope| {
        for app in &old {
            let mut wait = lab.agent.spawn_cli(&["wait", "--drained", app.name(), "--timeout", "30s"]);
            scope.spawn(move || {
                let finished = wait.finish_whenever();
                app.stop();
                finished.succeeded();
            });
        }
        lab.publish(replacing(&old, &new));
        lab.until(&old, "held");
        new.iter().for_each(App::listen);
        until("two have stopped", || old.iter().filter(|app| !app.is_listening()).count() >= 2);
        holds_for(A_WHILE, "the download runs", || download.is_running());
        old.iter().for_each(App::end_downloads);
    });

    download.outcome().served_by();
    for load in loads {
        load.next(4);
        load.stop().assert_clean();
    }
    lab.assert_never_reloaded();
}

fn a_timeout_exits_3_and_says_what_is_missing(version: Version) {
    let (old, new) = (App::start("old"), App::stopped("new"));
    let lab = Plan::slots(version).serving([&old]);
    let _websocket = Client::new(lab.front()).websocket();
    let timed_out =
        |question, target, reason| lab.agent.times_out_saying(&["wait", question, target, "--timeout", "1s"], reason);

    timed_out("--drained", "old", "serving");
    lab.publish([terminating(&old), ready(&new)]);
    lab.until([&old], "held");
    timed_out("--drained", "old", "UP");
    timed_out("--up", "new", "joining");
    new.listen();
    lab.until([&old], "draining");
    timed_out("--drained", "old", "1 connection");
}

fn up_is_yes_once_the_server_takes_clients(version: Version) {
    let (old, new) = (App::start("old"), App::stopped("new"));
    let lab = Plan::slots(version).serving([&old]);
    let mut wait = lab.agent.spawn_cli(&["wait", "--up", &new.address().to_string()]);

    holds_for(A_WHILE, "it waits for an address that is not listed yet", || wait.is_running());
    lab.publish([ready(&old), ready(&new)]);
    holds_for(A_WHILE, "it waits for a check to pass", || wait.is_running());
    new.listen();

    wait.finish_whenever().succeeded();
    assert!(lab.row(&new).takes_new_clients());
}

fn a_target_can_be_named_in_many_ways(version: Version) {
    let [gone, staying] = ["gone", "staying"].map(App::start);
    let lab = Plan::slots(version).serving([&gone, &staying]);
    lab.publish([terminating(&gone), ready(&staying)]);
    lab.until([&gone], "retired");

    for (app, code) in [(&gone, 0), (&staying, 3)] {
        let (address, ip) = (app.address().to_string(), app.address().ip().to_string());
        let targets = [&address, &ip, app.name(), &lab.server_name(app), &format!("web/{address}"), "self"];
        let waits = targets.map(|target| {
            let mut command = lab.agent.command(&["wait", "--must-exist", "--timeout", "2s", "--drained", target]);
            Process::spawn(target, command.env("POD_IP", &ip))
        });
        waits.into_iter().for_each(|mut wait| drop(wait.finish().exited(code)));
    }
    Process::spawn("wait", drainward().args(["wait", "--drained", "gone", "--agent", &lab.agent.url()]))
        .finish()
        .succeeded();
}

fn a_target_without_a_backend_means_all_of_them(version: Version) {
    let [old, new] = ["old", "new"].map(App::start);
    let haproxy = Haproxy::setup(version).backend("web", &slots(2)).backend("api", &slots(2)).start();
    let file = EndpointsFile::listing([ready(&old)]);
    let tables = format!("[defaults]\nsession_idle = \"100ms\"\n[backend.web]\n{0}[backend.api]\n{0}", file.source());
    let agent = Agent::setup(&haproxy).start(&tables);
    agent.cli(&["wait", "--up", &old.address().to_string()]).succeeded();
    agent.until_phase("api", [&old], "serving");
    let websocket = Client::new(haproxy.front("api")).websocket();

    file.publish([terminating(&old), ready(&new)]);

    agent.cli(&["wait", "--drained", "web/old"]).succeeded();
    agent.times_out_saying(&["wait", "--drained", "old", "--timeout", "1s"], "api");
    drop(websocket);
    agent.cli(&["wait", "--drained", "old"]).succeeded();
}

fn unknown_targets(version: Version) {
    let app = App::start("app");
    let mut lab = Plan::slots(version).before_the_agent();
    lab.agent.start();
    let stranger = App::stopped("stranger").address().to_string();
    lab.agent.times_out_saying(&["wait", "--drained", &stranger, "--timeout", "1s"], "source");

    lab.publish([ready(&app)]);
    lab.until([&app], "serving");

    lab.agent.cli(&["wait", "--drained", &stranger]).succeeded().saying(&stranger);
    lab.agent.cli(&["wait", "--drained", &stranger, "--must-exist"]).exited(1).saying(&stranger);
    lab.agent.cli(&["wait", "--drained", "wbe/app"]).exited(1).saying("wbe");
    lab.agent.cli(&["wait", "--drained", "web/no_such_server"]).exited(1).saying("no_such_server");
    lab.agent.cli(&["wait"]).exited(2);
}

fn a_wait_outlasts_the_agent(version: Version) {
    let [old, new] = ["old", "new"].map(App::start);
    let mut lab = Plan::slots(version).serving([&old]);
    let mut early = lab.agent.spawn_cli(&["wait", "--drained", "old"]);
    holds_for(A_WHILE, "it waits", || early.is_running());

    lab.agent.kill();
    let mut late = lab.agent.spawn_cli(&["wait", "--drained", "old"]);
    lab.publish([terminating(&old), ready(&new)]);
    holds_for(A_WHILE, "both wait", || early.is_running() && late.is_running());
    lab.agent.start();

    early.finish().succeeded();
    late.finish().succeeded();
    assert!(lab.row(&old).in_maint());
}

fn an_haproxy_that_cannot_be_asked_is_never_a_yes(version: Version) {
    let [old, new] = ["old", "new"].map(App::start);
    let mut lab = Plan::slots(version).serving([&old]);
    lab.publish([terminating(&old), ready(&new)]);
    lab.until([&old], "retired");

    lab.haproxy.stop();

    lab.agent.times_out_saying(&["wait", "--drained", "old", "--timeout", "1s"], "HAProxy");
}

fn the_long_poll_answers_408_then_200(version: Version) {
    let [old, new] = ["old", "new"].map(App::start);
    let lab = Plan::slots(version).serving([&old]);
    let not_yet = lab.agent.get("/v1/wait?drained=old&timeout=200ms");
    assert!(not_yet.status == 408 && not_yet.body.contains("serving"), "{not_yet:?}");
    assert_eq!(lab.agent.get("/v1/wait?up=old&timeout=5s").status, 200);
    assert_eq!(lab.agent.get("/v1/wait?timeout=1s").status, 400);
    assert_eq!(lab.agent.get("/v1/wait?drained=old&timeout=soon").status, 400);

    thread::scope(|scope| {
        let poll = scope.spawn(|| lab.agent.get("/v1/wait?drained=old&timeout=25s"));
        holds_for(A_WHILE, "the poll is open", || !poll.is_finished());
        lab.publish([terminating(&old), ready(&new)]);
        assert_eq!(poll.join().unwrap().status, 200);
    });
    assert!(lab.row(&old).in_maint());
}
