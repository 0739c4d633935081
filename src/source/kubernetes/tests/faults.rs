//! Faults that a real API server cannot be made to show.

use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::*;
use crate::source::testing::Running;
use crate::source::{Answer, News};

enum Reply {
    Whole(Value),
    /// Accepts a watch, and never writes to it or ends it.
    Mute,
}

/// The source against a server that gives these replies in turn.
struct Scripted {
    requests: Arc<Mutex<Vec<String>>>,
    running: Running,
    _parts: (tempfile::TempDir, AbortOnDropHandle<()>),
}

impl Scripted {
    async fn start(user: &str, replies: Vec<Reply>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let dir = tempfile::tempdir().unwrap();
        let kubeconfig = format!(
            "current-context: c\ncontexts: [{{name: c, context: {{cluster: c, user: u}}}}]\n\
             clusters: [{{name: c, cluster: {{server: 'http://{}'}}}}]\nusers: [{{name: u, user: {user}}}]\n",
            listener.local_addr().unwrap()
        );
        std::fs::write(dir.path().join("kubeconfig"), kubeconfig).unwrap();
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let server = AbortOnDropHandle::new(tokio::spawn(serve(listener, replies, requests.clone())));
        let running = Running::start("kubernetes.kubeconfig = 'kubeconfig'", dir.path());
        Self { requests, running, _parts: (dir, server) }
    }

    async fn news(&self) -> News {
        self.running.until(|_, news| Some(news)).await
    }

    /// Fails the test if anything else comes first.
    async fn listed(&self) -> usize {
        match self.news().await {
            News { answer: Some((Answer::Listed(listing), _)), error: None, .. } => listing.endpoints().len(),
            other => panic!("expected a listing: {other:?}"),
        }
    }
}

async fn serve(listener: TcpListener, replies: Vec<Reply>, requests: Arc<Mutex<Vec<String>>>) {
    let mut mute = Vec::new();
    for reply in replies {
        let mut stream = BufReader::new(listener.accept().await.unwrap().0);
        let mut head = String::new();
        while stream.read_line(&mut head).await.unwrap() > 2 {}
        requests.lock().unwrap().push(head);
        stream.write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n").await.unwrap();
        match reply {
            Reply::Whole(body) => stream.write_all(format!("{body}\n").as_bytes()).await.unwrap(),
            Reply::Mute => mute.push(stream),
        }
    }
    std::future::pending().await
}

fn page(next: &str, slice: Value) -> Reply {
    Reply::Whole(json!({"metadata": {"resourceVersion": "7", "continue": next}, "items": [slice]}))
}

#[tokio::test]
async fn a_live_watch_is_confirmed_and_a_mute_one_is_replaced() {
    let bookmark = json!({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "9"}}});
    let (before, after) = (slice("a", &[(1, "ready")]), slice("a", &[(1, "ready"), (2, "ready")]));
    let replies = vec![page("", before), Reply::Whole(bookmark), Reply::Mute, page("", after), Reply::Mute];
    let source = Scripted::start("{}", replies).await;
    assert_eq!(source.listed().await, 1);
    let news = source.news().await;
    assert!(news.confirmed && news.answer.is_none(), "{news:?}");
    assert!(source.running.next_error().await.contains("has stopped answering"));
    assert_eq!(source.listed().await, 2);
    assert!(source.requests.lock().unwrap()[2].contains("resourceVersion=9"));
}

#[tokio::test]
async fn an_expired_watch_leads_to_a_new_list_and_no_error() {
    let expired = Reply::Whole(serde_json::from_str(include_str!("recorded/watch-expired.jsonl")).unwrap());
    let replies = vec![page("", slice("a", &[(1, "ready")])), expired, page("", slice("a", &[])), Reply::Mute];
    let source = Scripted::start("{}", replies).await;
    assert_eq!(source.listed().await, 1);
    assert_eq!(source.listed().await, 0);
}

#[tokio::test]
async fn a_list_is_handed_over_whole_or_not_at_all() {
    let first = || page("more", slice("a", &[(1, "ready")]));
    let replies = vec![first(), Reply::Whole(json!({})), first(), page("", slice("b", &[(2, "ready")])), Reply::Mute];
    let source = Scripted::start("{}", replies).await;
    assert!(source.running.next_error().await.contains("cannot be read"));
    assert_eq!(source.listed().await, 2);
    assert!(source.requests.lock().unwrap()[3].contains("continue=more"));
}

#[tokio::test]
async fn bad_credentials_are_named_without_their_secrets() {
    for (user, cause) in [
        ("{token: [s3cret}", "malformed at line 4"),
        (
            "{exec: {apiVersion: client.authentication.k8s.io/v1, command: sh, args: [-c, 'echo s3cret; exit 3']}}",
            "exit status: 3",
        ),
        ("{tokenFile: absent}", "absent"),
    ] {
        let error = Scripted::start(user, Vec::new()).await.running.next_error().await;
        assert!(error.contains(cause) && !error.contains("s3cret"), "{error}");
    }
}
