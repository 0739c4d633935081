//! A short-lived connection to one worker, by the stats socket or through the master socket.
//!
//! One that stayed open would keep an old worker alive after a reload.

use std::future::poll_fn;

use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use tokio_util::codec::FramedRead;

use super::codec::{PROMPT, encode};
use super::error::PATIENCE;
use super::socket::{Reader, Writer};
use super::table::{text, value};
use super::{Command, ReplyCodec, Socket, SocketError};

/// How every prompt ends, whoever sends it.
const ANY_PROMPT: &str = "> ";

/// Called while a reply is awaited, with the index of its command and as much of it as has come.
pub type Progress<'a> = &'a mut (dyn FnMut(usize, &[u8]) + Send);

/// It connects at its first exchange. Until it hangs up, every exchange reaches the same worker.
pub struct Connection {
    socket: Socket,
    /// What answered last time. Absent before that.
    kind: Option<Kind>,
    open: Option<(Line, Route)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Stats,
    Master,
}

#[derive(Clone, Copy)]
enum Route {
    /// The worker reads the commands itself, on its stats socket.
    Direct,
    /// After `@1`, the master passes on one command at a time to the pid that it has chosen.
    Relayed,
}

impl Connection {
    pub fn to(socket: &Socket) -> Self {
        Self { socket: socket.clone(), kind: None, open: None }
    }

    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    pub fn is_through_master(&self) -> bool {
        self.kind == Some(Kind::Master)
    }

    pub fn hang_up(&mut self) {
        self.open = None;
    }

    /// Sends `commands`, and returns one reply for each. After an error it has to hang up.
    pub async fn exchange(&mut self, commands: &[Command]) -> Result<Vec<Bytes>, SocketError> {
        self.exchange_with(commands, &mut |_, _| {}).await
    }

    pub async fn exchange_with(
        &mut self,
        commands: &[Command],
        progress: Progress<'_>,
    ) -> Result<Vec<Bytes>, SocketError> {
        let (line, route) = match &mut self.open {
            Some(open) => open,
            None if self.kind == Some(Kind::Stats) => return self.connect_and_exchange(commands, progress).await,
            None => {
                let open = self.connect().await?;
                self.open.insert(open)
            }
        };
        match route {
            Route::Direct => line.all_at_once(commands, progress).await,
            Route::Relayed => line.one_by_one(commands).await,
        }
    }

    /// Finds out which kind of socket this is before it sends a command.
    async fn connect(&mut self) -> Result<(Line, Route), SocketError> {
        let mut line = Line::open(&self.socket, &mut BytesMut::new()).await?;
        let greeting = line.ask("prompt").await?;
        let kind = kind_of(&greeting);
        self.kind = Some(kind);
        let route = match kind {
            Kind::Stats => {
                line.expect(PROMPT);
                Route::Direct
            }
            Kind::Master => line.enter_worker().await?,
        };
        Ok((line, route))
    }

    /// Saves a round trip on what is known to be a stats socket: the commands do not wait for the greeting.
    async fn connect_and_exchange(
        &mut self,
        commands: &[Command],
        progress: Progress<'_>,
    ) -> Result<Vec<Bytes>, SocketError> {
        let mut batch = BytesMut::from("prompt\n");
        encode(commands, &mut batch);
        // After a failure, something else may come to listen at this path.
        self.kind = None;
        let mut line = Line::open(&self.socket, &mut batch).await?;
        let Line { incoming, writer } = &mut line;
        let read = async {
            if kind_of(&next_reply(incoming, |_| {}).await?) == Kind::Master {
                // The master itself knows none of the commands, so they have changed nothing.
                return Err(SocketError::Closed);
            }
            *incoming.decoder_mut() = ReplyCodec::default();
            next_replies(incoming, commands.len(), progress).await
        };
        let ((), replies) = tokio::try_join!(send(writer, &batch), read)?;
        self.kind = Some(Kind::Stats);
        self.open = Some((line, Route::Direct));
        Ok(replies)
    }
}

/// The master's prompt is `master> `, or `master[ReloadFailed]> `.
fn kind_of(greeting: &[u8]) -> Kind {
    if greeting.starts_with(b"master") { Kind::Master } else { Kind::Stats }
}

type Incoming = FramedRead<Reader, ReplyCodec>;

struct Line {
    incoming: Incoming,
    writer: Writer,
}

impl Line {
    async fn open(socket: &Socket, first: &mut BytesMut) -> Result<Self, SocketError> {
        let (reader, writer) = socket.open(first).await?;
        Ok(Self { incoming: FramedRead::new(reader, ReplyCodec::ending_in(ANY_PROMPT)), writer })
    }

    /// From now on, replies end in this prompt.
    fn expect(&mut self, prompt: impl Into<Bytes>) {
        *self.incoming.decoder_mut() = ReplyCodec::ending_in(prompt);
    }

    async fn ask(&mut self, command: &str) -> Result<Bytes, SocketError> {
        send(&mut self.writer, format!("{command}\n").as_bytes()).await?;
        next_reply(&mut self.incoming, |_| {}).await
    }

    /// Binds this connection to the master's current worker. A reload closes it, and never leads it to the next one.
    async fn enter_worker(&mut self) -> Result<Route, SocketError> {
        let entered = self.ask("@1").await?;
        if entered.starts_with(super::master::WORKER_GONE) {
            return Err(SocketError::NoWorker);
        }
        // Since the pid is part of the end mark, no other process's reply can pass for this one's.
        let pid: u32 = value(&text(&entered), "a worker's prompt")?;
        self.expect(format!("\n{pid}{ANY_PROMPT}"));
        Ok(Route::Relayed)
    }

    async fn all_at_once(&mut self, commands: &[Command], progress: Progress<'_>) -> Result<Vec<Bytes>, SocketError> {
        let mut batch = BytesMut::new();
        encode(commands, &mut batch);
        // HAProxy stops reading while its replies are unread, so a long batch must be written and read together.
        let read = next_replies(&mut self.incoming, commands.len(), progress);
        let ((), replies) = tokio::try_join!(send(&mut self.writer, &batch), read)?;
        Ok(replies)
    }

    /// The master of 2.2 hangs for good on a batch that is longer than its buffer.
    async fn one_by_one(&mut self, commands: &[Command]) -> Result<Vec<Bytes>, SocketError> {
        let mut replies = Vec::with_capacity(commands.len());
        for command in commands {
            let reply = self.ask(&command.to_string()).await?;
            if is_cut_table(&reply) {
                return Err(SocketError::Closed);
            }
            replies.push(reply);
        }
        Ok(replies)
    }
}

/// The master sends its prompt even after a worker has died in mid-reply. Only a whole table ends in a blank line.
fn is_cut_table(reply: &[u8]) -> bool {
    let is_table = reply.starts_with(b"#") || reply.starts_with(b"1\n");
    is_table && !reply.ends_with(b"\n")
}

async fn send(writer: &mut Writer, bytes: &[u8]) -> Result<(), SocketError> {
    Ok(writer.write_all(bytes).await?)
}

async fn next_reply(incoming: &mut Incoming, mut progress: impl FnMut(&[u8])) -> Result<Bytes, SocketError> {
    let reply = poll_fn(|context| {
        let reply = incoming.poll_next_unpin(context);
        if reply.is_pending() {
            progress(incoming.read_buffer());
        }
        reply
    });
    let reply = timeout(PATIENCE, reply).await.map_err(|_| SocketError::Silent)?;
    reply.ok_or(SocketError::Closed)?
}

async fn next_replies(
    incoming: &mut Incoming,
    count: usize,
    progress: Progress<'_>,
) -> Result<Vec<Bytes>, SocketError> {
    let mut replies = Vec::with_capacity(count);
    for index in 0..count {
        replies.push(next_reply(incoming, |start| progress(index, start)).await?);
    }
    Ok(replies)
}
