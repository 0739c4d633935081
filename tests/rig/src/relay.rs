//! A way to a server that can hang as a frozen process does: connections stay open, and nothing comes back.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use crate::net::free_address;

pub struct Relay {
    pub address: SocketAddr,
    hung: Arc<AtomicBool>,
}

impl Relay {
    pub fn to(server: &str) -> Self {
        let server: SocketAddr = server.parse().unwrap();
        let relay = Self { address: free_address(), hung: Arc::default() };
        let listener = TcpListener::bind(relay.address).unwrap();
        let hung = relay.hung.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(server) else { continue };
                let back = (server.try_clone().unwrap(), client.try_clone().unwrap());
                for (from, to) in [(client, server), back] {
                    let hung = hung.clone();
                    thread::spawn(move || pass_on(from, to, &hung));
                }
            }
        });
        relay
    }

    pub fn hang(&self) {
        self.hung.store(true, Ordering::SeqCst);
    }

    pub fn mend(&self) {
        self.hung.store(false, Ordering::SeqCst);
    }
}

fn pass_on(mut from: TcpStream, mut to: TcpStream, hung: &AtomicBool) -> io::Result<()> {
    let mut buffer = [0; 16384];
    loop {
        let length = from.read(&mut buffer).unwrap_or(0);
        while hung.load(Ordering::SeqCst) {
            thread::sleep(Duration::from_millis(20));
        }
        if length == 0 {
            return to.shutdown(Shutdown::Write);
        }
        to.write_all(&buffer[..length])?;
    }
}
