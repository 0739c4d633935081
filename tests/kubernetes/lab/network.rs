//! A network namespace for each pod whose containers really run, so that they can have their fixed ports.

use std::cell::Cell;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;

use drainward_rig::{Process, find_tool, until};
use tempfile::NamedTempFile;

#[track_caller]
pub fn ip(arguments: &str) {
    Process::spawn("ip", Command::new(find_tool("ip").unwrap()).args(arguments.split(' '))).finish().succeeded();
}

/// A bridge, and a hosts file in place of the cluster's DNS. A control plane has room for one.
pub struct PodNetwork {
    hosts: NamedTempFile,
    last_host: Cell<u8>,
}

pub struct Link {
    /// Where others reach the pod.
    pub ip: Ipv4Addr,
    holder: Process,
}

impl PodNetwork {
    pub fn create() -> Self {
        ip("link add pods up type bridge");
        ip("address add 10.245.0.1/24 dev pods");
        Self { hosts: NamedTempFile::new().unwrap(), last_host: Cell::new(1) }
    }

    pub fn hosts(&self) -> &Path {
        self.hosts.path()
    }

    pub fn publish(&self, name: &str, link: &Link) {
        let line = format!("{} {name}\n", link.ip);
        OpenOptions::new().append(true).open(self.hosts()).unwrap().write_all(line.as_bytes()).unwrap();
    }

    /// The pod also gets `pod_ip`, to know itself by. The rig's server for that address stays outside.
    pub fn attach(&self, pod_ip: &str) -> Link {
        self.last_host.update(|host| host + 1);
        let host = self.last_host.get();
        let holder = Process::spawn("a pod's network", Command::new("unshare").args(["--net", "sleep", "infinity"]));
        until("the pod has a network", || {
            fs::read_to_string(format!("/proc/{}/comm", holder.pid())).is_ok_and(|name| name == "sleep\n")
        });
        ip(&format!("link add pod{host} up master pods type veth peer name eth0 netns {}", holder.pid()));
        let link = Link { ip: Ipv4Addr::new(10, 245, 0, host), holder };
        for step in [
            "link set lo up",
            "link set eth0 up",
            &format!("address add {}/24 dev eth0", link.ip),
            &format!("address add {pod_ip}/32 dev eth0"),
            "route add default via 10.245.0.1",
        ] {
            let mut command = link.command(find_tool("ip").unwrap().to_str().unwrap());
            Process::spawn("ip", command.args(step.split(' '))).finish().succeeded();
        }
        link
    }
}

impl Link {
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--net", "--target", &self.holder.pid().to_string(), program]);
        command
    }
}
