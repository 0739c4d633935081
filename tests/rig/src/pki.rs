use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::process::Process;

/// A private CA in `ca.pem`, and `NAME.pem` with `NAME.key` for each name that it has signed.
pub struct Pki(TempDir);

impl Pki {
    pub fn signing(names: &[&str]) -> Self {
        let pki = Self(tempfile::tempdir().unwrap());
        pki.issue("ca", "");
        for name in names {
            let leaf = format!("-addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:{name}");
            pki.issue(name, &format!("-CA ca.pem -CAkey ca.key {leaf}"));
        }
        pki
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn issue(&self, name: &str, options: &str) {
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        let arguments = format!("req -x509 {key} -subj /CN={name} -keyout {name}.key -out {name}.pem {options}");
        let mut command = Command::new("openssl");
        Process::spawn("openssl", command.current_dir(&self.0).args(arguments.split_whitespace())).finish().succeeded();
    }
}
