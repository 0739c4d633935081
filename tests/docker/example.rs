//! `docker/compose` as it is shipped, with stand-ins for its images.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use drainward_rig::*;

use crate::lab::{Lab, Project, finish, run};
use crate::site::{enter, until_said, visitors};

fn import_stand_ins(lab: Lab, haproxy: &Version) {
    // As in docker/Dockerfile.
    let instructions = [r#"ENTRYPOINT ["drainward"]"#, r#"CMD ["run"]"#, "USER 65532:65532"].map(String::from);
    lab.import("drainward", drainward().get_program().as_ref(), "/usr/bin/drainward", &instructions);
    lab.import("haproxy:3.2-alpine", haproxy.program(), "/usr/bin/haproxy", &[]);
    let entry = r#"ENTRYPOINT ["sh", "-c", "VERSION=$WHOAMI_NAME exec /app --exact app --ignored"]"#;
    lab.docker(&["commit", "--change", entry, &lab.docker(&["create", "app"]), "traefik/whoami:v1.11"]);
}

#[test]
fn the_example_deploys_with_no_loss_and_its_agent_can_only_read_docker() {
    let Some(lab) = enter() else { return };
    let Some(haproxy) = Version::require(3, 2) else { return };
    import_stand_ins(lab, &haproxy);
    let project = Project::new(lab, "drainward-example");
    let shipped = Path::new(env!("CARGO_MANIFEST_DIR")).join("docker/compose/.");
    run(Command::new("cp").arg("-R").arg(shipped).arg(project.dir())).succeeded();
    run(Command::new("chmod").args(["-R", "a+rX"]).arg(project.dir())).succeeded();
    fs::write(project.dir().join(".env"), "DOCKER_SOCKET=/run/lab/docker.sock\n").unwrap();
    let ask = |arguments: &[&str]| {
        let mut command = Command::new(project.dir().join("drainward"));
        command.args(arguments).args(["--agent", "localhost:9180"]).current_dir(project.dir());
        command
    };

    project.compose(&["up", "--detach"]);
    project.compose(&["cp", "drainward:/usr/bin/drainward", "."]);
    run(&ask(&["wait", "--deployed", "web"])).succeeded();
    project.compose(&["exec", "drainward", "drainward", "check"]);
    let front: SocketAddr = ([127, 0, 0, 1], 8080).into();
    let load = visitors(front);
    let mut socket = Client::new(front).websocket();

    let up = Process::spawn("the deploy", ask(&["compose", "up", "web"]).env("GREETING", "green"));
    until_said(&up, "is draining");
    assert!(socket.ping().unwrap().starts_with("blue"));
    drop(socket);
    finish(up).succeeded().saying("0 failed");
    assert!(load.next(20).apps().iter().all(|app| app.starts_with("green")));
    load.stop().assert_clean();
    let replicas = project.replicas();
    assert_eq!(replicas.len(), 3);

    let volume = lab.docker(&["volume", "inspect", "--format={{.Mountpoint}}", "drainward-example_docker-api"]);
    let link = project.dir().join("proxy.sock");
    std::os::unix::fs::symlink(lab.file(volume.trim_start_matches("/run/lab/")).join("docker.sock"), &link).unwrap();
    let status = |method: &str, path: &str| {
        let mut stream = UnixStream::connect(&link).unwrap();
        write!(stream, "{method} {path} HTTP/1.1\r\nHost: docker\r\nContent-Length: 0\r\n\r\n").unwrap();
        BufReader::new(stream).lines().next().unwrap().unwrap()
    };
    let id = &replicas[0].id;
    assert!(status("GET", &format!("/containers/{id}/json")).contains("200"));
    assert!(status("POST", &format!("/containers/{id}/stop")).contains("403"));
    assert!(status("GET", &format!("/containers/{id}/export")).contains("403"));
}
