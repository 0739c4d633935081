//! The config file.

mod span;

pub use span::Span;
