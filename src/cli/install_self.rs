use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use atomic_write_file::AtomicWriteFile;
use clap::Args;

use super::output::{Failure, note, say};

#[derive(Debug, Args)]
pub(super) struct InstallSelf {
    /// The folder that gets a file named `drainward`
    dir: PathBuf,
}

impl InstallSelf {
    pub fn run(self) -> Result<(), Failure> {
        let path = self.dir.join("drainward");
        let copying = || -> io::Result<()> {
            std::fs::create_dir_all(&self.dir)?;
            // A copy that is running cannot be written to, but it can be replaced.
            let mut copy = AtomicWriteFile::open(&path)?;
            io::copy(&mut File::open(std::env::current_exe()?)?, &mut copy)?;
            copy.set_permissions(Permissions::from_mode(0o755))?;
            copy.commit()
        };
        copying().map_err(|error| {
            Failure::Failed(format!("cannot write {}: {error}; give a folder that this user may write", path.display()))
        })?;
        if !cfg!(target_feature = "crt-static") {
            note(
                "warning: this binary needs this system's C library, so the copy may not run in another image; use the static build",
            );
        }
        say(&path.display().to_string());
        Ok(())
    }
}
