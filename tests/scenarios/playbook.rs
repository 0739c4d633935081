//! The shipped playbook, run by the real Ansible.

use std::process::Command;
use std::{env, fs, thread};

use drainward_rig::*;

use crate::access::SHOP;
use crate::fleet_orders::{fewest_in_service, until_all_are_heard};
use crate::fleets::{replicas, serve, until_all};
use crate::lab::*;

newest_haproxy!(a_batch_may_be_larger_than_the_floor_can_spare);

const RESTART: &str =
    "ansible.builtin.systemd:\n        name: \"{{ unit }}\"\n        state: restarted\n      become: true";

fn a_batch_may_be_larger_than_the_floor_can_spare(version: Version) {
    let Some(ansible) = require_tool("ansible-playbook", "install ansible-core") else { return };
    let apps = started::<3>("app");
    let mut labs = replicas::<2>(|| Plan::slots(version.clone()), "");
    let folder = labs[0].agent.dir().to_owned();
    fs::write(folder.join("pipeline.token"), SHOP).unwrap();
    let access = "[access.pipeline]\ntoken_file = 'pipeline.token'\nbackends = ['web']";
    labs[0].agent.write_config(&format!("{}{access}", labs[0].table));
    serve(&mut labs, &apps);
    until_all_are_heard(&labs);

    // The apps live in this process, so a file stands for the time in which one is down.
    let shipped = include_str!("../../docs/systemd/deploy.yml");
    let restart = "ansible.builtin.shell: touch {{ server }}.down; while [ -e {{ server }}.down ]; do sleep 0.05; done";
    assert!(shipped.contains(RESTART));
    fs::write(folder.join("deploy.yml"), shipped.replace(RESTART, restart)).unwrap();
    let variables = "[all:vars]\nansible_connection=local\nansible_python_interpreter=/usr/bin/python3";
    fs::write(folder.join("inventory"), format!("[apps]\napp[1:3]\n{variables}\n")).unwrap();
    let program = drainward().get_program().to_owned();
    let path = format!("{}:{}", std::path::Path::new(&program).parent().unwrap().display(), env::var("PATH").unwrap());
    let mut command = Command::new(ansible);
    command.args(["-i", "inventory", "-e", &format!("agent={}", labs[0].agent.url()), "deploy.yml"]);
    command.current_dir(&folder).env("PATH", path).env("HOME", &folder).env("LC_ALL", "C.UTF-8");
    command.env("ANSIBLE_REMOTE_TEMP", folder.join("remote"));
    let loads = labs.each_ref().map(Lab::newcomers);

    let fewest = fewest_in_service(&labs, || {
        let mut play = Process::spawn("ansible-playbook", command.env("DRAINWARD_TOKEN", SHOP));
        let restart_when_told = |app: &App| {
            let marker = folder.join(format!("{}.down", app.name()));
            until_within(3 * PATIENCE, "the playbook restarts the app", || marker.exists().then_some(()));
            app.stop();
            app.listen();
            fs::remove_file(marker).unwrap();
        };
        thread::scope(|scope| apps.iter().for_each(|app| drop(scope.spawn(|| restart_when_told(app)))));
        play.finish().succeeded();
    });

    assert_eq!(fewest, 2);
    until_all(&labs, &apps, "serving");
    assert_clean(loads);
}
