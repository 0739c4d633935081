use std::path::Path;
use std::sync::Arc;

use super::words::Words;

#[derive(Clone, Debug)]
pub struct Line {
    pub file: Arc<Path>,
    pub number: usize,
    /// It stands in a branch of an `.if` that may or may not apply.
    pub is_conditional: bool,
    pub(super) words: Words,
}

impl Line {
    pub fn word(&self, index: usize) -> Option<&str> {
        self.words.get(index)
    }

    pub fn words_from(&self, index: usize) -> impl Iterator<Item = &str> {
        (index..).map_while(|index| self.words.get(index))
    }

    /// The words with their quotes and variables. Show these, since the value of a variable may be a secret.
    pub fn written_from(&self, index: usize) -> impl Iterator<Item = &str> {
        (index..).map_while(|index| self.words.written(index))
    }

    pub fn has_unknown_variable(&self) -> bool {
        self.words.has_unknown_variable
    }

    /// The word after `keyword`.
    pub fn value(&self, keyword: &str) -> Option<&str> {
        self.words_from(1).skip_while(|word| *word != keyword).nth(1)
    }

    pub(super) fn starts_with(&self, keywords: &str) -> bool {
        keywords.split(' ').enumerate().all(|(index, keyword)| self.word(index) == Some(keyword))
    }
}
