//! The tables that `show stat` and `show servers state` print, read by their headers since versions add columns.

use std::borrow::Cow;
use std::str::FromStr;

use nom::branch::alt;
use nom::bytes::complete::{tag, take_till};
use nom::character::complete::{char, not_line_ending};
use nom::combinator::{opt, recognize};
use nom::multi::many1_count;
use nom::sequence::{delimited, preceded, terminated};
use nom::{IResult, Parser};

use crate::model::printable;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(String);

impl ParseError {
    pub(super) fn new(expected: &str, found: &str) -> Self {
        Self(format!("expected {expected}, got `{}`", first_line(found).chars().take(80).collect::<String>()))
    }
}

pub(super) fn first_line(text: &str) -> String {
    printable(text.lines().map(str::trim).find(|line| !line.is_empty()).unwrap_or("nothing"))
}

/// A check's description can hold any bytes that a server sent.
pub(super) fn text(reply: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode_without_bom_handling(reply).0
}

/// The rows of a table, each cut down to the `N` columns asked for. A column that this version lacks reads as empty.
pub(super) struct Rows<'a, const N: usize> {
    lines: std::str::Lines<'a>,
    separator: u8,
    /// For each column up to the last one asked for, its place in a row.
    places: Vec<Option<usize>>,
}

impl<'a, const N: usize> Rows<'a, N> {
    /// The first `required` of `columns` have to be in the header.
    pub fn new(table: &'a str, separator: u8, columns: [&str; N], required: usize) -> Result<Self, ParseError> {
        let heading: IResult<&str, &str> =
            preceded(tag("# "), terminated(not_line_ending, opt(char('\n')))).parse(table);
        let (body, header) = heading.map_err(|_| ParseError::new("a table's header", table))?;
        let mut places: Vec<Option<usize>> =
            header.split(char::from(separator)).map(|name| columns.iter().position(|column| *column == name)).collect();
        if let Some(missing) = (0..required).find(|place| !places.contains(&Some(*place))) {
            return Err(ParseError::new(&format!("a column `{}`", columns[missing]), header));
        }
        places.truncate(places.iter().rposition(Option::is_some).map_or(0, |last| last + 1));
        Ok(Self { lines: body.lines(), separator, places })
    }

    /// Further lines of the same table.
    pub fn continued_by<'b>(&self, lines: &'b str) -> Rows<'b, N> {
        Rows { lines: lines.lines(), separator: self.separator, places: self.places.clone() }
    }

    fn cut(&self, line: &'a str) -> Result<[&'a str; N], ParseError> {
        let mut row = [""; N];
        let mut rest: Option<&str> = Some(line);
        for place in &self.places {
            let input = rest.ok_or_else(|| ParseError::new("as many fields as the header has", line))?;
            let (after, field) = field(input, self.separator).map_err(|_| ParseError::new("a field", input))?;
            if let Some(cell) = place.and_then(|place| row.get_mut(place)) {
                *cell = field;
            }
            // `strip_prefix` would call `memcmp` for each field.
            rest = after.get(1..).filter(|_| after.as_bytes().first() == Some(&self.separator));
        }
        Ok(row)
    }
}

impl<'a, const N: usize> Iterator for Rows<'a, N> {
    type Item = Result<[&'a str; N], ParseError>;

    fn next(&mut self) -> Option<Self::Item> {
        let line = self.lines.find(|line| !line.is_empty())?;
        Some(self.cut(line))
    }
}

#[inline]
fn field(input: &str, separator: u8) -> IResult<&str, &str> {
    if input.starts_with('"') {
        return quoted_field(input, separator);
    }
    // Most fields are a byte or two, and there are a hundred to a row.
    let (field, rest) = input.split_at(input.bytes().position(|byte| byte == separator).unwrap_or(input.len()));
    Ok((rest, field))
}

#[cold]
fn quoted_field(input: &str, separator: u8) -> IResult<&str, &str> {
    // A quote inside a quoted field is doubled, which reads as two quoted runs in a row.
    let run = delimited(char('"'), take_till(|c| c == '"'), char('"'));
    alt((recognize(many1_count(run)), take_till(|c| c == char::from(separator)))).parse(input)
}

pub(super) fn value<T: FromStr>(field: &str, what: &str) -> Result<T, ParseError> {
    field.parse().map_err(|_| ParseError::new(what, field))
}

/// A counter, which HAProxy leaves empty where it does not apply.
pub(super) fn count(field: &str) -> Result<u64, ParseError> {
    if field.is_empty() { Ok(0) } else { value(field, "a number") }
}
