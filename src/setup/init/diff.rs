//! A file with lines added to it, and the unified diff for that. All else stays byte for byte as it is.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

const CONTEXT: usize = 3;
const NO_NEWLINE: &[u8] = b"\n\\ No newline at end of file\n";

pub struct Edit {
    pub path: PathBuf,
    /// Absent for a file that has yet to be made.
    pub before: Option<Vec<u8>>,
    /// The lines to add after each line. 0 stands for the top of the file.
    pub added: BTreeMap<usize, Vec<String>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Change {
    Kept,
    Removed,
    Added,
}

impl Edit {
    fn rows(&self) -> Vec<(Change, Vec<u8>)> {
        let lines: Vec<&[u8]> = self.before.iter().flat_map(|it| it.split_inclusive(|byte| *byte == b'\n')).collect();
        let ending = if lines.first().is_some_and(|line| line.ends_with(b"\r\n")) { "\r\n" } else { "\n" };
        let mut rows: Vec<(Change, Vec<u8>)> = Vec::new();
        for number in 0..=lines.len() {
            let added = self.added.get(&number).map_or(&[][..], Vec::as_slice);
            match number.checked_sub(1).map(|index| lines[index]) {
                Some(line) if !added.is_empty() && !line.ends_with(b"\n") => {
                    rows.push((Change::Removed, line.into()));
                    rows.push((Change::Added, [line, ending.as_bytes()].concat()));
                }
                Some(line) => rows.push((Change::Kept, line.into())),
                None => {}
            }
            for text in added {
                let indent = if number == 0 { &[] } else { indent_of(&lines[number..]) };
                rows.push((Change::Added, [indent, text.as_bytes(), ending.as_bytes()].concat()));
            }
        }
        rows
    }

    pub fn after(&self) -> Vec<u8> {
        self.rows().into_iter().filter(|(change, _)| *change != Change::Removed).flat_map(|(_, line)| line).collect()
    }

    pub fn unified(&self) -> Vec<u8> {
        let rows = self.rows();
        let mut hunks: Vec<std::ops::Range<usize>> = Vec::new();
        for index in (0..rows.len()).filter(|index| rows[*index].0 != Change::Kept) {
            let range = index.saturating_sub(CONTEXT)..rows.len().min(index + CONTEXT + 1);
            match hunks.last_mut() {
                Some(last) if last.end >= range.start => last.end = range.end,
                _ => hunks.push(range),
            }
        }
        if hunks.is_empty() {
            return Vec::new();
        }
        // The tab ends a name that has spaces.
        let name = self.path.as_os_str().as_bytes();
        let name = if name.contains(&b' ') { [name, b"\t"].concat() } else { name.to_vec() };
        let old_name = if self.before.is_some() { name.as_slice() } else { b"/dev/null" };
        let mut diff = [b"--- ", old_name, b"\n+++ ", &name, b"\n"].concat();
        // How many lines each side has before the next hunk. Between hunks, all rows are on both sides.
        let (mut old_lines, mut new_lines, mut done) = (0, 0, 0);
        for hunk in hunks {
            let side = |lines: &mut usize, without: Change| {
                let count = rows[hunk.clone()].iter().filter(|(change, _)| *change != without).count();
                let before = *lines + hunk.start - done;
                *lines = before + count;
                format!("{},{count}", before + usize::from(count > 0))
            };
            let (old, new) = (side(&mut old_lines, Change::Added), side(&mut new_lines, Change::Removed));
            diff.extend(format!("@@ -{old} +{new} @@\n").as_bytes());
            done = hunk.end;
            for (change, line) in &rows[hunk] {
                diff.push(match change {
                    Change::Kept => b' ',
                    Change::Removed => b'-',
                    Change::Added => b'+',
                });
                diff.extend(line);
                if !line.ends_with(b"\n") {
                    diff.extend(NO_NEWLINE);
                }
            }
        }
        diff
    }
}

/// That of the next line that has a setting, unless it has none.
fn indent_of<'a>(lines: &[&'a [u8]]) -> &'a [u8] {
    let next = lines.iter().find(|line| line.trim_ascii_start().first().is_some_and(|first| *first != b'#'));
    let indent = next.map(|line| &line[..line.len() - line.trim_ascii_start().len()]);
    indent.filter(|indent| !indent.is_empty()).unwrap_or(b"    ")
}
