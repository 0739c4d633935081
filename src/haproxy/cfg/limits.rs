//! The most of haproxy.cfg that is read. Each limit bounds the memory or the time that reading it takes.

use super::Line;

/// For all files together.
pub const MOST_BYTES: usize = 64 << 20;
/// Blank lines and comments do not count.
pub const MOST_LINES: usize = 1_000_000;
pub const MOST_LINES_WITH_DEFAULTS: usize = 10_000_000;
/// This is HAProxy's own limit, `MAX_LINE_ARGS`.
pub const MOST_WORDS_IN_A_LINE: usize = 64;
const MOST_DEFAULT_SERVER_WORDS: usize = 10_000;
const MOST_SERVER_WORDS: usize = 4_000_000;

pub const NAME_FEWER_FILES: &str = "name only the files that have the managed backends";

pub fn beyond(limit: usize, unit: &str, cure: &str) -> String {
    format!("this is beyond the limit of {limit} {unit} for haproxy.cfg; {cure}")
}

/// How much the servers of one section will take, once each has a copy of what `default-server` gives it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    default_words: usize,
    server_words: usize,
}

impl Load {
    pub fn add(&mut self, line: &Line) -> Result<(), String> {
        match line.word(0) {
            Some("default-server") => self.default_words += line.words.count() - 1,
            Some("server" | "server-template") => self.server_words += line.words.count() + self.default_words,
            _ => {}
        }
        if self.default_words > MOST_DEFAULT_SERVER_WORDS {
            let cure = "merge its `default-server` lines";
            return Err(beyond(MOST_DEFAULT_SERVER_WORDS, "words of `default-server` in a section", cure));
        }
        if self.server_words > MOST_SERVER_WORDS {
            let unit = "words on a section's servers, with `default-server` written out,";
            return Err(beyond(MOST_SERVER_WORDS, unit, "use `server-template`, or split the backend"));
        }
        Ok(())
    }
}
