//! Bounds what the YAML reader copies before it hands anything over: a key, and what `<<` merges into a table.
//!
//! It copies them again for each such level around them, and its own limits do not cover that.

use std::collections::HashMap;

use serde_saphyr::granit_parser::{self, Event, Parser};

pub const MOST_COPIED_BYTES: usize = 1 << 20;
/// For a whole document, since each copy takes time.
pub const MOST_COPIED_BYTES_IN_ALL: usize = 32 << 20;
/// What an item counts for beside its text. The reader takes many times as much.
const ITEM_BYTES: usize = 8;

/// A finished value, with its aliases written out.
#[derive(Clone, Copy, Default)]
struct Node {
    size: usize,
    is_merge_key: bool,
}

/// A list or a table that has not ended yet.
struct Open {
    size: usize,
    anchor: Option<usize>,
    next: Role,
    merged: usize,
}

enum Role {
    Element,
    Key,
    Value,
    Merged,
}

impl Open {
    /// Returns how much the reader holds a copy of once it has come to `child`.
    fn add(&mut self, child: Node) -> usize {
        self.size = self.size.saturating_add(child.size);
        match self.next {
            Role::Element => 0,
            Role::Key => {
                self.next = if child.is_merge_key { Role::Merged } else { Role::Value };
                child.size
            }
            Role::Value => {
                self.next = Role::Key;
                0
            }
            Role::Merged => {
                self.next = Role::Key;
                self.merged = self.merged.saturating_add(child.size);
                self.merged
            }
        }
    }
}

/// The line where the limit is passed, if that is within the first `most_items`. Other mistakes are left to the reader.
pub fn line_beyond_limit(text: &str, most_items: usize, most_anchors: usize) -> Option<usize> {
    let is_too_short_to_matter = text.len() < MOST_COPIED_BYTES / (4 * ITEM_BYTES) && !text.contains('*');
    if is_too_short_to_matter {
        return None;
    }
    let parser = Parser::new_from_str_with_options(text, granit_parser::options! { emit_comments: false });
    let mut open: Vec<Open> = Vec::new();
    let mut copied_in_all: usize = 0;
    let mut anchors: HashMap<usize, Node> = HashMap::new();
    for (event, span) in parser.map_while(Result::ok).take(most_items) {
        let size = ITEM_BYTES + event.tag().map_or(0, |tag| tag.handle().len() + tag.suffix().len());
        let (node, anchor) = match &event {
            Event::SequenceStart { .. } | Event::MappingStart { .. } => {
                let next = if matches!(event, Event::MappingStart { .. }) { Role::Key } else { Role::Element };
                open.push(Open { size, anchor: event.anchor_id(), next, merged: 0 });
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let ended = open.pop()?;
                (Node { size: ended.size, is_merge_key: false }, ended.anchor)
            }
            Event::Scalar { value, .. } => {
                (Node { size: size + value.len(), is_merge_key: value == "<<" }, event.anchor_id())
            }
            Event::Alias { anchor_id, .. } => (anchors.get(anchor_id).copied().unwrap_or_default(), None),
            _ => continue,
        };
        if let Some(anchor) = anchor {
            anchors.insert(anchor, node);
        }
        if anchors.len() > most_anchors {
            return None;
        }
        let held = open.last_mut().map_or(0, |parent| parent.add(node));
        copied_in_all = copied_in_all.saturating_add(held.min(node.size));
        if held > MOST_COPIED_BYTES || copied_in_all > MOST_COPIED_BYTES_IN_ALL {
            return Some(span.start.line());
        }
    }
    None
}
