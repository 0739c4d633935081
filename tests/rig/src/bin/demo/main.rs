//! One deploy, twice, behind a real HAProxy: the naive way, and with drainward. `scripts/demo` runs it.

mod deploy;
mod screen;
mod timeline;

use std::process::ExitCode;

use drainward_rig::Version;

use crate::deploy::{Cost, USERS};
use crate::screen::{Ink, Screen};

fn main() -> ExitCode {
    let stays = match std::env::args().skip(1).collect::<Vec<_>>().as_slice() {
        [] => false,
        [flag] if flag == "--stay" => true,
        _ => {
            eprintln!("usage: scripts/demo [--stay]");
            return ExitCode::from(2);
        }
    };
    let Some(version) = Version::newest() else { return ExitCode::FAILURE };
    let mut screen = Screen::new();
    screen.print(&format!(
        "\n{} behind HAProxy {version}, with no retries.",
        screen.paint(Ink::Bold, "One deploy, twice,")
    ));
    screen.print(&format!(
        "{USERS} users with session cookies click away while v2, which is slow to start, replaces v1."
    ));

    screen.heading("The naive way", "old servers to maint, new servers to ready");
    let naive = deploy::naive(version.clone(), &mut screen);
    screen.heading("With drainward", "list the new servers, mark the old ones terminating");
    let careful = deploy::with_drainward(version, &mut screen);

    screen.print(&format!("\n{}\n", timeline::legend(&screen)));
    screen.print(&screen.paint(
        Ink::Bold,
        &format!("{:18}{:>10}{:>10}{:>16}{:>10}", "", "requests", "failed", "lost sessions", "reloads"),
    ));
    print_cost(&screen, "The naive way", &naive);
    print_cost(&screen, "With drainward", &careful.cost);

    screen.heading("The agent's own receipt", "drainward wait --deployed web@v2 --max-errors 0");
    let verdict = careful.verdict();
    screen.print(&format!("\n{}{}", verdict.stdout, verdict.stderr));
    if stays {
        screen.print(&format!("Watch more deploys at {}, and press Ctrl-C to end them.", careful.page()));
        careful.keep_deploying();
    }
    if careful.cost.harm() == [0; 3] && verdict.code == Some(0) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn print_cost(screen: &Screen, name: &str, cost: &Cost) {
    let cell = |(count, width): (usize, usize)| {
        screen.paint(if count == 0 { Ink::Green } else { Ink::Red }, &format!("{count:>width$}"))
    };
    let harm: String = cost.harm().into_iter().zip([10, 16, 10]).map(cell).collect();
    screen.print(&format!("  {name:16}{:>10}{harm}", cost.tally.total()));
}
