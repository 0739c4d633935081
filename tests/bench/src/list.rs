//! A list of endpoints, as every publisher and baseline sees it.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::Range;

pub const PORT: u16 = 8080;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub address: SocketAddrV4,
    pub terminating: bool,
}

impl Entry {
    pub fn state(&self) -> &'static str {
        if self.terminating { "terminating" } else { "ready" }
    }
}

/// The origin answers at each of these.
pub fn address(number: usize) -> SocketAddrV4 {
    SocketAddrV4::new(
        Ipv4Addr::new(10, 100 + (number / 62_500) as u8, (number / 250 % 250) as u8, 1 + (number % 250) as u8),
        PORT,
    )
}

pub fn ready(numbers: Range<usize>) -> Vec<Entry> {
    numbers.map(|number| Entry { address: address(number), terminating: false }).collect()
}

pub fn terminating(numbers: Range<usize>) -> Vec<Entry> {
    numbers.map(|number| Entry { address: address(number), terminating: true }).collect()
}

pub fn to_text(list: &[Entry]) -> String {
    list.iter().map(|entry| format!("{} {}\n", entry.address, entry.state())).collect()
}

pub fn to_yaml(list: &[Entry]) -> String {
    list.iter().map(|entry| format!("- {{ address: {}, state: {} }}\n", entry.address, entry.state())).collect()
}

/// JSON, where each part of the list has a version.
pub fn to_versioned(parts: &[(usize, Vec<Entry>)]) -> String {
    let item = |version: usize, entry: &Entry| serde_json::json!({ "address": entry.address, "state": entry.state(), "version": format!("v{version}") });
    let items = parts.iter().flat_map(|(version, part)| part.iter().map(|entry| item(*version, entry)));
    serde_json::Value::from_iter(items).to_string()
}

pub fn from_text(text: &str) -> Vec<Entry> {
    let entry = |(address, state): (&str, &str)| Entry {
        address: address.parse().unwrap(),
        terminating: state == "terminating",
    };
    text.lines().filter_map(|line| line.split_once(' ')).map(entry).collect()
}
