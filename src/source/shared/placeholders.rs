//! `{backend}` in a source's keys, and `{1}` to `{9}` for what each `*` of the table's glob has matched.

use std::sync::Arc;

use crate::model::BackendName;

const BACKEND: &str = "{backend}";
const CAPTURES: [&str; 9] = ["{1}", "{2}", "{3}", "{4}", "{5}", "{6}", "{7}", "{8}", "{9}"];

pub const KNOWN: &str = "there are {backend}, and {1} to {9} for the `*`s of a glob";

/// The name or glob of a config table.
#[derive(Clone, Debug, Default)]
pub struct Placeholders(Arc<str>);

impl Placeholders {
    pub fn of_table(pattern: &str) -> Self {
        Self(pattern.into())
    }

    pub fn fill(&self, template: &str, backend: &BackendName) -> String {
        let filled = template.replace(BACKEND, backend.as_str());
        let captures = captures(&self.0, backend.as_str()).unwrap_or_default();
        CAPTURES.iter().zip(captures).fold(filled, |text, (placeholder, capture)| text.replace(placeholder, capture))
    }

    /// How many `*`s a glob needs for the placeholders in `text`.
    pub fn stars_needed(text: &str) -> usize {
        CAPTURES.iter().rposition(|placeholder| text.contains(placeholder)).map_or(0, |index| index + 1)
    }
}

/// `template` with a harmless word for each placeholder, to check the rest of it.
pub fn example(template: &str) -> String {
    CAPTURES.iter().fold(template.replace(BACKEND, "x"), |text, placeholder| text.replace(placeholder, "x"))
}

/// Each `*` takes as little as it can, from the left. Both texts are ASCII.
fn captures<'a>(glob: &str, name: &'a str) -> Option<Vec<&'a str>> {
    let mut pieces = glob.split('*').peekable();
    let mut rest = name.get(pieces.next()?.len()..)?;
    let mut captures = Vec::new();
    while let Some(piece) = pieces.next() {
        let last_start = rest.len().checked_sub(piece.len())?;
        let fits = |start: &usize| piece.bytes().zip(rest.bytes().skip(*start)).all(|(a, b)| a == b || a == b'?');
        let start = if pieces.peek().is_some() { (0..=last_start).find(fits)? } else { last_start };
        captures.push(rest.get(..start)?);
        rest = rest.get(start + piece.len()..)?;
    }
    Some(captures)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_star_takes_as_little_as_it_can() {
        for (glob, backend, template, filled) in [
            ("*_*", "shop_web", "{1}/{2}", "shop/web"),
            ("*_*", "shop_web_v2", "{1}/{2}", "shop/web_v2"),
            ("k8s-*.*-http", "k8s-shop.web-http-http", "{2}.{1}", "web-http.shop"),
            ("?-*_?_*", "a-b__x_c", "{1} {2}", "b_ c"),
            ("web*", "web", "[{1}]", "[]"),
            ("*", "web", "{1} {backend} {1}", "web web web"),
            ("web", "web", "{backend}.yaml", "web.yaml"),
        ] {
            assert_eq!(Placeholders::of_table(glob).fill(template, &backend.parse().unwrap()), filled, "{glob}");
        }
    }
}
