//! Addresses that no parallel test can take, and network namespaces for servers with fixed ports.

use std::env;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{IntoRawFd, OwnedFd};
use std::process::Command;
use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
use rustix::process::{Resource, Rlimit, geteuid, getrlimit, setrlimit};

use crate::process::Process;
use crate::tools::{find_tool, require_tool, skip, test_name};

const IN_NAMESPACE: &str = "DRAINWARD_RIG_NAMESPACE";

/// A port on 127.0.0.1 that is this process's for good. It refuses connections until something listens there.
pub fn free_address() -> SocketAddr {
    free_address_on(Ipv4Addr::LOCALHOST.into())
}

pub fn free_address_on(ip: IpAddr) -> SocketAddr {
    // The kernel hands a bound port to nobody who asks for "any", yet a server with SO_REUSEADDR may still name it.
    let holder = bound_socket(SocketAddr::new(ip, 0)).unwrap_or_else(|error| panic!("cannot bind to {ip}: {error}"));
    let address = rustix::net::getsockname(&holder).unwrap().try_into().unwrap();
    let _held_until_exit = holder.into_raw_fd();
    address
}

/// A loopback address of its own, so that each app and client is a machine to HAProxy.
pub(crate) fn fresh_ip() -> IpAddr {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let n = NEXT.fetch_add(1, Ordering::Relaxed);
    Ipv4Addr::new(127, 1 + (n / 62_500) as u8, (n / 250 % 250) as u8, 1 + (n % 250) as u8).into()
}

pub(crate) fn bound_socket(address: SocketAddr) -> std::io::Result<OwnedFd> {
    static MORE_FILES: Once = Once::new();
    MORE_FILES.call_once(|| {
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    });
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    rustix::net::bind(&socket, &address)?;
    Ok(socket)
}

/// Start a test with `if !in_own_network() { return; }`. It runs the test again with a network and mounts of its own,
/// where this returns true and loopback is up, and passes or fails with that run.
#[track_caller]
pub fn in_own_network() -> bool {
    if env::var_os(IN_NAMESPACE).is_some() {
        ip(&["link", "set", "lo", "up"]);
        return true;
    }
    if require_tool("ip", "install iproute2").is_none() {
        return false;
    }
    let flags: &[&str] =
        if geteuid().is_root() { &["--net", "--mount"] } else { &["--net", "--mount", "--map-root-user"] };
    if !Command::new("unshare").args(flags).arg("true").output().is_ok_and(|tried| tried.status.success()) {
        skip("this user cannot make a network namespace", "run as root, or allow unprivileged user namespaces");
        return false;
    }
    let mut command = Command::new("unshare");
    command.args(flags).arg(env::current_exe().unwrap()).env(IN_NAMESPACE, "1");
    command.args(["--exact", &test_name(), "--nocapture", "--include-ignored"]);
    let run = Process::spawn("the test in its namespace", &command).finish_whenever();
    assert!(run.code == Some(0) && run.stdout.contains(" 1 passed"), "the test failed in its namespace: {run}");
    run.stderr.lines().filter(|line| line.starts_with("SKIPPED")).for_each(crate::tools::announce);
    print!("{run}");
    false
}

/// Makes an address, or a whole network such as `10.244.0.0/16`, local to the test's namespace.
#[track_caller]
pub fn add_address(address: &str) {
    assert!(env::var_os(IN_NAMESPACE).is_some(), "call in_own_network() first: the machine's network is not ours");
    ip(&["address", "replace", address, "dev", "lo"]);
}

#[track_caller]
fn ip(arguments: &[&str]) {
    let status = Command::new(find_tool("ip").expect("iproute2 is installed")).args(arguments).status().unwrap();
    assert!(status.success(), "ip {arguments:?} failed");
}
