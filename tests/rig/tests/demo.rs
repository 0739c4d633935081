//! The demo runs, and shows the difference that it claims.

use std::process::Command;

use drainward_rig::{Process, Version};

#[test]
fn the_naive_deploy_does_harm_and_drainwards_does_none() {
    if Version::newest().is_none() {
        return;
    }
    let shown = Process::spawn("the demo", &Command::new(env!("CARGO_BIN_EXE_demo"))).finish_whenever().succeeded();

    let counts = |run: &str| -> Vec<u32> {
        let row = shown.stdout.lines().rfind(|line| line.trim_start().starts_with(run)).unwrap();
        row.split_whitespace().filter_map(|cell| cell.parse().ok()).collect()
    };
    assert!(matches!(counts("The naive way")[..], [(1..), (1..), (1..), 0]), "{shown}");
    assert!(matches!(counts("With drainward")[..], [(1..), 0, 0, 0]), "{shown}");
    assert!(matches!((&counts("requests   ")[..], &counts("errors")[..]), ([(1..), ..], [0])), "{shown}");
    shown.saying("the deploy from v1 to v2 is done").saying("web@v2 is deployed");
}
