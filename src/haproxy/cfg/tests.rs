use std::time::Duration;

use proptest::prelude::*;

use super::*;

fn parsed(text: &str) -> HaproxyCfg {
    let mut cfg = HaproxyCfg::default();
    cfg.add(Path::new("haproxy.cfg"), text).unwrap();
    cfg
}

#[test]
fn words_are_split_as_haproxy_splits_them() {
    let line = "\tserver a\\ b 'x # y' \"q\\\"r\"s '' # rise 1";
    let words = words::split(line, 5, &mut Variables::default()).unwrap();
    assert_eq!((0..).map_while(|index| words.get(index)).collect::<Vec<_>>(), ["server", "a b", "x # y", "q\"rs", ""]);
    assert!(words::split(line, 4, &mut Variables::default()).is_none());
    assert_eq!(
        ["250", "2m", "2 m"].map(duration),
        [Some(Duration::from_millis(250)), Some(Duration::from_secs(120)), None]
    );
}

#[test]
fn a_backend_inherits_from_the_last_defaults_or_the_named_ones() {
    let cfg = parsed(
        "defaults one\n option persist\n retries 1\ndefaults two from one\n retries 2\ndefaults\n retries 3\n\
         backend a\nbackend b from two\nlisten c from one\n no option persist\n",
    );
    let seen = |name: &str| {
        let section = cfg.backend(name).unwrap();
        (section.setting("retries").unwrap().word(1).unwrap(), section.setting("option persist").is_some())
    };
    assert_eq!(["a", "b", "c"].map(seen), [("3", false), ("2", true), ("1", false)]);
}

#[test]
fn a_server_has_the_default_options_before_it_and_knows_their_lines() {
    let cfg = parsed(
        "defaults\n default-server check rise 1 disabled\nbackend a\n server x 10.0.0.1:80 cookie check no-check enabled\n\
         default-server rise 3\n server-template s 2 slot.invalid:80\n",
    );
    let servers = cfg.backend("a").unwrap().servers();
    let rise = |index: usize| servers[index].options.get("rise").map(|it| (it.to_string(), it.line.unwrap().number));
    assert_eq!([rise(0), rise(1)], [Some(("rise 1".into(), 2)), Some(("rise 3".into(), 5))]);
    assert!(!servers[0].options.has("check") && !servers[0].options.has("disabled") && !servers[0].is_slot());
    assert!(servers[1].options.has("check") && servers[1].options.has("disabled") && servers[1].is_slot());
}

#[test]
fn a_command_line_names_the_files_and_the_master_sockets() {
    let launch = Launch::parse("haproxy\0-Ws\0-f\0/a.cfg\0-S\0/m,mode,660\0-f\0b\0--\0c\0", Path::new("/etc"));
    assert_eq!(launch.configs, ["/a.cfg", "/etc/b", "/etc/c"].map(PathBuf::from));
    assert_eq!(launch.master_sockets, ["/m,mode,660"]);
}

fn read_in(extent: Extent, text: &str) -> HaproxyCfg {
    let variables = Variables::new(["A=1", "LIST=x  y", "MODE=tcp"], extent);
    let version = crate::haproxy::Version { release: (3, 0), text: "3.0.11".into() };
    let mut cfg = HaproxyCfg::new(Context { variables, version: Some(version) });
    cfg.add(Path::new("haproxy.cfg"), text).unwrap();
    cfg
}

#[test]
fn variables_are_expanded_where_their_values_are_known() {
    let text = r#"global
        setenv B "b$A"
        presetenv A 2
        x "${A}:$B" '$A' $A "\$A" "${C-c}" "${LIST[*]}" a\1"#;
    let words = |extent| {
        let cfg = read_in(extent, text);
        let line = cfg.global("x").next().unwrap();
        [line.words_from(1).collect::<Vec<_>>().join("|"), line.written_from(1).collect::<Vec<_>>().join("|")]
    };
    let written = r#""${A}:$B"|'$A'|$A|"\$A"|"${C-c}"|x|y|a\1"#;
    assert_eq!(words(Extent::AllAtStart), [r"1:b1|$A|$A|$A|c|x|y|a\1", written]);
    assert_eq!(words(Extent::Some), [r"1:b1|$A|$A|$A|${C-c}|x|y|a\1", written]);
}

#[test]
fn a_variable_that_the_config_removes_is_not_taken_to_have_been_unset() {
    let cfg = read_in(Extent::AllAtPresent, "global\nx \"${SECRET-none}\"\nunsetenv SECRET");
    assert!(cfg.global("x").next().unwrap().has_unknown_variable());
}

#[test]
fn variables_that_double_come_to_an_end() {
    let cfg = read_in(Extent::Some, &format!("global\n{}x \"$A\"", "setenv A \"$A$A\"\n".repeat(100)));
    assert!(cfg.global("x").next().unwrap().has_unknown_variable());
}

#[test]
fn only_branches_that_may_apply_are_read() {
    let branches = |condition: &str| {
        let text = format!("global\n.if {condition}\nx if\n.elif 0\n.if 1\nx never\n.endif\n.else\nx else\n.endif\n");
        let cfg = read_in(Extent::AllAtStart, &text);
        assert!(cfg.global("x").all(|line| line.is_conditional == cfg.condition.is_some()));
        cfg.global("x").filter_map(|line| line.word(1)).collect::<Vec<_>>().join(" ")
    };
    for holds in ["1", "defined(A)", "streq(\"$MODE\",tcp) && !(0 || defined(B))", "version_atleast(3.0-dev2)"] {
        assert_eq!(branches(holds), "if", "{holds}");
    }
    for fails in ["", "\"$B\"", "defined(B)", "version_before(2.10)", "feature(QUIC) && 0", "strstr(abc,d)"] {
        assert_eq!(branches(fails), "else", "{fails}");
    }
    for unknown in ["feature(QUIC)", "defined(HAPROXY_MWORKER)", "1 &&", &"(".repeat(100_000)] {
        assert_eq!(branches(unknown), "if else", "{unknown}");
    }
}

proptest! {
    #[test]
    fn an_escaped_word_is_read_back(word in "[a-c \t\n$'\"#\\\\é]{1,8}") {
        let words = words::split(&escaped(&word), 1, &mut Variables::default()).unwrap();
        prop_assert_eq!(words.get(0), Some(word.as_str()));
    }

    #[test]
    fn no_text_is_a_panic(text in "((backend a|server|server-template|default-server|from|rise|\\.if|\\.else|[\"'\\\\#é${}(x])[ \n]?){0,30}") {
        let cfg = parsed(&text);
        let servers = cfg.backend("a").map(Section::servers).unwrap_or_default();
        prop_assert!(servers.len() <= text.lines().count());
    }
}
