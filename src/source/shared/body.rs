//! The bounds on what the answers of servers may cost in memory.

use std::fmt::Display;

use tokio::sync::{Semaphore, SemaphorePermit};

use super::limits::{MOST_BYTES, too_large};
use crate::source::SourceError;

/// For all the answers that are being read at one time, since each of many backends may be sent a large one.
const MOST_BYTES_IN_ALL: usize = 4 * MOST_BYTES;
static BYTES_IN_ALL: Semaphore = Semaphore::const_new(MOST_BYTES_IN_ALL);
/// An answer up to this size is not counted, so a flood elsewhere cannot keep it out.
const UNCOUNTED: usize = 256 << 10;

/// `{}` or `""` takes many times its length once it is parsed. The APIs' real answers reach `MOST_BYTES` first.
const MOST_JSON_OBJECTS: usize = 1_000_000;
const MOST_JSON_VALUES: usize = 4_000_000;

/// The bytes of an answer, as far as it has come.
#[derive(Default)]
pub struct Body {
    bytes: Vec<u8>,
    share: Option<SemaphorePermit<'static>>,
}

impl Body {
    /// `what` names the answer in an error.
    pub fn push(&mut self, chunk: &[u8], what: impl Display) -> Result<(), SourceError> {
        let length = self.bytes.len() + chunk.len();
        if length > MOST_BYTES {
            return Err(too_large(what));
        }
        if length > UNCOUNTED {
            let more = u32::try_from(chunk.len()).ok().and_then(|more| BYTES_IN_ALL.try_acquire_many(more).ok());
            let Some(more) = more else {
                let limit = MOST_BYTES_IN_ALL >> 20;
                return Err(SourceError::new(format!(
                    "{what} does not fit in the limit of {limit} MiB for all the answers that are read at one time; \
                     find the source that sends so much"
                )));
            };
            match &mut self.share {
                Some(share) => share.merge(more),
                None => self.share = Some(more),
            }
        }
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// Refuses JSON that would take too much memory to parse. Braces and commas in strings count too, which errs on the
/// safe side and needs no parser.
pub fn check_json(json: &[u8]) -> Result<(), String> {
    for (mark, limit, things) in [(b'{', MOST_JSON_OBJECTS, "objects"), (b',', MOST_JSON_VALUES, "values")] {
        if memchr::memchr_iter(mark, json).nth(limit).is_some() {
            return Err(format!("it has more than {limit} JSON {things}, which is the limit"));
        }
    }
    Ok(())
}
