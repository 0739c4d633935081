use proptest::prelude::*;

use super::*;
use crate::source::testing::summary;

fn read(text: impl AsRef<[u8]>) -> Vec<String> {
    summary(&parse(text.as_ref()).unwrap_or_else(|error| panic!("{error}: {}", text.as_ref().escape_ascii())))
}

fn refusal(text: impl AsRef<[u8]>) -> String {
    parse(text.as_ref()).expect_err(&text.as_ref().escape_ascii().to_string())
}

#[test]
fn every_format_gives_every_field() {
    for text in [
        "endpoints:\n  - 10.0.0.1:80\n  - { address: '[fd00::2]:80', state: terminating, name: b, weight: 5, version: 2 }",
        "---\n- address: 10.0.0.1:80\n  name:\n- address: '[fd00::2]:80'\n  State: Terminating\n  name: b\n  weight: '5'\n  version: 2",
        "x-old: &old { state: terminating, version: 2 }\nendpoints: [10.0.0.1:80, { <<: *old, address: '[fd00::2]:80', name: b, weight: 5 }]",
        r#"["10.0.0.1:80", {"address": "[fd00::2]:80", "state": "terminating", "name": "b", "weight": 5, "version": 2},]"#,
        r#"["10.0.0.1:80", {"address": "[fd00::2]:80", "state": "terminating", "name": "b", "weight": 5.0, "version": 2}]"#,
        "# JSON\n[\"10.0.0.1:80\", {address: '[fd00::2]:80', state: terminating, name: b, weight: 5, version: 2}]",
        "endpoints = ['10.0.0.1:80', { address = '[fd00::2]:80', state = 'terminating', name = 'b', weight = 5, version = '2' }]",
    ] {
        assert_eq!(read(text), ["10.0.0.1:80 Ready", "[fd00::2]:80 Terminating b weight=5 version=2"], "{text}");
    }
}

#[test]
fn prometheus_groups_give_their_targets_and_version() {
    let expected = ["10.0.0.1:80 Ready version=1.10", "app:80 Ready version=1.10", "10.0.0.3:80 Ready"];
    let json = r#"[{"targets": ["10.0.0.1:80", "App:80"], "labels": {"state": "CA", "version": "1.10"}},
                   {"targets": ["10.0.0.3:80"], "labels": null}, {"targets": []}]"#;
    assert_eq!(read(json), expected);
    assert_eq!(
        read("- labels: { version: 1.10 }\n  targets: [10.0.0.1:80, app:80]\n- targets: [10.0.0.3:80]"),
        expected
    );
}

#[test]
fn an_empty_list_has_to_be_written_out() {
    for text in ["[]", "endpoints: []", "endpoints = []", r#"{"endpoints": []}"#, "# none\n[]\n"] {
        assert_eq!(read(text), [""; 0]);
    }
    for text in
        ["", " \n\n", "# servers\n", "\u{feff}", "endpoints:", "endpoints:\n  -", "---", "{}", "null", "\0\0\0\0"]
    {
        refusal(text);
    }
}

#[test]
fn an_error_names_the_line_and_the_cause() {
    for (text, start) in [
        ("10.0.0.1:80\n\n10.0.0.2\n", "line 3: `10.0.0.2` is not an address"),
        ("10.0.0.1:99999", "line 1: `10.0.0.1:99999` is not an address"),
        ("10.0.0.1:80 draining", "line 1: `draining` is not a state"),
        ("10.0.0.1:80 ready 10.0.0.2:80", "line 1: `10.0.0.2:80` follows the state"),
        ("a;b:80", "line 1: `a;b` is neither an IP address nor a host name"),
        ("endpoints:\n  - 10.0.0.1:80\n  - 10.0.0.256:80\n", "line 3: `10.0.0.256` is neither"),
        ("endpoints:\n  - address: 10.0.0.1:80\n    stat: unready\n", "line 3: unknown key `stat`"),
        ("endpoints:\n  - address: 10.0.0.1:80\n    weight: 0\n", "line 3: `0` is not a weight"),
        ("endpoints:\n  - address: 10.0.0.1:80\n    state:\n", "line 2: this entry's `state` is blank"),
        ("servers:\n  - 10.0.0.1:80\n", "line 1: unknown key `servers`"),
        ("[\n{\"name\": \"a\"}\n]", "line 2: an entry needs either `address` or `targets`"),
        ("[\n{\"address\": \"a:1\", \"address\": \"b:1\"}\n]", "line 2: a key is given twice"),
        ("{\"endpoints\": [\n\"a:1\"\n\"b:1\"]}", "line 3: this is not valid JSON at column 1: expected `,` or `]`"),
        ("[\"a\\u001b[2J:80\"]", "line 1: `a\\u{1b}[2J` is neither"),
        ("[[endpoints]]\naddress = 'a:1'\nweight = 300\n", "line 3: `300` is not a weight"),
        ("// web\n[]", "line 1: this is no part of a list"),
        ("[{\"address\": \"a:1\", \"version\": 1.10}]", "line 1: 1.1 is not a whole number"),
        ("<html>Bad gateway</html>", "it is HTML"),
    ] {
        assert!(refusal(text).starts_with(start), "{text}: {}", refusal(text));
    }
}

#[test]
fn addresses_in_brackets_need_no_quotes() {
    for text in [
        "[127.0.0.1:80, 127.0.0.2:80]",
        "[\n127.0.0.1:80,\n127.0.0.2:80,\n]",
        "{\"endpoints\": [127.0.0.1:80, \"127.0.0.2:80\"]}",
        "[{\"address\": 127.0.0.1:80}, {\"targets\": [127.0.0.2:80]}]",
    ] {
        assert_eq!(read(text), ["127.0.0.1:80 Ready", "127.0.0.2:80 Ready"], "{text}");
    }
}

#[test]
fn yaml_takes_any_number_of_comments_and_keeps_a_label_as_it_is_written() {
    let comments = "# One more.\n".repeat(100);
    let text = format!("endpoints:\n{comments}- {{ address: 10.0.0.1:80, name: no, version: 1e999 }}\n{comments}");
    assert_eq!(read(text), ["10.0.0.1:80 Ready no version=1e999"]);
}

#[test]
fn a_mistake_is_told_in_the_words_of_its_writer() {
    let wrong: Vec<String> = [
        ("- a:1\n---\n- b:1\n", "a second document starts here"),
        ("- address: a:1\n  address: b:1", "line 2: the key `address` is given twice"),
        ("- a:1\n- [fd00::1]:80", "line 2: YAML takes the brackets of an IPv6 address for a list"),
        ("[[fd00::1]:80, a:1]", "line 1: YAML takes the brackets of an IPv6 address for a list"),
        ("endpoints:\n\t- a:1", "line 2: YAML allows no tab here"),
        ("- a:1\n- \"b:1\n", "a quote is not closed"),
        ("[127.0.0.1:80, 127.0.0.2:80", "line 1: a `[` is not closed"),
        ("[127.0.0.1:80, 127.0.0.2]", "line 1: `127.0.0.2` is not an address"),
        ("- address: a:1\n state: ready", "line 2: this is not valid YAML; check the indentation"),
        ("- *web", "line 1: this `*alias` has no `&anchor`"),
        ("x-a: &a [*a]\nendpoints: []", "line 1: this `*alias` is inside its own anchor"),
        ("- { <<: a, address: a:1 }", "line 1: `<<` takes only tables"),
        ("- { address: a:1, name: !!int a }", "line 1: this value cannot be read with its `!tag`"),
        ("- 8080", "line 1: found the number 8080; write an address such as"),
        ("- 10.1", "line 1: found the number 10.1; write an address such as"),
        ("- a:1\n-\n", "line 2: found no value; write an address such as"),
        ("- - a:1", "line 1: found a list; write an address such as"),
        ("- address: [a:1]", "line 1: found a list or a table; write one word or number"),
        ("endpoints: a:1", "line 1: found the text `a:1`; write a list of endpoints"),
        ("endpoints:\n  address: a:1", "found a table; write a list of endpoints"),
        ("[true]", "line 1: found `true`; write an address such as"),
        ("[{\"address\": [\"a:1\"]}]", "line 1: found a list; write text in quotes"),
        ("{\"endpoints\": [\"a:1\"", "line 1: it ends early"),
        ("endpoints = [127.0.0.1:80]", "line 1: this value is not valid TOML; put text, an address"),
        ("endpoints = [app:80]", "line 1: this value is not valid TOML; put text, an address"),
        ("endpoints = ['a:1]", "line 1: this "),
        ("endpoints = []\nendpoints = []", "line 2: this key or table is given twice"),
        ("[endpoints]\naddress = 'a:1'", "line 1: found a table; write a list of endpoints"),
        ("endpoints = [{ address = 'a:1', version = 2026-01-31 }]", "line 1: TOML takes 2026-01-31 for a date"),
        ("a\x00:\x001\x00", "line 1: this has zero bytes"),
    ]
    .into_iter()
    .filter(|(text, expected)| !refusal(text).contains(expected))
    .map(|(text, _)| format!("{text:?}: {}", refusal(text)))
    .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_long_value_leaves_room_for_the_cure() {
    let long = "x".repeat(5000);
    assert!(refusal(&long).ends_with("or app1:8080"));
    assert!(refusal(format!("a:1 {long}")).ends_with("write ready, unready or terminating"));
}

#[test]
fn a_stray_byte_in_a_comment_changes_no_name() {
    let text = [b"# Ren\xe9\n", "- { address: 10.0.0.1:80, name: café }".as_bytes()].concat();
    assert_eq!(read(text), ["10.0.0.1:80 Ready café"]);
}

#[test]
fn a_second_yaml_document_is_not_dropped_in_silence() {
    refusal("- 10.0.0.1:80\n---\n- 10.0.0.2:80\n");
}

#[test]
fn the_limits_hold() {
    let lines = |count| "10.0.0.1:80\n".repeat(count);
    assert_eq!(parse(lines(MOST_ENDPOINTS).as_bytes()).unwrap().len(), MOST_ENDPOINTS);
    assert!(refusal(lines(MOST_ENDPOINTS + 1)).contains("more than 100000 endpoints"));
    assert!(
        refusal(format!("[{}\"1.1.1.1:1\"]", "\"1.1.1.1:1\",".repeat(MOST_ENDPOINTS))).contains("more than 100000")
    );
    assert!(parse(&vec![b' '; MOST_BYTES + 1]).unwrap_err().contains("64 MiB"));
    for opening in ["[", "- ", "x-a: [", "x-a = [", "[{\"targets\":"] {
        refusal(format!("{opening}{}", opening.trim_start_matches(['x', '-', 'a', ':', '=']).repeat(100_000)));
    }
    assert!(refusal(format!("x-a: {}{}\nendpoints: []", "[".repeat(20), "]".repeat(20))).contains("limit"));
    let laughs = (1..12).map(|level| format!("x-{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9)));
    assert!(refusal(format!("x-0: &a0 [a]\n{}endpoints: []", laughs.collect::<String>())).contains("limit"));
}

/// The same endpoints in each format, and what they should read as.
fn documents() -> impl Strategy<Value = (String, Vec<String>)> {
    let host = prop_oneof![
        (1..224u8, any::<u8>()).prop_map(|(a, b)| format!("{a}.0.0.{b}")),
        (1..=u16::MAX).prop_map(|last| format!("[fd00::{last:x}]")),
        "[a-z]{1,8}(\\.example)?",
    ];
    let state = prop::sample::select(vec!["Ready", "Unready", "Terminating"]);
    let endpoint = (host, 1..=u16::MAX, state).prop_map(|(host, port, state)| (format!("{host}:{port}"), state));
    (prop::collection::vec(endpoint, 1..6), 0..5).prop_map(|(endpoints, format)| {
        let each = |write: fn(&str, &str) -> String, between: &str| {
            endpoints.iter().map(|(address, state)| write(address, state)).collect::<Vec<_>>().join(between)
        };
        let text = match format {
            0 => each(|a, s| format!("{a}\t{} # é\n", s.to_uppercase()), ""),
            1 => format!("# é\nendpoints:\n{}", each(|a, s| format!("  - address: '{a}'\n    state: {s}\n"), "")),
            2 => each(|a, s| format!("- \"{a} {s}\"\n"), ""),
            3 => each(|a, s| format!("[[endpoints]]\naddress = '{a}'\nstate = '{s}'\n"), ""),
            _ => format!("[\n{}\n]\n", each(|a, s| format!("\t{{\"address\": \"{a}\", \"state\": \"{s}\"}}"), ",\n")),
        };
        (text, endpoints.iter().map(|(address, state)| format!("{address} {state}")).collect())
    })
}

proptest! {
    #[test]
    fn however_it_is_saved_it_reads_the_same(
        (text, expected) in documents(),
        line_end in prop::sample::select(vec!["\n", "\r\n", "\r", "  \n", "\t\n", "\n\n", "\u{a0}\n"]),
        mark in prop::sample::select(vec!["", "\u{feff}", "\n"]),
        encoding in 0..4,
    ) {
        let saved = format!("{mark}{}", text.replace('\n', line_end));
        let marked = format!("\u{feff}{saved}");
        let bytes: Vec<u8> = match encoding {
            0 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            1 => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            2 => encoding_rs::WINDOWS_1252.encode(&saved.replace(['\u{feff}', '\u{a0}'], "")).0.into(),
            _ => saved.into(),
        };
        prop_assert_eq!(read(bytes), expected);
    }

    #[test]
    fn a_document_cut_short_is_never_an_empty_list_and_json_is_never_a_list((text, _) in documents(), cut: prop::sample::Index) {
        let part = &text.as_bytes()[..cut.index(text.trim_end().len())];
        if let Ok(entries) = parse(part) {
            prop_assert!(!entries.is_empty() && !text.starts_with("[\n"));
        }
    }

    #[test]
    fn damage_gives_a_list_or_one_printable_line(
        (text, _) in documents(),
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..6),
    ) {
        let mut bytes = text.into_bytes();
        damage.into_iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = byte);
        if let Err(error) = parse(&bytes) {
            prop_assert!(!error.is_empty() && !error.contains(char::is_control));
        }
    }
}
