//! Certificates and tokens. Their files are read again for each request, so they may rotate.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use reqwest::header::HeaderValue;
use reqwest::{Certificate, ClientBuilder, Identity};
use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use super::fault::causes;
use crate::source::{Feed, SourceError};

/// How to verify the server, and prove who the agent is. Paths are relative to the config file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// A file or a folder of PEM certificates to trust, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// The agent's PEM certificate, for servers that ask for one. It may hold the key too.
    pub cert_file: Option<PathBuf>,
    /// The PEM key of `cert_file`.
    pub key_file: Option<PathBuf>,
    /// The name to expect in the server's certificate, if it is not the host in the URL.
    pub server_name: Option<String>,
}

/// What the files of a [`Tls`] held at one moment.
#[derive(Default, PartialEq)]
pub(super) struct Pems {
    authorities: Option<Vec<u8>>,
    identity: Option<Vec<u8>>,
}

impl Tls {
    /// For `#[serde(deserialize_with)]`: refuses what could never work.
    pub fn checked<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let tls = Self::deserialize(deserializer)?;
        if tls.key_file.is_some() && tls.cert_file.is_none() {
            return Err(serde::de::Error::custom("`key_file` needs its certificate; add `cert_file`"));
        }
        Ok(tls)
    }

    /// With its paths taken as relative to the config file.
    pub fn located(&self, feed: &Feed) -> Self {
        let locate = |path: &Option<PathBuf>| path.as_ref().map(|path| feed.path(path));
        Self {
            ca_file: locate(&self.ca_file),
            cert_file: locate(&self.cert_file),
            key_file: locate(&self.key_file),
            server_name: self.server_name.clone(),
        }
    }

    pub(super) fn has_files(&self) -> bool {
        self.ca_file.is_some() || self.cert_file.is_some()
    }

    pub(super) fn read(&self) -> Result<Pems, SourceError> {
        let load = |key, path: &Option<PathBuf>| path.as_deref().map(|path| read(key, path)).transpose();
        let key = load("tls.key_file", &self.key_file)?.unwrap_or_default();
        let identity = load("tls.cert_file", &self.cert_file)?.map(|certificate| [certificate, key].join(&b'\n'));
        Ok(Pems { authorities: self.ca_file.as_deref().map(read_authorities).transpose()?, identity })
    }
}

impl Pems {
    pub fn apply(&self, mut builder: ClientBuilder) -> Result<ClientBuilder, SourceError> {
        if let Some(pem) = &self.authorities {
            let found = Certificate::from_pem_bundle(pem).ok().filter(|found| !found.is_empty());
            let missing = || SourceError::new("`tls.ca_file` holds no certificate; give a file in PEM format");
            builder = builder.tls_certs_only(found.ok_or_else(missing)?);
        }
        if let Some(pem) = &self.identity {
            builder = builder.identity(Identity::from_pem(pem).map_err(|error| {
                let cure = "give a PEM certificate and its unencrypted PEM key";
                SourceError::new(format!("cannot use `tls.cert_file` and `tls.key_file`: {}; {cure}", causes(error)))
            })?);
        }
        Ok(builder)
    }
}

fn read_authorities(path: &Path) -> Result<Vec<u8>, SourceError> {
    let Ok(folder) = path.read_dir() else { return read("tls.ca_file", path) };
    let files: BTreeSet<PathBuf> = folder.flatten().map(|entry| entry.path()).filter(|path| path.is_file()).collect();
    Ok(files.iter().map(|path| read("tls.ca_file", path)).collect::<Result<Vec<_>, _>>()?.join(&b'\n'))
}

fn read(key: &str, path: &Path) -> Result<Vec<u8>, SourceError> {
    const LARGEST: u64 = 4 << 20;
    let bytes = std::fs::metadata(path).and_then(|file| match file.is_file() && file.len() <= LARGEST {
        true => std::fs::read(path),
        false => Err(std::io::Error::other("it is not a regular file of at most 4 MiB")),
    });
    bytes.map_err(|error| SourceError::new(format!("cannot read {}: {error}; check `{key}`", path.display())))
}

/// The text of the file that the config's `key` names. It blocks.
pub fn read_secret(key: &str, path: &Path) -> Result<SecretString, SourceError> {
    Ok(encoding_rs::UTF_8.decode(&read(key, path)?).0.trim().into())
}

/// A secret for the `Authorization` header, after a prefix such as `Bearer `.
#[derive(Clone, Debug)]
pub enum Token {
    File { prefix: &'static str, path: PathBuf },
    Given { prefix: &'static str, secret: SecretString },
}

impl Token {
    pub fn bearer_file(path: PathBuf) -> Self {
        Self::File { prefix: "Bearer ", path }
    }

    pub fn bearer(secret: String) -> Self {
        Self::Given { prefix: "Bearer ", secret: secret.into() }
    }

    pub(super) fn header(&self) -> Result<HeaderValue, SourceError> {
        let (prefix, secret, origin) = match self {
            Self::Given { prefix, secret } => (prefix, secret.expose_secret().to_owned(), "the environment".into()),
            Self::File { prefix, path } => {
                let secret = read_secret("token_file", path)?.expose_secret().to_owned();
                (prefix, secret, path.display().to_string())
            }
        };
        let header = HeaderValue::try_from(format!("{prefix}{}", secret.trim())).ok();
        let mut header = header.filter(|_| !secret.trim().is_empty()).ok_or_else(|| {
            SourceError::new(format!(
                "the token in {origin} is blank or not one line of text; put only the token there"
            ))
        })?;
        header.set_sensitive(true);
        Ok(header)
    }
}
