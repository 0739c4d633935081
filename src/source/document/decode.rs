//! From the bytes that editors and shells save to plain lines of text.

use std::borrow::Cow;

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

/// Ends a file in DOS, and `copy` on Windows still appends it.
const END_OF_FILE: char = '\u{1a}';

pub fn text(bytes: &[u8]) -> Cow<'_, str> {
    // Without a byte order mark, which `decode` obeys, the first character is ASCII and so gives UTF-16 away.
    let encoding = match bytes {
        [0, 1..=255, ..] => UTF_16BE,
        [1..=255, 0, ..] => UTF_16LE,
        _ if str::from_utf8(bytes).is_ok() => UTF_8,
        _ => WINDOWS_1252,
    };
    let (text, ..) = encoding.decode(bytes);
    if text.is_ascii() && !text.contains('\r') && !text.contains(END_OF_FILE) {
        return text;
    }
    // Files that were joined carry byte order marks in the middle; text from a web page, spaces that do not break.
    let tidy = |c| match c {
        '\r' => Some('\n'),
        '\u{a0}' => Some(' '),
        '\u{feff}' | '\u{200b}' | END_OF_FILE => None,
        _ => Some(c),
    };
    text.replace("\r\n", "\n").chars().filter_map(tidy).collect()
}
