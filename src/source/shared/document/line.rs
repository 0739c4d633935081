//! `ADDRESS [STATE]`, and its parts.

use crate::model::{Address, AddressError, EndpointState};
use crate::source::{Entry, Place};
use crate::syntax::{encoding_fault, excerpt};

/// The longest host name, with a final dot and a port.
const LONGEST_ADDRESS: usize = 260;

pub fn entry(line: &str) -> Result<Entry, String> {
    let mut words = line.split_whitespace();
    let place = place(words.next().unwrap_or_default())?;
    let state = words.next().map_or(Ok(EndpointState::Ready), state)?;
    match words.next() {
        None => Ok(Entry::new(place, state)),
        Some(extra) => Err(format!("`{}` follows the state; write one `ADDRESS [STATE]` a line", excerpt(extra))),
    }
}

pub fn place(text: &str) -> Result<Place, String> {
    let malformed = || {
        let cause = encoding_fault(text).unwrap_or(
            "write HOST:PORT with a port from 1 to 65535, such as 10.0.0.1:8080, [fd00::1]:8080 or app1:8080",
        );
        format!("`{}` is not an address; {cause}", excerpt(text))
    };
    if text.len() > LONGEST_ADDRESS {
        return Err(malformed());
    }
    match text.parse::<Address>() {
        Ok(address) => Ok(Place::Address(address)),
        Err(AddressError::Malformed(_)) => match text.split_once(':').map(|(host, port)| (host, port.parse())) {
            Some((host, Ok(port))) => Place::new(host, port),
            _ => Err(malformed()),
        },
        Err(error) => Err(error.to_string()),
    }
}

pub fn state(word: &str) -> Result<EndpointState, String> {
    let states = [
        ("ready", EndpointState::Ready),
        ("unready", EndpointState::Unready),
        ("terminating", EndpointState::Terminating),
    ];
    let known = states.into_iter().find(|(name, _)| word.eq_ignore_ascii_case(name));
    known
        .map(|(_, state)| state)
        .ok_or_else(|| format!("`{}` is not a state; write ready, unready or terminating", excerpt(word)))
}
