//! Splits a line of haproxy.cfg into words, as HAProxy does. Variables are left as they are written.

/// The words of a line, end to end: a string for each would take ten times the size of the file.
#[derive(Clone, Debug, Default)]
pub struct Words {
    text: String,
    ends: Vec<u32>,
}

impl Words {
    pub fn count(&self) -> usize {
        self.ends.len()
    }

    pub fn get(&self, index: usize) -> Option<&str> {
        let end = *self.ends.get(index)?;
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        self.text.get(start as usize..end as usize)
    }

    /// The limit on the size of the files keeps the length within a `u32`.
    fn end_word(&mut self) {
        self.ends.push(self.text.len() as u32);
    }
}

/// Nothing if the line has more than `most` words.
pub fn split(line: &str, most: usize) -> Option<Words> {
    let mut words = Words::default();
    let mut in_word = false;
    let mut quote: Option<char> = None;
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match (c, quote) {
            ('#', None) => break,
            (' ' | '\t', None) => {
                if std::mem::take(&mut in_word) {
                    words.end_word();
                }
                continue;
            }
            ('"' | '\'', None) => quote = Some(c),
            (_, Some(open)) if c == open => quote = None,
            ('\\', None | Some('"')) => words.text.extend(chars.next()),
            _ => words.text.push(c),
        }
        if words.count() == most {
            return None;
        }
        in_word = true;
    }
    if in_word {
        words.end_word();
    }
    Some(words)
}

/// A time such as `30m`. A bare number is in milliseconds.
pub fn duration(word: &str) -> Option<std::time::Duration> {
    let (number, unit) = word.split_at(word.find(|c: char| !c.is_ascii_digit()).unwrap_or(word.len()));
    let micros: u64 = match unit {
        "us" => 1,
        "ms" | "" => 1_000,
        "s" => 1_000_000,
        "m" => 60_000_000,
        "h" => 3_600_000_000,
        "d" => 86_400_000_000,
        _ => return None,
    };
    Some(std::time::Duration::from_micros(number.parse::<u64>().ok()?.checked_mul(micros)?))
}
