//! What the config and the endpoint documents share: their text, TOML, and the words for a mistake.

mod span;
mod text;
pub mod toml;
mod wording;

pub use span::Span;
pub use text::{encoding_fault, line_of, plain_lines};
pub use wording::{excerpt, in_plain_words};
