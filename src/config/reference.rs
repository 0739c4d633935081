//! The config's JSON Schema, and the list of keys and the man page that come from it.

use clap_mangen::roff::{Inline, Roff, bold, roman};
use serde_json::Value;

use super::{ConfigFile, DEFAULT_PATH};

/// Draft 7 is the latest that TOML editors read.
pub fn schema() -> Value {
    let generator = schemars::generate::SchemaSettings::draft07().into_generator();
    generator.into_root_schema_for::<ConfigFile>().to_value()
}

#[derive(Debug)]
pub struct Key {
    /// As it is written in its table: `rollout.steps`.
    pub name: String,
    pub about: String,
    /// The words that it may be, each with its meaning.
    pub choices: Vec<(String, String)>,
}

/// Each table's header with its keys, the keys of every source among those of a backend.
pub fn tables() -> [(&'static str, Vec<Key>); 4] {
    let root = schema();
    let of = |property: &str| &root["properties"][property];
    let access = &of("access")["additionalProperties"];
    [
        ("[haproxy]", of("haproxy")),
        ("[agent]", of("agent")),
        ("[access.NAME]", access),
        ("[backend.NAME]", of("defaults")),
    ]
    .map(|(header, table)| {
        let mut keys: Vec<Key> = Vec::new();
        collect(&root, table, "", &mut keys);
        (header, keys)
    })
}

/// The plain schemas that `node` stands for, through references and alternatives.
fn forms<'a>(root: &'a Value, node: &'a Value) -> Vec<&'a Value> {
    let referred = node["$ref"].as_str().and_then(|path| root.pointer(path.trim_start_matches('#')));
    let listed = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|word| node[word].as_array()).flatten();
    [node].into_iter().chain(referred.into_iter().chain(listed).flat_map(|inner| forms(root, inner))).collect()
}

fn collect(root: &Value, table: &Value, prefix: &str, keys: &mut Vec<Key>) {
    let about = |node: &Value| Some(node["description"].as_str()?.split_whitespace().collect::<Vec<_>>().join(" "));
    for (name, node) in forms(root, table).into_iter().filter_map(|form| form["properties"].as_object()).flatten() {
        let forms = forms(root, node);
        let choices = forms.iter().filter_map(|form| Some((form["const"].as_str()?.into(), about(form)?))).collect();
        let name = format!("{prefix}{name}");
        keys.push(Key { name: name.clone(), about: forms.into_iter().find_map(about).unwrap_or_default(), choices });
        collect(root, node, &format!("{name}."), keys);
    }
}

pub fn man_page() -> String {
    let marked = |text: &str| -> Vec<Inline> {
        text.split('`').enumerate().map(|(index, part)| if index % 2 == 1 { bold(part) } else { roman(part) }).collect()
    };
    let mut page = Roff::new();
    page.control("TH", ["DRAINWARD.TOML", "5", "\"\"", concat!("drainward ", env!("CARGO_PKG_VERSION"))]);
    page.control("SH", ["NAME"]).text([roman("drainward.toml - the config of drainward")]);
    page.control("SH", ["DESCRIPTION"]).text(marked(&format!(
        "A TOML file, by default `{DEFAULT_PATH}`. Relative paths are relative to it. A length of time is a string \
         with a unit, such as `\"30s\"`. Each managed backend has a `[backend.NAME]` table, where NAME may be a glob, \
         and a `[defaults]` table sets the same keys for all of them. `drainward init` prints a config, \
         `drainward check` tests it, and `drainward reload` puts it in force."
    )));
    for (header, keys) in tables() {
        page.control("SH", [header]);
        for key in keys {
            page.control("TP", []).text([bold(key.name)]).text(marked(&key.about));
            for (word, meaning) in key.choices {
                page.control("br", []).text(marked(&format!("`\"{word}\"`: {meaning}")));
            }
        }
    }
    page.control("SH", ["SEE ALSO"]).text(marked("`drainward`(1), `haproxy`(1)"));
    page.render()
}
