//! Splits a line of haproxy.cfg into words, as HAProxy does.

use super::variables::Variables;

/// Words end to end: a string for each would take ten times the size of the file.
#[derive(Clone, Debug, Default)]
struct List {
    text: String,
    ends: Vec<u32>,
}

impl List {
    fn get(&self, index: usize) -> Option<&str> {
        let end = *self.ends.get(index)?;
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        self.text.get(start as usize..end as usize)
    }

    /// The limits on the files and on variables keep the length within a `u32`.
    fn push(&mut self, word: &str) {
        self.text.push_str(word);
        self.ends.push(self.text.len() as u32);
    }
}

#[derive(Clone, Debug, Default)]
pub struct Words {
    meant: List,
    /// The same words with their quotes and variables, if the line has any.
    written: Option<Box<List>>,
    /// A variable whose value is not known stays in its word as it is written.
    pub has_unknown_variable: bool,
}

impl Words {
    pub fn count(&self) -> usize {
        self.meant.ends.len()
    }

    pub fn get(&self, index: usize) -> Option<&str> {
        self.meant.get(index)
    }

    pub fn written(&self, index: usize) -> Option<&str> {
        self.written.as_deref().unwrap_or(&self.meant).get(index)
    }
}

/// Nothing if the line has more than `most` words.
pub fn split(line: &str, most: usize, variables: &mut Variables) -> Option<Words> {
    const SPECIAL: [char; 3] = ['"', '\'', '\\'];
    let mut words = Words { written: line.contains(SPECIAL).then(Box::default), ..Words::default() };
    let mut rest = line.trim_ascii_start();
    while !rest.is_empty() && !rest.starts_with('#') {
        let end = rest.find(|c: char| c.is_ascii_whitespace() || c == '#' || SPECIAL.contains(&c));
        let (plain, after) = rest.split_at(end.unwrap_or(rest.len()));
        let after = if after.starts_with(SPECIAL) {
            add_token(&mut words, rest, most, variables)
        } else {
            add(&mut words, plain, plain);
            after
        };
        if words.count() > most {
            return None;
        }
        rest = after.trim_ascii_start();
    }
    Some(words)
}

fn add(words: &mut Words, meant: &str, written: &str) {
    words.meant.push(meant);
    if let Some(list) = &mut words.written {
        list.push(written);
    }
}

/// Adds what stands before the first bare space, and returns the rest. That is one word, unless it has `${LIST[*]}`.
fn add_token<'a>(words: &mut Words, text: &'a str, most: usize, variables: &mut Variables) -> &'a str {
    let mut parts: Vec<String> = Vec::new();
    let mut part = String::new();
    let mut has_list = false;
    let mut quote: Option<char> = None;
    let mut rest = text;
    while let Some(c) = rest.chars().next() {
        if quote.is_none() && (c == '#' || c.is_ascii_whitespace()) {
            break;
        }
        let mut length = c.len_utf8();
        match (c, quote) {
            ('"' | '\'', None) => quote = Some(c),
            (_, Some(open)) if c == open => quote = None,
            ('\\', None | Some('"')) => {
                let (meant, its_length) = escape(rest, quote.is_some());
                part.push(meant);
                length = its_length;
            }
            ('$', Some('"')) => {
                let reference = Reference::at_start_of(rest);
                length = reference.length;
                match variables.expand(reference.name, reference.default) {
                    Some(value) if reference.is_list => {
                        has_list = true;
                        let mut items = value.split_ascii_whitespace();
                        part.extend(items.next());
                        for item in items.take(most.saturating_sub(parts.len())) {
                            parts.push(std::mem::replace(&mut part, item.to_owned()));
                        }
                    }
                    Some(value) => part.push_str(&value),
                    None => {
                        words.has_unknown_variable = true;
                        part.push_str(&rest[..length]);
                    }
                }
            }
            _ => part.push(c),
        }
        rest = &rest[length..];
    }
    if has_list {
        parts.push(part);
        parts.iter().filter(|part| !part.is_empty()).for_each(|part| add(words, part, &escaped(part)));
    } else {
        add(words, &part, &text[..text.len() - rest.len()]);
    }
    rest
}

/// What the backslash at the start of `text` means, and how many bytes that takes.
fn escape(text: &str, is_quoted: bool) -> (char, usize) {
    let code = || u8::from_str_radix(text.get(2..4)?, 16).ok();
    match text.chars().nth(1) {
        Some(c @ (' ' | '\\' | '#' | '\'' | '"')) => (c, 2),
        Some('$') if is_quoted => ('$', 2),
        Some('t') => ('\t', 2),
        Some('n') => ('\n', 2),
        Some('r') => ('\r', 2),
        Some('x') => code().map_or(('\\', 1), |code| (char::from(code), 4)),
        _ => ('\\', 1),
    }
}

/// A word in a form that HAProxy reads back as that word.
pub fn escaped(word: &str) -> String {
    let escape = |c: char| match c {
        ' ' | '\\' | '#' | '\'' | '"' => format!("\\{c}"),
        _ if c.is_ascii_control() => format!("\\x{:02x}", u32::from(c)),
        _ => c.to_string(),
    };
    word.chars().map(escape).collect()
}

/// `$NAME`, `${NAME}`, `${NAME-default}` or `${NAME[*]}`
struct Reference<'a> {
    name: &'a str,
    default: &'a str,
    is_list: bool,
    length: usize,
}

impl<'a> Reference<'a> {
    fn at_start_of(text: &'a str) -> Self {
        let Some(braced) = text.strip_prefix("${") else {
            let name = text[1..].split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or_default();
            return Self { name, default: "", is_list: false, length: 1 + name.len() };
        };
        let inside = braced.split('}').next().unwrap_or_default();
        let (name, default) = inside.split_once('-').unwrap_or((inside, ""));
        let list = name.strip_suffix("[*]");
        Self { name: list.unwrap_or(name), default, is_list: list.is_some(), length: text.len().min(inside.len() + 3) }
    }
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
