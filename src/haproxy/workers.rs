//! Lists and closes single streams, in the current worker and in old ones.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;

use super::error::{LONGEST_LIST, PATIENCE};
use super::master::{Master, WORKER_GONE};
use super::streams::{Details, Row, Stream, Worker};
use super::table::text;
use super::{Command, Connection, Level, ParseError, Socket, SocketError};

/// How each of HAProxy's processes is reached.
#[derive(Clone, Debug)]
pub struct Routes {
    pub socket: Socket,
    pub master: Option<Socket>,
    /// The pid of the current worker, if `socket` is the master socket.
    pub relayed: Option<u32>,
}

#[derive(Debug, Default)]
pub struct Listed {
    pub streams: Vec<Stream>,
    /// The processes whose list is missing, or is there only in part.
    pub gaps: Vec<(Worker, SocketError)>,
}

/// Looks at single streams, and closes them. It holds a connection until it is dropped, so that both
/// happen in one and the same process.
pub struct Workers {
    routes: Routes,
    direct: Connection,
}

impl Routes {
    /// The socket, and the pid to which it has to pass a command on.
    fn to(&self, worker: Worker) -> (&Socket, Option<u32>) {
        match worker {
            Worker::Current => (&self.socket, self.relayed),
            Worker::Old(pid) => (self.master.as_ref().unwrap_or(&self.socket), Some(pid)),
        }
    }

    /// The streams of these rows. Each process is asked once.
    pub async fn list(&self, rows: &BTreeSet<Row>) -> Listed {
        let mut listed = Listed::default();
        for worker in rows.iter().map(|(worker, _)| *worker).collect::<BTreeSet<Worker>>() {
            let reading = self.read_list(worker, rows, &mut listed.streams);
            listed.gaps.extend(within_patience(reading).await.err().map(|error| (worker, error)));
        }
        listed
    }

    /// HAProxy serves its clients between the parts of this list. It would not while it searched for the streams of one
    /// server, so they are picked out here, as the list comes in.
    async fn read_list(
        &self,
        worker: Worker,
        rows: &BTreeSet<Row>,
        found: &mut Vec<Stream>,
    ) -> Result<(), SocketError> {
        let (socket, pid) = self.to(worker);
        let (reader, mut writer) = socket.open(&mut BytesMut::new()).await?;
        let command = pid.map_or("show sess\n".into(), |pid| format!("@!{pid} show sess\nquit\n"));
        writer.write_all(command.as_bytes()).await?;
        let mut reader = BufReader::new(reader.take(LONGEST_LIST));
        let mut line: Vec<u8> = Vec::new();
        loop {
            line.clear();
            reader.read_until(b'\n', &mut line).await?;
            match line.as_slice() {
                b"\n" => return Ok(()),
                line if line.starts_with(WORKER_GONE) => return Ok(()),
                _ if reader.get_ref().limit() == 0 => return Err(SocketError::TooManyStreams),
                line if !line.ends_with(b"\n") => return Err(SocketError::Closed),
                line if !line.starts_with(b"0x") => return Err(ParseError::new("a stream", &text(line)).into()),
                line => found.extend(Stream::parse(worker, &text(line)).filter(|it| rows.contains(&it.identity.row))),
            }
        }
    }

    /// Whether the master socket is known to refuse the closing of a stream.
    pub async fn master_forbids_closing(&self) -> bool {
        let Some(master) = &self.master else { return false };
        matches!(within_patience(Master(master).level()).await, Ok(Some(Level::User | Level::Operator)))
    }
}

impl Workers {
    pub fn by(routes: Routes) -> Self {
        Self { direct: Connection::to(&routes.socket), routes }
    }

    /// Nothing if the stream has ended.
    pub async fn inspect(&mut self, stream: &Stream) -> Result<Option<Details>, SocketError> {
        let dump = self.ask(stream, Command::ShowStream(stream.identity.id)).await?;
        Ok(stream.details(&dump))
    }

    /// HAProxy closes whichever stream has the id, so this comes only after a look that has just found the same stream,
    /// and `may_close` has had the last word.
    pub async fn close(&mut self, stream: &Stream, may_close: impl FnOnce(Details) -> bool) -> Result<(), SocketError> {
        if !self.inspect(stream).await?.is_some_and(may_close) {
            return Ok(());
        }
        let command = Command::CloseStream(stream.identity.id);
        match self.ask(stream, command.clone()).await {
            Ok(reply) if reply.starts_with(WORKER_GONE) || command.judge(&reply).is_ok() => Ok(()),
            Ok(reply) => Err(ParseError::new("no reply", &text(&reply)).into()),
            Err(SocketError::LevelTooLow(_)) => Err(SocketError::MayNotClose),
            // The master's reply to it is too short to pass for a whole one.
            Err(SocketError::Closed) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn ask(&mut self, about: &Stream, command: Command) -> Result<Bytes, SocketError> {
        if let (master, Some(pid)) = self.routes.to(about.identity.row.0) {
            return Ok(within_patience(Master(master).ask(&format!("@!{pid} {command}"))).await?.into());
        }
        let replies = self.direct.exchange(&[command]).await.inspect_err(|_| self.direct.hang_up())?;
        Ok(replies.into_iter().next().unwrap_or_default())
    }
}

impl Listed {
    pub fn by_row(&self) -> BTreeMap<&Row, Vec<&Stream>> {
        let mut rows: BTreeMap<&Row, Vec<&Stream>> = BTreeMap::new();
        self.streams.iter().for_each(|stream| rows.entry(&stream.identity.row).or_default().push(stream));
        rows
    }
}

async fn within_patience<T>(asking: impl Future<Output = Result<T, SocketError>>) -> Result<T, SocketError> {
    timeout(PATIENCE, asking).await.unwrap_or(Err(SocketError::Silent))
}
