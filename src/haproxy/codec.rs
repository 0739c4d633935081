use std::fmt::Write;

use bytes::{Bytes, BytesMut};
use tokio_util::codec::Decoder;

use super::command::Command;
use super::error::{LONGEST_REPLY, SocketError};
use crate::memory::room_for_long_text;

/// What ends a reply on the stats socket.
pub(super) const PROMPT: &[u8] = b"\n> ";

const READ_SIZE: usize = 16 << 10;

/// Splits what HAProxy sends at the prompt. A blank line is not a safe end mark.
#[derive(Debug)]
pub struct ReplyCodec {
    prompt: Bytes,
    /// How much of the buffer is known to hold no prompt.
    searched: usize,
}

impl Default for ReplyCodec {
    fn default() -> Self {
        Self::ending_in(PROMPT)
    }
}

impl ReplyCodec {
    /// The master socket has prompts of its own, which name the process that answers.
    pub(super) fn ending_in(prompt: impl Into<Bytes>) -> Self {
        Self { prompt: prompt.into(), searched: 0 }
    }
}

impl Decoder for ReplyCodec {
    type Item = Bytes;
    type Error = SocketError;

    fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<Bytes>, SocketError> {
        let unsearched = buffer.get(self.searched..).unwrap_or_default();
        if let Some(offset) = memchr::memmem::find(unsearched, &self.prompt) {
            let length = std::mem::take(&mut self.searched) + offset;
            if length > LONGEST_REPLY {
                return Err(SocketError::TooLong);
            }
            let mut reply = buffer.split_to(length + self.prompt.len());
            reply.truncate(length);
            if length > READ_SIZE && buffer.len() < length {
                // The rest would keep the whole of a long reply in memory for as long as the connection lasts.
                *buffer = BytesMut::from(&buffer[..]);
            }
            return Ok(Some(reply.freeze()));
        }
        self.searched = (buffer.len() + 1).saturating_sub(self.prompt.len());
        if self.searched > LONGEST_REPLY {
            return Err(SocketError::TooLong);
        }
        // The default of one byte would have a long reply read in many small pieces. But each reply keeps its buffer
        // alive, so short ones that trickle in must not get one each.
        if buffer.capacity() - buffer.len() < READ_SIZE / 8 {
            buffer.reserve(room_for_long_text(buffer.len()).unwrap_or(READ_SIZE));
        }
        Ok(None)
    }

    /// A reply that was cut short is no reply: half a list of servers must never pass for the whole.
    fn decode_eof(&mut self, buffer: &mut BytesMut) -> Result<Option<Bytes>, SocketError> {
        self.decode(buffer)
    }
}

pub(super) fn encode(commands: &[Command], buffer: &mut BytesMut) {
    for command in commands {
        // Writing to memory cannot fail.
        let _ = writeln!(buffer, "{command}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The length of the reply that is made of this many bytes and an ending.
    fn decode(length: usize, ending: &[u8]) -> Result<Option<usize>, SocketError> {
        let mut buffer = BytesMut::zeroed(length + ending.len());
        buffer[length..].copy_from_slice(ending);
        // As it is after earlier reads, which an unoptimised build would take seconds to search.
        let mut codec = ReplyCodec { searched: length - READ_SIZE, ..ReplyCodec::default() };
        Ok(codec.decode(&mut buffer)?.map(|reply| reply.len()))
    }

    #[test]
    fn a_reply_at_the_limit_is_whole_and_a_longer_one_is_refused() {
        assert_eq!(decode(LONGEST_REPLY, b"\n>"), Ok(None));
        assert_eq!(decode(LONGEST_REPLY, PROMPT), Ok(Some(LONGEST_REPLY)));
        assert_eq!(decode(LONGEST_REPLY + 1, PROMPT), Err(SocketError::TooLong));
        assert_eq!(decode(LONGEST_REPLY, b"more"), Err(SocketError::TooLong));
    }
}
