//! What must hold of each parser whatever it is given. The fuzz targets in `tests/fuzz` run these too.

use std::path::Path;

use bytes::{Bytes, BytesMut};
use drainward::internals::haproxy::{self, Command, ReplyCodec, ServerPath};
use drainward::internals::model::{Address, Backend, Peers, Policy, Time};
use drainward::internals::plan::{self, Facts, Memory, Wanted};
use drainward::internals::{config, engine, source};
use tokio_util::codec::Decoder;

/// An error goes to a log or a terminal, so it has to be one line of plain text.
fn assert_plain(error: Option<impl ToString>) {
    let error = error.map(|error| error.to_string()).unwrap_or_default();
    assert!(!error.contains(char::is_control), "{error:?}");
}

pub fn decode<'a>(reads: impl IntoIterator<Item = &'a [u8]>) -> Vec<Bytes> {
    let (mut codec, mut buffer, mut replies) = (ReplyCodec::default(), BytesMut::new(), Vec::new());
    for read in reads {
        buffer.extend_from_slice(read);
        replies.extend(std::iter::from_fn(|| codec.decode(&mut buffer).unwrap()));
    }
    assert_eq!(codec.decode_eof(&mut buffer).unwrap(), None, "half a reply passes for a whole one");
    replies
}

pub fn socket(bytes: &[u8]) {
    let replies = decode([bytes]);
    assert_eq!(decode(bytes.chunks(1 + bytes.len() % 7)), replies);
    let target = ServerPath { backend: "web".parse().unwrap(), server: "s1".parse().unwrap() };
    let change = Command::SetAddress(target, "10.0.0.1:80".parse().unwrap());
    for reply in replies.iter().map(|reply| &**reply).chain([bytes]) {
        assert_plain(haproxy::parse_info(reply).err());
        assert_plain(haproxy::parse_servers(reply).err());
        let mut ahead = haproxy::StateParser::default();
        (0..reply.len()).step_by(1 + reply.len() % 400).for_each(|length| ahead.advance(&reply[..length]));
        assert_eq!(ahead.finish(reply), haproxy::parse_servers(reply));
        assert_plain(haproxy::parse_stat(reply).err());
        assert_plain(haproxy::parse_workers(reply).err());
        assert_plain(haproxy::parse_sessions(reply).err());
        assert_plain(haproxy::parse_clients(reply).err());
        let _ = (haproxy::parse_level(reply), haproxy::stores_server_ids(reply), change.judge(reply));
        // A table's name goes back to HAProxy in a command.
        for table in haproxy::parse_tables(reply) {
            assert!(table.as_str().bytes().all(|byte| byte.is_ascii_graphic() && byte != b';'), "{table:?}");
        }
    }
}

pub fn document(bytes: &[u8]) {
    assert_plain(source::document::parse(bytes).err());
    if let Some(address) = str::from_utf8(bytes).ok().and_then(|text| text.parse::<Address>().ok()) {
        assert_eq!(address.to_string().parse(), Ok(address));
    }
}

pub fn config(bytes: &[u8]) {
    assert_plain(config::Config::parse(bytes, Path::new("/etc/drainward")).err());
}

/// Whatever loads, the planner can start from.
pub fn state(bytes: &[u8]) {
    let loaded = engine::load_state(bytes);
    assert_plain(loaded.problem);
    let backend = Backend { can_add_servers: true, sticky: true, ..Backend::default() };
    for saved in loaded.backends.into_values() {
        let strategy = drainward::internals::model::Strategy::Canary;
        let facts = Facts {
            orders: &[],
            arrival: plan::Arrival::Over,
            now: Time(1_800_000_000_000),
            generation: 1,
            policy: &Policy { strategy, ..Policy::default() },
            backend: &backend,
            wanted: saved.answer.as_ref().map_or(Wanted::Declared, |(_, listing)| Wanted::Listed(listing)),
            probed: &Default::default(),
            peers: Peers::Known(&[]),
        };
        plan::plan(&facts, &mut Memory::restore(saved.state, saved.records));
    }
}
