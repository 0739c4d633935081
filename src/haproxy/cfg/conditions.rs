//! `.if`, `.elif`, `.else` and `.endif`.

use nom::branch::alt;
use nom::bytes::complete::{tag, take_till, take_while1};
use nom::character::complete::{char, i64 as integer, space0};
use nom::combinator::all_consuming;
use nom::multi::separated_list1;
use nom::sequence::{delimited, preceded};
use nom::{IResult, Parser};

use super::context::Context;
use super::line::Line;
use super::variables::Value;

/// It bounds how deep parentheses can lead the parser.
const LONGEST_CONDITION: usize = 256;

/// In this order, "and" is the least of two values, and "or" the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Truth {
    No,
    Maybe,
    Yes,
}

impl From<bool> for Truth {
    fn from(holds: bool) -> Self {
        if holds { Self::Yes } else { Self::No }
    }
}

impl Truth {
    fn negated(self) -> Self {
        match self {
            Self::No => Self::Yes,
            Self::Maybe => Self::Maybe,
            Self::Yes => Self::No,
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Block {
    /// Whether HAProxy comes to the next branch.
    reaches_next: Truth,
    /// Whether it reads the present branch.
    applies: Truth,
}

/// The blocks that are open, the innermost last.
#[derive(Clone, Debug, Default)]
pub struct Branches(Vec<Block>);

impl Branches {
    /// Whether HAProxy reads a line that stands here.
    pub fn applies(&self) -> Truth {
        self.0.last().map_or(Truth::Yes, |block| block.applies)
    }

    /// Takes a line that starts with a dot.
    pub fn follow(&mut self, line: &Line, context: &Context) {
        let directive = line.word(0).unwrap_or_default();
        let reached = match directive {
            ".if" => self.applies(),
            ".elif" | ".else" | ".endif" => self.0.pop().map_or(Truth::Maybe, |block| block.reaches_next),
            _ => return,
        };
        let holds = match directive {
            ".endif" => return,
            ".else" => Truth::Yes,
            _ => evaluate(line, context),
        };
        self.0.push(Block { reaches_next: reached.min(holds.negated()), applies: reached.min(holds) });
    }
}

fn evaluate(line: &Line, context: &Context) -> Truth {
    let text = line.words_from(1).collect::<Vec<_>>().join(" ");
    if line.has_unknown_variable() || text.len() > LONGEST_CONDITION {
        return Truth::Maybe;
    }
    if text.trim().is_empty() {
        return Truth::No;
    }
    all_consuming(|text| expression(text, context)).parse(&text).map_or(Truth::Maybe, |(_, truth)| truth)
}

fn expression<'a>(text: &'a str, context: &Context) -> IResult<&'a str, Truth> {
    let spaced = delimited(space0, |text| term(text, context), space0);
    let all = separated_list1(tag("&&"), spaced).map(|terms| terms.into_iter().fold(Truth::Yes, Truth::min));
    separated_list1(tag("||"), all).map(|terms| terms.into_iter().fold(Truth::No, Truth::max)).parse(text)
}

fn term<'a>(text: &'a str, context: &Context) -> IResult<&'a str, Truth> {
    let name = take_while1(|c: char| c.is_ascii_alphanumeric() || c == '_');
    let arguments = delimited(char('('), take_till(|c| c == ')'), char(')'));
    alt((
        preceded((char('!'), space0), |text| term(text, context)).map(Truth::negated),
        delimited(char('('), |text| expression(text, context), char(')')),
        integer.map(|number| Truth::from(number != 0)),
        (name, arguments).map(|(name, arguments)| predicate(name, arguments, context)),
    ))
    .parse(text)
}

fn predicate(name: &str, arguments: &str, context: &Context) -> Truth {
    // HAProxy takes a second level of quotes off these.
    if arguments.contains(['"', '\'', '\\']) {
        return Truth::Maybe;
    }
    match (name, arguments.split_once(',')) {
        ("defined", None) => match context.variables.get(arguments) {
            Value::Set(_) => Truth::Yes,
            Value::Unset => Truth::No,
            Value::Unknown => Truth::Maybe,
        },
        ("streq", Some((left, right))) => Truth::from(left == right),
        ("strneq", Some((left, right))) => Truth::from(left != right),
        ("strstr", Some((whole, part))) => Truth::from(whole.contains(part)),
        ("version_atleast", None) => is_at_least(arguments, context),
        ("version_before", None) => is_at_least(arguments, context).negated(),
        _ => Truth::Maybe,
    }
}

fn is_at_least(wanted: &str, context: &Context) -> Truth {
    let numbers = |text: &str| -> Option<Vec<u32>> {
        text.split('-').next()?.split('.').map(|number| number.parse().ok()).collect()
    };
    let running = context.version.as_ref().and_then(|version| numbers(version.text.as_str()));
    let Some((running, wanted)) = running.zip(numbers(wanted)) else { return Truth::Maybe };
    // Only a development version has no third number, and which one it is has not been kept.
    if running == wanted && running.len() < 3 { Truth::Maybe } else { Truth::from(running >= wanted) }
}
