use std::fmt::Write;
use std::io;

use bytes::{Bytes, BytesMut};
use tokio_util::codec::{Decoder, Encoder};

use super::Command;

const PROMPT: &[u8] = b"\n> ";
/// `show stat` takes about 400 bytes a server, so this is room for over half a million.
const LONGEST_REPLY: usize = 256 << 20;

const READ_SIZE: usize = 16 << 10;

/// Writes one command a line, and splits what comes back at the prompt. A blank line is not a safe end mark.
#[derive(Debug, Default)]
pub struct ReplyCodec {
    /// How much of the buffer is known to hold no prompt.
    searched: usize,
}

impl Decoder for ReplyCodec {
    type Item = Bytes;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Bytes>> {
        let unsearched = buffer.get(self.searched..).unwrap_or_default();
        if let Some(offset) = memchr::memmem::find(unsearched, PROMPT) {
            let length = std::mem::take(&mut self.searched) + offset;
            let mut reply = buffer.split_to(length + PROMPT.len());
            reply.truncate(length);
            if length > READ_SIZE && buffer.len() < length {
                // The rest would keep the whole of a long reply in memory for as long as the connection lasts.
                *buffer = BytesMut::from(&buffer[..]);
            }
            return Ok(Some(reply.freeze()));
        }
        if buffer.len() > LONGEST_REPLY {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "a reply is over 256 MiB"));
        }
        self.searched = buffer.len().saturating_sub(PROMPT.len() - 1);
        // The default of one byte would have a long reply read in many small pieces. But each reply keeps its buffer
        // alive, so short ones that trickle in must not get one each.
        if buffer.capacity() - buffer.len() < READ_SIZE / 8 {
            buffer.reserve(READ_SIZE);
        }
        Ok(None)
    }

    /// A reply that was cut short is no reply: half a list of servers must never pass for the whole.
    fn decode_eof(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Bytes>> {
        self.decode(buffer)
    }
}

impl Encoder<&Command> for ReplyCodec {
    type Error = io::Error;

    fn encode(&mut self, command: &Command, buffer: &mut BytesMut) -> io::Result<()> {
        writeln!(buffer, "{command}").map_err(io::Error::other)
    }
}
