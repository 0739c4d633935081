//! A shared secret. It has no `Display`, and its `Debug` shows nothing of it.

use std::path::Path;

use hmac_sha256::Hash;
use secrecy::{ExposeSecret, SecretString};

use crate::model::printable;
use crate::plain_file;

const SHORTEST: usize = 16;
pub const LONGEST: usize = 4096;
const CURE: &str = "make one with `openssl rand -hex 32`";

#[derive(Clone, Debug)]
pub struct Token(SecretString);

impl Token {
    /// It blocks.
    pub fn read(path: &Path) -> Result<Self, String> {
        let shown = printable(&path.to_string_lossy());
        let bytes = plain_file::read(path)
            .map_err(|error| format!("cannot read {shown}: {error}; check the path, and who may read the file"))?;
        Self::parse(&bytes, &shown)
    }

    /// `origin` says where it is from.
    pub fn parse(bytes: &[u8], origin: &str) -> Result<Self, String> {
        let text = encoding_rs::UTF_8.decode(bytes).0;
        let text = text.trim();
        if text.len() > LONGEST || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            Err(format!("the token in {origin} is not one word of at most {LONGEST} ASCII characters; {CURE}"))
        } else if text.len() < SHORTEST {
            Err(format!("the token in {origin} is too short, with under {SHORTEST} characters; {CURE}"))
        } else {
            Ok(Self(text.into()))
        }
    }

    /// Their digests are compared in constant time, so that the time tells nothing of the length either.
    pub fn is(&self, other: &Self) -> bool {
        Hash::verify(self.expose(), &Hash::hash(other.expose().as_bytes()))
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORD: &str = "0123456789abcdef";

    #[test]
    fn a_file_as_an_editor_saves_it_has_the_same_token() {
        let plain = Token::parse(WORD.as_bytes(), "here").unwrap();
        let utf16: Vec<u8> = format!("\u{feff}{WORD}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [format!("{WORD}\n").into_bytes(), format!("\u{feff} {WORD} \r\n\r\n").into_bytes(), utf16] {
            assert!(Token::parse(&saved, "here").unwrap().is(&plain));
        }
        assert!(!Token::parse(format!("{WORD}0").as_bytes(), "here").unwrap().is(&plain));
    }

    #[test]
    fn a_bad_token_is_refused_and_not_shown() {
        for bad in ["", &WORD[1..], &format!("{WORD}\n{WORD}"), &WORD.repeat(300)] {
            let why = Token::parse(bad.as_bytes(), "here").unwrap_err();
            assert!(why.contains("openssl rand") && !why.contains("1234"), "{why}");
        }
        assert!(!format!("{:?}", Token::parse(WORD.as_bytes(), "here")).contains("1234"));
    }
}
