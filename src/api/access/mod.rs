//! Orders over the network: tokens, TLS, and the limit on failed attempts.

mod attempts;
pub mod gate;
#[cfg_attr(not(feature = "tls"), path = "no_tls.rs")]
pub mod tls;
pub mod token;

use crate::config::Config;

/// Reads every token and certificate that the config names. Fails with the first fault, and its cure.
pub fn try_files(config: &Config) -> Result<(), String> {
    let mut known: Vec<(String, token::Token)> = Vec::new();
    let tables = config.access.iter().map(|access| (format!("[access.{}]", access.name), &access.token_file));
    for (place, path) in tables.chain(config.peer_token_file.iter().map(|path| ("`peer_token_file`".into(), path))) {
        let token = token::Token::read(path).map_err(|why| format!("{place}: {why}"))?;
        if let Some((other, _)) = known.iter().find(|(_, other)| other.is(&token)) {
            return Err(format!("{other} and {place} have the same token; give each its own"));
        }
        known.push((place, token));
    }
    tls::try_identity(&config.tls)?;
    config.tls.ca_file.as_deref().map(tls::read_authorities).transpose().map(drop)
}
