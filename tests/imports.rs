//! Imports go one way: from each folder of `src` to the ones below it, and never in a circle between files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, UseTree, Visibility};

/// Lowest first. A module may import from those in earlier rows.
const LAYERS: &[&[&str]] = &[
    &["lock", "model"],
    &["clock", "log_queue", "memory", "plain_file", "syntax"],
    &["haproxy", "plan", "source"],
    &["config"],
    &["engine"],
    &["journal"],
    &["api"],
    &["daemon"],
    &["setup"],
    &["cli"],
];

/// Such as `["plan", "server", "life"]`.
type Names = Vec<String>;

/// One file, without its unit tests.
#[derive(Default)]
struct Module {
    /// What each name that a `use` brings in stands for.
    bound: BTreeMap<String, Names>,
    /// Every path that the file uses. Those that it only passes on with `pub use` are left out.
    used: Vec<Names>,
}

impl<'ast> Visit<'ast> for Module {
    fn visit_item_use(&mut self, item: &'ast ItemUse) {
        for (name, path) in leaves(&item.tree, &[]) {
            if matches!(item.vis, Visibility::Inherited) {
                self.used.push(path.clone());
            }
            self.bound.insert(name, path);
        }
    }

    fn visit_path(&mut self, path: &'ast syn::Path) {
        if path.segments.len() > 1 {
            self.used.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, _: &'ast ItemMod) {}

    fn visit_visibility(&mut self, _: &'ast Visibility) {}
}

fn leaves(tree: &UseTree, above: &[String]) -> Vec<(String, Names)> {
    let below = |name: &syn::Ident| if name == "self" { above.to_vec() } else { [above, &[name.to_string()]].concat() };
    match tree {
        UseTree::Path(path) => leaves(&path.tree, &[above, &[path.ident.to_string()]].concat()),
        UseTree::Name(name) => vec![(below(&name.ident).last().unwrap().clone(), below(&name.ident))],
        UseTree::Rename(rename) => vec![(rename.rename.to_string(), below(&rename.ident))],
        UseTree::Glob(_) => vec![("*".into(), above.to_vec())],
        UseTree::Group(group) => group.items.iter().flat_map(|tree| leaves(tree, above)).collect(),
    }
}

fn read(folder: &Path, above: &[String], modules: &mut BTreeMap<Names, Module>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let names = if ["mod", "lib"].contains(&name) { above.to_vec() } else { [above, &[name.into()]].concat() };
        if ["tests", "testing", "main"].contains(&name) {
            continue;
        } else if path.is_dir() {
            read(&path, &names, modules);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            modules
                .entry(names)
                .or_default()
                .visit_file(&syn::parse_file(&fs::read_to_string(&path).unwrap()).unwrap());
        }
    }
}

/// The module that defines what `path` names in the module `from`. Whatever is not of this crate stays in `from`.
fn home(modules: &BTreeMap<Names, Module>, from: &[String], path: &[String]) -> Names {
    let Some((first, rest)) = path.split_first() else { return from.to_vec() };
    let child = [from, std::slice::from_ref(first)].concat();
    match (first.as_str(), modules[from].bound.get(first)) {
        ("crate", _) => home(modules, &[], rest),
        ("super", _) => home(modules, &from[..from.len() - 1], rest),
        ("self", _) => home(modules, from, rest),
        _ if modules.contains_key(&child) && (!rest.is_empty() || !modules[from].bound.contains_key(first)) => {
            home(modules, &child, rest)
        }
        (_, Some(bound)) if bound[0] != *first || modules.contains_key(&child) => {
            home(modules, from, &[bound, rest].concat())
        }
        _ => from.to_vec(),
    }
}

/// For each file, the others that it imports from.
fn imports() -> BTreeMap<Names, BTreeSet<Names>> {
    let mut modules = BTreeMap::new();
    read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut modules);
    let homes = |(name, module): (&Names, &Module)| {
        let homes = module.used.iter().map(|path| home(&modules, name, path));
        (name.clone(), homes.filter(|home| home != name).collect())
    };
    modules.iter().map(homes).collect()
}

fn describe((from, to): (&Names, &Names)) -> String {
    format!("{} uses {}", from.join("::"), to.join("::"))
}

#[test]
fn a_folder_imports_only_from_those_below_it() {
    let layer = |names: &Names| {
        let row = LAYERS.iter().position(|row| row.contains(&names[0].as_str()));
        row.unwrap_or_else(|| panic!("give `{}` its place in LAYERS", names[0]))
    };
    let imports = imports();
    let pairs = imports.iter().flat_map(|(from, homes)| homes.iter().map(move |to| (from, to)));
    let across: Vec<_> = pairs.filter(|(from, to)| !from.is_empty() && from[0] != to[0]).collect();
    assert!(across.iter().any(|(from, to)| from[0] == "engine" && to[..] == ["plan", "backend", "memory"]));

    let upward: Vec<String> = across.into_iter().filter(|(from, to)| layer(to) >= layer(from)).map(describe).collect();
    assert!(upward.is_empty(), "{upward:#?}");
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let imports = imports();
    let leads_to = |start: &Names, goal: &Names| {
        let (mut seen, mut open) = (BTreeSet::new(), vec![start]);
        while let Some(name) = open.pop() {
            open.extend(imports[name].iter().filter(|home| seen.insert(*home)));
        }
        seen.contains(goal)
    };
    let pairs = imports.iter().flat_map(|(from, homes)| homes.iter().map(move |to| (from, to)));
    let circular: Vec<String> = pairs.filter(|(from, to)| leads_to(to, from)).map(describe).collect();
    assert!(circular.is_empty(), "{circular:#?}");
}
