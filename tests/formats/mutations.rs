//! Good input with a few random edits, which gets much further into a parser than random bytes do.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::any_bytes;
use crate::replies::RECORDINGS;

const DOCUMENTS: [&[u8]; 5] = [
    b"endpoints:\n  - 10.0.0.1:80\n  - { address: \"[fd00::2]:80\", state: terminating, name: b, weight: 5, version: v1 }\n",
    br#"{"endpoints": [{"address": "10.0.0.1:80", "state": "unready", "weight": 50}, "web.example:80"]}"#,
    br#"[{"targets": ["10.0.0.1:80"], "labels": {"version": "v1"}}]"#,
    b"[[endpoints]]\naddress = \"10.0.0.1:80\"\nstate = \"ready\"\n",
    b"# web\n10.0.0.1:80\n[fd00::2]:80 terminating\n",
];

const CONFIGS: [&[u8]; 4] = [
    include_bytes!("../../haproxy/slots.toml"),
    include_bytes!("../../haproxy/dynamic.toml"),
    include_bytes!("../../docker/kubernetes/drainward.toml"),
    b"[agent]\npeers = ['dns:lb:9180']\n[backend.'a*']\nsource.dns.srv = 'a.example'\nmin_capacity = '50%'\n\
      server_options = 'check weight 5'\nstrategy = 'canary'\nrollout = { steps = [5, 50], step_time = '1m30s' }\n",
];

/// What means something in one of the formats, and numbers at the edges of their types.
const PIECES: [&str; 22] = [
    "",
    "\n",
    "\r",
    " ",
    ",",
    "\"",
    ":",
    ";",
    "#",
    "[",
    "}",
    "-",
    "0",
    "65536",
    "4294967296",
    "18446744073709551615",
    "null",
    "é",
    "\u{feff}",
    "\u{1b}[2J",
    "\\u001b",
    "\n> ",
];

fn edited(samples: impl Into<Vec<&'static [u8]>>) -> impl Strategy<Value = Vec<u8>> {
    let piece = prop_oneof![4 => select(&PIECES[..]).prop_map(Vec::from), 1 => vec(any::<u8>(), 1..4)];
    (select(samples.into()), vec((any::<Index>(), 0..6usize, piece), 1..5)).prop_map(|(sample, edits)| {
        let mut bytes = sample.to_vec();
        for (place, length, piece) in edits {
            let start = place.index(bytes.len() + 1);
            bytes.splice(start..bytes.len().min(start + length), piece);
        }
        bytes
    })
}

proptest! {
    #[test]
    fn replies(bytes in edited(RECORDINGS.map(|it| [it.session, it.processes]).concat())) {
        any_bytes::socket(&bytes);
    }

    #[test]
    fn documents(bytes in edited(DOCUMENTS)) {
        any_bytes::document(&bytes);
    }

    #[test]
    fn configs(bytes in edited(CONFIGS)) {
        any_bytes::config(&bytes);
    }

    #[test]
    fn saved_state(bytes in edited([crate::state::FORMAT_1])) {
        any_bytes::state(&bytes);
    }
}
