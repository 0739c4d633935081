use std::path::Path;
use std::sync::Arc;

use super::words::Words;

#[derive(Clone, Debug)]
pub struct Line {
    pub file: Arc<Path>,
    pub number: usize,
    pub(super) words: Words,
}

impl Line {
    pub fn word(&self, index: usize) -> Option<&str> {
        self.words.get(index)
    }

    pub fn words_from(&self, index: usize) -> impl Iterator<Item = &str> {
        (index..).map_while(|index| self.words.get(index))
    }

    /// The word after `keyword`.
    pub fn value(&self, keyword: &str) -> Option<&str> {
        self.words_from(1).skip_while(|word| *word != keyword).nth(1)
    }

    pub(super) fn starts_with(&self, keywords: &str) -> bool {
        keywords.split(' ').enumerate().all(|(index, keyword)| self.word(index) == Some(keyword))
    }
}
