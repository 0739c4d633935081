use std::collections::HashMap;

use foldhash::fast::RandomState;

use super::{Server, ServerName};

/// Finds servers by name. They are mostly asked for in HAProxy's own order, and then it needs no index.
pub struct Finder<'a> {
    servers: &'a [Server],
    next: usize,
    index: Option<HashMap<&'a ServerName, usize, RandomState>>,
}

impl<'a> Finder<'a> {
    pub fn new(servers: &'a [Server]) -> Self {
        Self { servers, next: 0, index: None }
    }

    pub fn position_of(&mut self, name: &ServerName) -> Option<usize> {
        if self.servers.get(self.next).is_none_or(|server| server.name != *name) {
            let index = || self.servers.iter().map(|server| &server.name).zip(0..).collect();
            self.next = *self.index.get_or_insert_with(index).get(name)?;
        }
        self.next += 1;
        Some(self.next - 1)
    }
}
