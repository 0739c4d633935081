//! Reaching Marathon: credentials, redirects and TLS.

use std::fs;
use std::path::Path;
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use drainward_rig::*;
use serde_json::{Value, json};

use crate::source::{Shop, until_serving, until_source_says};
use crate::stand_in::server::Marathon;

newest_haproxy!(
    credentials_are_read_again_and_never_shown,
    the_event_stream_is_followed_to_the_leader,
    a_service_account_logs_in_again_when_its_token_expires,
    tls_is_verified,
);

const BASIC: &str = "Basic b3BzOnNlOmNyZXQ="; // ops:se:cret

fn credentials_are_read_again_and_never_shown(version: Version) {
    for (key, wrong, right, header) in
        [("credentials_file", "ops:sesame", "ops:se:cret\r\n", BASIC), ("token_file", "sesame", "cret\n", "token=cret")]
    {
        let shop = Shop::open(version.clone());
        shop.marathon.settings().authorization = Some(header.into());
        let agent = shop.agent(&[shop.marathon.url()], &format!("{key} = \"login\""));
        until_source_says(&agent, &format!("check `{key}`"));
        replace_file(&agent.dir().join("login"), wrong);
        until_source_says(&agent, "401");
        assert!(!(agent.log() + &agent.status().0.to_string()).contains("sesame"));
        replace_file(&agent.dir().join("login"), right);
        until_serving(&agent, &shop.tasks);
    }
}

fn the_event_stream_is_followed_to_the_leader(version: Version) {
    let shop = Shop::open(version);
    let follower = Marathon::serve(&shop.cluster);
    follower.settings().leader = Some(shop.marathon.address);
    [&follower, &shop.marathon].iter().for_each(|server| server.settings().authorization = Some(BASIC.into()));

    let agent = shop.agent(&[format!("http://ops:se%3Acret@{}", follower.address)], "");
    until("the leader streams events", || shop.marathon.settings().streams > 0);
    until_serving(&agent, &shop.tasks);
    shop.grows_at_once(&agent);
    assert!(!agent.log().contains("cret"));
}

/// The search for an RSA key has no bound.
#[track_caller]
fn openssl(dir: &Path, arguments: &str) {
    Process::spawn("openssl", Command::new("openssl").current_dir(dir).args(arguments.split(' ')))
        .finish_whenever()
        .succeeded();
}

fn a_service_account_logs_in_again_when_its_token_expires(version: Version) {
    let Some(_) = require_tool("openssl", "install openssl") else { return };
    let shop = Shop::open(version);
    let dir = shop.haproxy.dir();
    openssl(dir, "genrsa -out key.pem 2048");
    let account = json!({ "uid": "edge", "private_key": fs::read_to_string(dir.join("key.pem")).unwrap(),
        "login_endpoint": shop.marathon.url() + "/acs/api/v1/auth/login" });
    replace_file(&dir.join("account.json"), account.to_string());

    let agent = shop.agent(&[shop.marathon.url()], &format!("service_account_file = {:?}", dir.join("account.json")));
    until_serving(&agent, &shop.tasks);
    shop.marathon.settings().authorization = Some("expired".into());
    shop.grows_at_once(&agent);

    let logins = shop.marathon.settings().logins.clone();
    assert_eq!((logins.len(), &logins[1]["uid"]), (2, &json!("edge")));
    let (message, signature) = logins[1]["token"].as_str().unwrap().rsplit_once('.').unwrap();
    let decode = |part| BASE64_URL_SAFE_NO_PAD.decode(part).unwrap();
    let claims: Value = serde_json::from_slice(&decode(message.split_once('.').unwrap().1)).unwrap();
    assert_eq!(claims["uid"], "edge");
    fs::write(dir.join("message"), message).unwrap();
    fs::write(dir.join("signature"), decode(signature)).unwrap();
    openssl(dir, "dgst -sha256 -prverify key.pem -signature signature message");
}

fn tls_is_verified(version: Version) {
    let Some(_) = require_tool("openssl", "install openssl") else { return };
    let shop = Shop::open(version.clone());
    let (dir, router) = (shop.haproxy.dir(), free_address());
    let extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    for name in ["marathon", "other"] {
        let files = format!("-keyout {name}.pem.key -out {name}.pem");
        openssl(
            dir,
            &format!(
                "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} {extensions} {files}"
            ),
        );
    }
    // As DC/OS's Admin Router does: TLS in front, and Marathon under a path.
    let _router = Haproxy::setup(version)
        .sections(&format!(
            "listen router\nbind {router} ssl crt {}/marathon.pem\nhttp-request deny unless {{ path_beg /marathon/ }}\n\
             http-request replace-path /marathon(.*) \\1\nserver marathon {}",
            dir.display(),
            shop.marathon.address
        ))
        .start();

    fs::copy(dir.join("other.pem"), dir.join("trusted.pem")).unwrap();
    let agent =
        shop.agent(&[format!("https://{router}/marathon")], &format!("tls.ca_file = {:?}", dir.join("trusted.pem")));
    until_source_says(&agent, "invalid peer certificate");
    replace_file(&dir.join("trusted.pem"), fs::read_to_string(dir.join("marathon.pem")).unwrap());
    until_serving(&agent, &shop.tasks);
    until("events come through TLS", || shop.marathon.settings().streams > 0);
}
