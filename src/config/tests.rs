use super::*;
use crate::model::MinCapacity;

fn parse(text: &str) -> Result<Config, String> {
    Config::parse(text.as_bytes(), Path::new("/etc/dw")).map_err(|error| error.to_string())
}

#[test]
fn a_backend_takes_each_key_that_it_lacks_from_the_defaults() {
    let config = parse(
        "[haproxy]\nsocket = 'admin.sock'\n\
         [defaults]\nmin_capacity = 2\ndead_after = '3s'\nrollout.step_time = '5s'\n\
         [backend.web]\ndead_after = '4s'\nrollout.steps = [10, 100]\n",
    )
    .unwrap();
    let policy = &config.tables[0].policy;
    assert_eq!(config.socket, Socket::Unix("/etc/dw/admin.sock".into()));
    assert_eq!((policy.min_capacity, policy.dead_after.as_secs()), (MinCapacity::Servers(2), 4));
    assert_eq!(
        (policy.rollout.steps.as_slice(), policy.rollout.step_time.as_secs()),
        (&[crate::model::CanaryStep::Share(10)][..], 5)
    );
}

#[test]
fn the_most_specific_table_applies() {
    let config = parse("[backend.'*']\n[backend.'shop-*']\n[backend.shop-cart]\n").unwrap();
    let table = |name: &str| config.table_for(&name.parse().unwrap()).unwrap().pattern.to_string();
    assert_eq!([table("shop-cart"), table("shop-pay"), table("blog")], ["shop-cart", "shop-*", "*"]);
}

#[test]
fn a_mistake_names_its_line_and_its_cure() {
    for (text, expected) in [
        ("[backend.web]\n\nsesion_idle = '1s'", "line 3: unknown key `sesion_idle`; did you mean `session_idle`?"),
        ("haproxy.server_state_file = '{backend}/x'\n[backend.web]", "`server_state_file` has {backend} in a folder's"),
        (
            "haproxy.server_state_file = 'x/{backend}'\nagent.state_dir = 'x'\n[backend.web]",
            "with that `server_state_file`, a backend's file could replace one of the agent's own",
        ),
        ("[backend.web]\nservers = 'Slots'", "line 2: unknown choice `Slots`; did you mean `slots`?"),
        ("[backend.web]\nsource.consol.service = 'x'", "line 2: unknown choice `consol`; did you mean `consul`?"),
        ("[backend.web]\nmin_capacity = 0.5", "line 2: found the number 0.5; write a share in quotes"),
        ("[backend.web]\ndrain_timeout = 30", "line 2: found the number 30; write a length of time in quotes"),
        ("[backend.web]\nrollout.steps = [50, 5]", "line 2: steps are rising"),
        ("[backend.web]\nrollout.steps = [50, 'pause', 5]", "line 2: steps are rising"),
        ("[backend.web]\nrollout.steps = [5, 'wait']", "line 2: a step is a percentage"),
        ("[backend.web]\nrollout.max_latency_ratio = 1", "line 2: a ratio is a number above 1"),
        ("[backend.web]\nserver_options = 'check; quit'", "line 2: `;` cannot be passed on"),
        ("\n[backend.'a;b']", "line 2: [backend.a;b]: `a;b` is not a backend's name"),
        ("[backend.web]\nservers = 'slots'", "line 1: [backend.web]: without a `source`"),
        ("[haproxy]\nsocket = '127.0.0.1:9999'", "line 2: `127.0.0.1:9999` is not a socket; give a path, or tcp://"),
        ("", "it names no backend"),
        ("haproxy = 'x'", "line 1: found text; write a table of keys"),
        ("[backend.web]\nallow_empty = 'yes'", "line 2: found text; write true or false"),
        ("[backend.web]\nignore = 'a'", "line 2: found text; write a list in [ ]"),
        ("[backend.web]\nrollout.min_requests = -1", "line 2: found the number -1; write a whole number"),
        ("[backend.web]\nsource = 'file'", "line 2: a source needs its keys"),
        ("[backend.web]\nsource.file = {}", "line 2: the key `path` is missing"),
        ("[backend.web]\ndead_after = 5s", "line 2: this value is not valid TOML; put text"),
        ("[backend.web]\ndead_after = 00:05:00", "line 2: TOML takes 00:05:00 for a date or a time"),
        ("[backend.web]\n[backend.web]", "line 2: this key or table is given twice"),
    ] {
        let error = parse(text).unwrap_err();
        assert!(error.starts_with(expected), "{text:?}: {error}");
    }
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = "\u{feff}[agent]\r\n\tlisten = \"off\"  \r\n\r\n[backend.web]\r\nallow_empty = true\r\n";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16] {
        let config = Config::parse(bytes, Path::new("/")).unwrap();
        assert!(config.listen.is_none() && config.tables[0].policy.allow_empty);
    }
}

#[test]
fn a_path_that_is_not_in_utf_8_is_refused() {
    let error = Config::parse(b"[backend.web]\nsource.file.path = 'caf\xe9.txt'", Path::new("/")).unwrap_err();
    assert_eq!(error.to_string(), "line 2: this has a character that is not in UTF-8; save the file as UTF-8");
}

#[test]
fn the_digest_of_a_source_is_the_one_in_a_saved_state() {
    let config = parse("[backend.a]\nsource.file = { path = 'x', interval = '1s' }\n[backend.b]").unwrap();
    assert_eq!(config.tables[0].source_key, backend::digest(r#"{"file":{"interval":"1s","path":"x"}}"#));
    assert_eq!(config.tables[1].source_key, backend::digest(""));
}

#[test]
fn a_saved_answer_belongs_to_the_source_and_not_to_its_spelling() {
    let key = |text: &str| parse(text).unwrap().tables[0].source_key;
    assert_eq!(
        key("[backend.a]\nsource.file.path = 'x'"),
        key("[defaults.source]\nfile = { path = \"x\" }\n[backend.a]")
    );
    assert_ne!(key("[backend.a]\nsource.file.path = 'x'"), key("[backend.a]\nsource.file.path = 'y'"));
}

#[test]
fn a_capture_needs_its_star_and_ties_a_saved_answer_to_the_glob() {
    let table = |name: &str| {
        let text = format!("[backend.'{name}']\nsource.consul = {{ service = '{{2}}', tag = '{{1}}' }}");
        Config::parse(text.as_bytes(), Path::new("/")).map(|config| config.tables[0].source_key)
    };
    assert_ne!(table("*_*").unwrap(), table("*-*").unwrap());
    for name in ["web", "shop-*"] {
        assert!(table(name).unwrap_err().to_string().contains("its source has {2}, but its name has no `*` for that"));
    }
}
