//! The live page, in a real browser. With `DRAINWARD_SCREENSHOTS=FOLDER`, the tests leave pictures there.

use std::time::{Duration, Instant};

use base64::Engine;
use drainward_rig::*;

use crate::lab::*;
use crate::rollouts::{both_versions, of_version, with_strategy};

newest_haproxy!(it_follows_a_deploy, names_stay_text, it_finds_one_of_500_backends_by_keyboard);

const TAB: &str = "\u{e004}";
const ENTER: &str = "\u{e007}";

fn browser() -> Option<Browser> {
    let browser = in_own_network().then(Browser::start)??;
    browser.set_screen(1200, 1000, "light");
    Some(browser)
}

fn photograph(browser: &Browser, name: &str) {
    let Some(folder) = std::env::var_os("DRAINWARD_SCREENSHOTS") else { return };
    let picture = base64::prelude::BASE64_STANDARD.decode(browser.screenshot()).unwrap();
    std::fs::write(std::path::Path::new(&folder).join(format!("{name}.png")), picture).unwrap();
}

fn assert_fits_a_phone(browser: &Browser, name: &str) {
    browser.set_screen(360, 1400, "dark");
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth"), true);
    photograph(browser, name);
    browser.set_screen(1200, 1000, "light");
}

fn it_follows_a_deploy(version: Version) {
    let Some(browser) = browser() else { return };
    let (old, new) = (started::<3>("blue-"), not_yet_listening::<3>("green-"));
    let rollout = "steps = [25, \"pause\", 50], step_time = \"2s\", verify_for = \"1s\", min_requests = 20";
    let mut lab =
        with_strategy(Plan::slots(version).sticky(), "canary", rollout).key("session_idle", "1s").before_the_agent();
    lab.publish(of_version(&old, "v1", ready));
    lab.agent.start();
    lab.until(&old, "serving");
    let users = Load::visitors(lab.front(), 20, Duration::from_millis(100), 5..=15);
    browser.open(&lab.agent.url());
    browser.until_shown("#attention", "Nothing needs a person. No deploy is under way");
    browser.until_shown("#backends", "3 serving");

    lab.publish(both_versions(&old, &new));
    browser.until_shown("#backends", "waiting for its check to pass");
    for app in &new {
        app.listen();
        users.next(100);
    }
    browser.until_shown("#attention", "web: v2 waits for drainward promote --step");
    browser.until_shown("#backends", "v2 is at step 2, with 25% of new clients");
    browser.until_shown("#backends", "Errors: v1 0% of");
    old[0].set_error_percent(20);
    until("requests fail", || users.tally().failures() >= 5);
    old[0].set_error_percent(0);
    until("the errors are drawn", || {
        browser.evaluate("document.querySelector('#deploys .bar.bad')?.offsetWidth > 0") == true
    });
    photograph(&browser, "paused");
    assert_fits_a_phone(&browser, "phone");

    let held = lab.regular_of(&old[1]).websocket();
    lab.agent.cli(&["promote", "web", "--step", "--reason", "the canary looks good"]).succeeded();
    browser.until_shown("#events", "the canary looks good");
    browser.until_shown("#backends", "2 retired");
    browser.until_shown("#backends", "waiting for 1 connection to end");
    browser.until_shown("#deploys h3", "v1 → v2 ◔ under way");
    let ways = browser.evaluate("[...document.querySelectorAll('#deploys .track')].map((it) => it.ariaLabel).join()");
    assert!(
        ["joining", "serving", "draining", "retired"].iter().all(|phase| ways.to_string().contains(phase)),
        "{ways}"
    );
    photograph(&browser, "light");
    let background = || browser.evaluate("getComputedStyle(document.body).backgroundColor");
    let light = background();
    browser.set_screen(1200, 1000, "dark");
    assert_ne!(background(), light);
    photograph(&browser, "dark");

    drop(held);
    browser.until_shown("#deploys h3", "v1 → v2 ✓ done");
    browser.until_shown("#receipts", &format!("{} errors in", users.stop().failures()));
    assert_eq!(browser.errors(), [""; 0]);
    let is_own = "performance.getEntriesByType('resource').every((it) => it.name.startsWith(location.origin))";
    assert_eq!(browser.evaluate(is_own), true);

    lab.agent.kill();
    browser.until_shown("#attention", "The agent is away");
    photograph(&browser, "away");
    lab.agent.start();
    browser.until_shown("#attention", "Nothing needs a person");
    lab.agent.process().freeze();
    browser.until_shown("#attention", "The agent is away");
}

fn names_stay_text(version: Version) {
    let Some(browser) = browser() else { return };
    let [app] = started::<1>("app");
    let markup = format!("<img src=x onerror=\"document.title='hit'\"><b>{}</b>", "w".repeat(200));
    let mut lab = with_strategy(Plan::slots(version), "cutover", "").before_the_agent();
    lab.publish([ready(&app).with("name", markup.as_str()).with("version", markup.as_str())]);
    lab.agent.start();
    lab.until([&app], "serving");
    lab.agent.cli(&["pause", "web", "--reason", "<b>bold</b>"]).succeeded();

    browser.open(&lab.agent.url());

    ["#backends", "#deploys", "#events"].iter().for_each(|part| browser.until_shown(part, &markup));
    browser.until_shown("#backends", "<b>bold</b>");
    assert_eq!(browser.evaluate("document.querySelectorAll('main img, main b').length"), 0);
    assert_fits_a_phone(&browser, "markup");
    browser.open(&format!("{}/#<b>", lab.agent.url()));
    browser.until_shown("#attention", "manages no backend called");

    // The policy would stop what a mistake in the page let through.
    let injection = "(() => { try { document.body.innerHTML = '<b>'; } catch (error) { return error.name; } })()";
    assert_eq!(browser.evaluate(injection), "TypeError");
    assert!(lab.agent.get("/").header("content-security-policy").unwrap().starts_with("default-src 'none'"));
}

fn it_finds_one_of_500_backends_by_keyboard(version: Version) {
    let Some(browser) = browser() else { return };
    let servers: String = (1..=4).map(|number| format!("server a{number} 127.0.0.1:{}\n", 9000 + number)).collect();
    let sections: String = (0..500).map(|number| format!("backend shop-{number:03}\n{servers}")).collect();
    let haproxy = Haproxy::setup(version).sections(&sections).start();
    let agent = Agent::setup(&haproxy).start("[backend.'*']\n[backend.shop-400]\nsource.file.path = 'missing.txt'");
    until("the agent knows them all", || agent.get("/page.json").json()["backends"][499]["mode"].is_string());

    let began = Instant::now();
    browser.open(&agent.url());
    until("all are listed", || browser.evaluate("document.querySelectorAll('.backend').length") == 500);
    println!("500 backends are shown after {:?}", began.elapsed());
    browser.until_shown("#attention", "shop-400: its source fails");
    browser.until_shown(".backend h3", "shop-400");
    photograph(&browser, "many");
    let redraw = "(() => { const began = performance.now(); filter.dispatchEvent(new Event('input')); \
        document.body.offsetHeight; return performance.now() - began; })()";
    println!("a refresh takes {} ms", browser.evaluate(redraw));

    let reaches_the_search = |_| {
        browser.press(TAB);
        browser.evaluate("document.activeElement.id") == "filter"
    };
    assert!((0..10).any(reaches_the_search), "the search is over ten keystrokes away");
    browser.press(&format!("p-123{TAB}"));
    holds_for(A_WHILE * 2, "refreshes leave the focus", || {
        browser.evaluate("document.activeElement.innerText") == "shop-123"
    });
    browser.press(ENTER);
    browser.until_shown("h1", "/ shop-123");
    until("its servers are listed", || browser.evaluate("document.querySelectorAll('tbody tr').length") == 4);
    assert_eq!(browser.evaluate("location.hash"), "#shop-123");
    assert_eq!(browser.errors(), [""; 0]);
}
