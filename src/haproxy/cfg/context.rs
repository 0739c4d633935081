//! What decides the meaning of haproxy.cfg, beside its text.

use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::variables::{Extent, Variables};
use crate::haproxy::{Command, Connection, Socket, Version, parse_info};

/// Whoever asks goes on to use the socket, and reports its faults then.
const PATIENCE: Duration = Duration::from_secs(3);
const LONGEST_ENVIRONMENT: u64 = 4 << 20;

#[derive(Clone, Debug, Default)]
pub struct Context {
    pub variables: Variables,
    pub version: Option<Version>,
}

impl Context {
    /// As much as the HAProxy at this socket tells.
    pub async fn at(socket: &Socket) -> Self {
        let Ok(Some(version)) = timeout(PATIENCE, version_at(socket)).await else { return Self::default() };
        let variables = timeout(PATIENCE, variables_at(socket)).await.ok().flatten().unwrap_or_default();
        Self { variables, version: Some(version) }
    }
}

async fn version_at(socket: &Socket) -> Option<Version> {
    let replies = Connection::to(socket).exchange(&[Command::ShowInfo]).await.ok()?;
    Some(parse_info(replies.first()?).ok()?.version)
}

/// It has a connection of its own, since a value may hold anything, the prompt that ends a reply too.
async fn variables_at(socket: &Socket) -> Option<Variables> {
    let mut command = BytesMut::from("show env\n");
    let (reader, mut writer) = socket.open(&mut command).await.ok()?;
    writer.write_all(&command).await.ok()?;
    // A master socket hangs up only after its client has.
    let _ = writer.shutdown().await;
    let mut reply: Vec<u8> = Vec::new();
    reader.take(LONGEST_ENVIRONMENT).read_to_end(&mut reply).await.ok()?;
    let reply = String::from_utf8_lossy(&reply);
    // Every release sets some variable of its own, so a reply without one is a refusal.
    let is_whole = reply.ends_with("\n\n") && reply.lines().any(|line| line.starts_with("HAPROXY_"));
    is_whole.then(|| Variables::new(reply.lines(), Extent::AllAtPresent))
}
