use std::path::PathBuf;

use clap::{Command, Subcommand};
use clap_complete::Shell;

use super::output::{Failure, say, say_json};
use crate::config::reference;

#[derive(Debug, Subcommand)]
pub(super) enum Generate {
    /// Print the config's JSON Schema, for editors
    Schema,
    /// Print a shell's completions
    Completions {
        /// The shell
        shell: Shell,
    },
    /// Write the man pages
    Man {
        /// The folder that gets `man1` and `man5`, such as /usr/local/share/man
        dir: PathBuf,
    },
}

impl Generate {
    pub fn run(self, mut command_line: Command) -> Result<(), Failure> {
        match self {
            Self::Schema => say_json(&reference::schema()),
            Self::Completions { shell } => {
                let mut script: Vec<u8> = Vec::new();
                clap_complete::generate(shell, &mut command_line, "drainward", &mut script);
                say(&String::from_utf8_lossy(&script));
            }
            Self::Man { dir } => {
                let (commands, formats) = (dir.join("man1"), dir.join("man5"));
                let writing = || {
                    [&commands, &formats].into_iter().try_for_each(std::fs::create_dir_all)?;
                    clap_mangen::generate_to(command_line, &commands)?;
                    std::fs::write(formats.join("drainward.toml.5"), reference::man_page())
                };
                writing().map_err(|error| {
                    Failure::Failed(format!(
                        "cannot write in {}: {error}; give a folder that this user may write",
                        dir.display()
                    ))
                })?;
            }
        }
        Ok(())
    }
}
