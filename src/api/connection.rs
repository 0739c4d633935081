//! HTTP on one accepted connection.

use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::response::Response;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::access::tls::{Identity, TlsAcceptor};
use super::caller::Caller;
use super::clients::Client;
use crate::config::AgentTls;

/// A connection that sends no request for this long is closed.
const IDLE: Duration = Duration::from_secs(10);
const LARGEST_REQUEST: usize = 64 << 10;
/// A client that takes none of its answer for this long, or whose machine is gone, is dropped by the kernel.
const UNRESPONSIVE: Duration = Duration::from_secs(30);
/// Without a limit, the kernel takes megabytes for each client that does not read.
const MOST_UNSENT: u32 = 32 << 10;
/// A client that has closed only its own side has this long to get its answer.
const AFTER_HANG_UP: Duration = Duration::from_secs(5);
/// The first byte of every TLS connection, and of no HTTP request.
const TLS_HANDSHAKE: u8 = 0x16;

pub(super) async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, caller: Caller, client: Client, router: Router) {
    let client = Arc::new(client);
    let service = service_fn(|request| answer(request, caller, client.clone(), router.clone()));
    let mut server = http1::Builder::new();
    // With vectored writes an answer is not copied, so clients can share it and `Client::track` sees it go.
    server.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(LARGEST_REQUEST).writev(true);
    tokio::select! {
        _ = server.serve_connection(TokioIo::new(stream), service) => {}
        () = client.evicted() => {}
    }
}

pub(super) async fn serve_tcp(
    mut stream: TcpStream,
    from: IpAddr,
    tls: Option<(AgentTls, Arc<Identity>)>,
    client: Client,
    router: Router,
) {
    let options = SockRef::from(&stream);
    // The connection works without these, and the limit on connections still holds.
    let _ = options.set_tcp_keepalive(&TcpKeepalive::new().with_time(UNRESPONSIVE).with_interval(IDLE));
    let _ = options.set_tcp_user_timeout(Some(UNRESPONSIVE));
    let _ = options.set_tcp_notsent_lowat(MOST_UNSENT);

    let (reader, writer) = stream.split();
    let socket: &TcpStream = reader.as_ref();
    // hyper sees no hang-up behind a pipelined request, and the long poll before it would keep its place for good.
    let hung_up = async {
        // Urgent data is not watched for, so only the end of the stream ends this wait.
        let _ = socket.ready(Interest::PRIORITY).await;
        sleep(AFTER_HANG_UP).await;
    };
    let stream = tokio::io::join(SharedReader(socket), writer);
    let serving = async {
        let mut acceptor: Option<TlsAcceptor> = None;
        // Reading needs no secret, so probes and peers of the first release go on without TLS.
        if let Some((tls, identity)) = tls {
            let mut first = [0];
            in_time(&client, socket.peek(&mut first)).await?.ok()?;
            if first == [TLS_HANDSHAKE] {
                acceptor = Some(in_time(&client, identity.acceptor(tls)).await??);
            }
        }
        let caller = Caller::Remote { from, is_encrypted: acceptor.is_some() };
        match acceptor {
            // Boxed, so that the many connections without TLS do not carry its buffers.
            Some(acceptor) => {
                let stream = Box::pin(in_time(&client, acceptor.accept(stream))).await?.ok().map(Box::new)?;
                serve(stream, caller, client, router).await;
            }
            None => serve(stream, caller, client, router).await,
        }
        Some(())
    };
    tokio::select! {
        _ = serving => {}
        () = hung_up => {}
    }
}

/// Before its first request, a connection is held to the same limits as between two.
async fn in_time<T>(client: &Client, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        outcome = timeout(IDLE, work) => outcome.ok(),
        () = client.evicted() => None,
    }
}

async fn answer(
    mut request: Request<Incoming>,
    caller: Caller,
    client: Arc<Client>,
    router: Router,
) -> Result<Response, Infallible> {
    client.begin_request().await;
    request.extensions_mut().insert(client.clone());
    request.extensions_mut().insert(caller);
    let (head, body) = TowerToHyperService::new(router).call(request).await?.into_parts();
    // Every route answers with bytes that are in memory already, so this neither fails nor copies.
    let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
    Ok(Response::from_parts(head, Body::from(client.track(body))))
}

/// Reads from a socket that something else watches too.
struct SharedReader<'a>(&'a TcpStream);

impl AsyncRead for SharedReader<'_> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        loop {
            ready!(self.0.poll_read_ready(context))?;
            match self.0.try_read_buf(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                outcome => return Poll::Ready(outcome.map(drop)),
            }
        }
    }
}
