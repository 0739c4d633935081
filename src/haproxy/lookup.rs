//! The addresses of a `tcp://` socket. Only its first connection waits for a nameserver.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::SocketError;
use super::error::PATIENCE;
use crate::lock::lock;
use crate::model::printable;

/// HAProxy's container may come back at another address, so its name is looked up again this often.
const REFRESH: Duration = Duration::from_secs(1);

/// Absent until the first lookup has ended.
type Answer = Option<Result<Vec<SocketAddr>, String>>;

/// Each name that the config has had for a socket. They are few.
static NAMES: Mutex<BTreeMap<String, Name>> = Mutex::new(BTreeMap::new());

/// `address` is `HOST:PORT`.
pub(super) async fn addresses_of(address: &str) -> Result<Vec<SocketAddr>, SocketError> {
    if let Ok(literal) = address.parse() {
        return Ok(vec![literal]);
    }
    let follow = || {
        let address = address.to_owned();
        Name::follow(move || look_up(address.clone()))
    };
    let name = lock(&NAMES).entry(address.into()).or_insert_with(follow).clone();
    name.addresses().await
}

async fn look_up(address: String) -> io::Result<Vec<SocketAddr>> {
    Ok(tokio::net::lookup_host(address).await?.collect())
}

#[derive(Clone)]
struct Name {
    answer: watch::Receiver<Answer>,
    /// Changes with each use, so that a name which is no longer used is no longer looked up.
    used: watch::Sender<()>,
}

impl Name {
    fn follow<F>(mut look_up: impl FnMut() -> F + Send + 'static) -> Self
    where
        F: Future<Output = io::Result<Vec<SocketAddr>>> + Send,
    {
        let (answers, answer) = watch::channel(None);
        let (used, mut uses) = watch::channel(());
        tokio::spawn(async move {
            while uses.changed().await.is_ok() {
                let found = look_up().await.map_err(|error| printable(&error.to_string()));
                // A nameserver that fails says nothing about where HAProxy is.
                if found.is_ok() || !matches!(*answers.borrow(), Some(Ok(_))) {
                    answers.send_replace(Some(found));
                }
                sleep(REFRESH).await;
            }
        });
        Self { answer, used }
    }

    async fn addresses(mut self) -> Result<Vec<SocketAddr>, SocketError> {
        self.used.send_replace(());
        let answer = match timeout(PATIENCE, self.answer.wait_for(Option::is_some)).await {
            Ok(Ok(answer)) => answer.clone(),
            _ => None,
        };
        answer.unwrap_or_else(|| Err("the nameserver does not answer".into())).map_err(SocketError::Unresolved)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn the_last_address_serves_while_the_nameserver_fails_or_hangs() {
        let [first, second]: [SocketAddr; 2] = ["127.0.0.1:1", "127.0.0.2:1"].map(|text| text.parse().unwrap());
        let (nameserver, replies) = mpsc::channel(1);
        let replies = Arc::new(tokio::sync::Mutex::new(replies));
        let name = Name::follow(move || {
            let replies = replies.clone();
            async move { replies.lock().await.recv().await.unwrap() }
        });

        nameserver.send(Ok(vec![first])).await.unwrap();
        assert_eq!(name.clone().addresses().await, Ok(vec![first]));

        nameserver.send(Err(io::ErrorKind::TimedOut.into())).await.unwrap();
        assert_eq!(name.clone().addresses().await, Ok(vec![first]));
        // There is room for another reply once the failure has been read. The next lookup then hangs.
        let room = nameserver.reserve().await.unwrap();
        assert_eq!(name.clone().addresses().await, Ok(vec![first]));

        room.send(Ok(vec![second]));
        name.answer.clone().wait_for(|answer| *answer == Some(Ok(vec![second]))).await.unwrap();
        assert_eq!(name.addresses().await, Ok(vec![second]));
    }
}
