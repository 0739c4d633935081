//! Real PostgreSQL servers, each with a role check like Patroni's in front, and just enough of a client.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, thread};

use drainward_rig::*;
use tempfile::TempDir;

pub struct Node {
    pub address: SocketAddr,
    process: Option<Process>,
    programs: PathBuf,
    folder: TempDir,
}

/// Debian keeps them off `PATH`.
pub fn programs() -> Option<PathBuf> {
    let releases = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let found = releases.map(|release| release.path().join("bin")).filter(|bin| bin.join("postgres").exists()).max();
    if found.is_none() {
        skip("PostgreSQL is not installed", "install postgresql");
    }
    found
}

impl Node {
    pub fn start(programs: &Path, primary: Option<&Node>, check_port: u16) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
        let mut node = Self { address: App::stopped("db").address(), process: None, programs: programs.into(), folder };
        let mut make = match primary {
            None => node.command("initdb", "--no-sync --auth trust -U app"),
            Some(Node { address, .. }) => node.command(
                "pg_basebackup",
                &format!("--no-sync -R -c fast -U app -h {} -p {}", address.ip(), address.port()),
            ),
        };
        Process::spawn("the making of a node", make.current_dir(node.folder.path())).finish().succeeded();
        let trust = "host all all 127.0.0.0/8 trust\nhost replication all 127.0.0.0/8 trust\n";
        fs::write(node.folder.path().join("data/pg_hba.conf"), trust).unwrap();
        node.run();
        serve_role_check(node.address, check_port);
        node
    }

    /// PostgreSQL refuses to run as root.
    fn command(&self, program: &str, arguments: &str) -> Command {
        let mut command = Command::new("setpriv");
        if rustix::process::geteuid().is_root() {
            command.args(["--reuid", "nobody", "--regid", "nogroup", "--clear-groups", "--pdeathsig", "KILL"]);
        }
        command
            .arg(self.programs.join(program))
            .args(arguments.split(' '))
            .arg("-D")
            .arg(self.folder.path().join("data"));
        command
    }

    pub fn run(&mut self) {
        let (ip, port) = (self.address.ip(), self.address.port());
        let mut command =
            self.command("postgres", &format!("-h {ip} -p {port} -F -c unix_socket_directories= -B 16MB"));
        self.process = Some(Process::spawn("PostgreSQL", command.current_dir(self.folder.path())));
        until("PostgreSQL answers", || query(self.address, "select 1").is_ok());
    }

    /// A fast shutdown, which ends every session.
    pub fn stop(&mut self) {
        let mut process = self.process.take().unwrap();
        process.signal(Signal::INT);
        process.finish();
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if self.process.is_some() && !thread::panicking() {
            self.stop();
        }
    }
}

fn serve_role_check(node: SocketAddr, port: u16) {
    let listener = TcpListener::bind(SocketAddr::new(node.ip(), port)).unwrap();
    thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            let head: Vec<String> =
                BufReader::new(&connection).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
            let role = query(node, "select case when pg_is_in_recovery() then '/replica' else '/primary' end");
            let has_role = role.is_ok_and(|role| head.first().is_some_and(|line| line.contains(&role)));
            let _ = connection.write_all(format!("HTTP/1.0 {} -\r\n\r\n", if has_role { 200 } else { 503 }).as_bytes());
        }
    });
}

/// The first column of the last row, over a connection of its own.
pub fn query(address: SocketAddr, sql: &str) -> io::Result<String> {
    let with_length = |body: &[u8]| [&(body.len() as u32 + 4).to_be_bytes(), body].concat();
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(&with_length(b"\0\x03\0\0user\0app\0database\0postgres\0\0"))?;
    read_until_ready(&mut stream)?;
    stream.write_all(&[b"Q", &*with_length(format!("{sql}\0").as_bytes())].concat())?;
    let value = read_until_ready(&mut stream)?;
    stream.write_all(b"X\0\0\0\x04")?;
    Ok(value)
}

fn read_until_ready(stream: &mut TcpStream) -> io::Result<String> {
    let mut value = String::new();
    loop {
        let mut head = [0; 5];
        stream.read_exact(&mut head)?;
        let [kind, length @ ..] = head;
        let mut body = vec![0; u32::from_be_bytes(length) as usize - 4];
        stream.read_exact(&mut body)?;
        match kind {
            b'E' => return Err(io::Error::other(String::from_utf8_lossy(&body))),
            b'D' => value = String::from_utf8_lossy(&body[6..]).into(),
            b'Z' => return Ok(value),
            _ => {}
        }
    }
}
