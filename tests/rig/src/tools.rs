//! Finding the servers that tests run against, and skipping a test when one is missing.

use std::env;
use std::io::Write;
use std::path::{Path, PathBuf};

/// `$DRAINWARD_TOOLS`, else `.tools` in the checkout. Programs are in its `bin`.
pub fn tools_dir() -> PathBuf {
    env::var_os("DRAINWARD_TOOLS")
        .map_or_else(|| Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.tools"), Into::into)
}

/// Looks in the tools folder, on `PATH`, and in the `sbin` folders that a user's `PATH` lacks.
pub fn find_tool(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    std::iter::once(tools_dir().join("bin"))
        .chain(env::split_paths(&path))
        .chain(["/usr/local/sbin", "/usr/sbin", "/sbin"].map(PathBuf::from))
        .map(|folder| folder.join(name))
        .find(|program| program.is_file())
}

/// The program, or `None` after a [`skip`].
#[track_caller]
pub fn require_tool(name: &str, how_to_get_it: &str) -> Option<PathBuf> {
    let found = find_tool(name);
    if found.is_none() {
        skip(&format!("{name} is not installed"), how_to_get_it);
    }
    found
}

/// Says that the current test is skipped, and the caller returns. With `CI=true` it fails the test instead.
#[track_caller]
pub fn skip(why: &str, how_to_get_it: &str) {
    assert!(!in_ci(), "{why}, and CI=true allows no skip: {how_to_get_it}");
    announce(&format!("SKIPPED {}: {why}: {how_to_get_it}", test_name()));
}

pub(crate) fn in_ci() -> bool {
    env::var("CI").is_ok_and(|value| value == "true")
}

/// Unlike `eprintln!`, gets past the test harness's capture.
pub(crate) fn announce(line: &str) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

pub(crate) fn test_name() -> String {
    std::thread::current().name().unwrap_or("an unnamed test").to_owned()
}
