//! A DC/OS service account trades a short-lived signed claim for an authentication token.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jiff::Timestamp;
use rustls_pki_types::PrivateKeyDer;
use rustls_pki_types::pem::PemObject;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::json;

use crate::source::SourceError;
use crate::source::shared::client::{Client, Request, ServerUrl, Tls};

/// Seconds for which the claim is valid: enough for clocks that differ a little.
const CLAIM_LIFE: i64 = 300;

#[derive(Deserialize)]
struct Account {
    uid: String,
    private_key: SecretString,
    login_endpoint: ServerUrl,
}

#[derive(Deserialize)]
struct Granted {
    token: SecretString,
}

/// No error here quotes what it could not read, which is secret.
pub async fn token(account: &str, tls: &Tls) -> Result<SecretString, SourceError> {
    let account: Account = serde_json::from_str(account).map_err(|_| {
        SourceError::new("`service_account_file` is not JSON with `uid`, `private_key` and a `login_endpoint` URL")
    })?;
    let claim = signed_claim(&account).ok_or_else(|| {
        SourceError::new("the `private_key` in `service_account_file` is not a PEM RSA key of 2048 bits or more")
    })?;
    let request = Request { json: Some(json!({ "uid": account.uid, "token": claim })), ..Request::new(&[]) };
    let reply = Client::new(vec![account.login_endpoint], tls.clone(), None).get(&request).await?;
    match serde_json::from_slice(reply.body.bytes()) {
        Ok(Granted { token }) if reply.status.is_success() => Ok(token),
        _ => Err(SourceError::new(format!(
            "{} answered {} and no token; check `service_account_file`, and this machine's clock",
            reply.server, reply.status
        ))),
    }
}

/// A JSON Web Token, signed with RS256.
fn signed_claim(account: &Account) -> Option<String> {
    let key = match PrivateKeyDer::from_pem_slice(account.private_key.expose_secret().as_bytes()).ok()? {
        PrivateKeyDer::Pkcs1(key) => RsaKeyPair::from_der(key.secret_pkcs1_der()),
        key => RsaKeyPair::from_pkcs8(key.secret_der()),
    };
    let key = key.ok()?;
    let header = json!({ "alg": "RS256", "typ": "JWT" });
    let claims = json!({ "uid": account.uid, "exp": Timestamp::now().as_second() + CLAIM_LIFE });
    let message = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut signature = vec![0; key.public_modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), message.as_bytes(), &mut signature).ok()?;
    Some(format!("{message}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
}
