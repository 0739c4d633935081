//! The config tables and flags of the sources.

use super::SourceConfig;

#[test]
fn a_flag_says_what_its_table_says() {
    for (flag, table) in [
        ("file:a:b.yaml", "file.path = 'a:b.yaml'"),
        ("https://x.test/{backend}", "http.url = 'https://x.test/{backend}'"),
        ("http:http://x.test:81/web", "http.url = 'http://x.test:81/web'"),
        ("dns:_http._tcp.web", "dns.srv = '_http._tcp.web'"),
        (
            "dns:web:80@[::1]:8600@10.0.0.1",
            "dns = { host = 'web', port = 80, nameservers = ['[::1]:8600', '10.0.0.1:53'] }",
        ),
        ("consul:web", "consul.service = 'web'"),
        ("nomad:web:live", "nomad = { service = 'web', tag = 'live' }"),
    ] {
        assert_eq!(SourceConfig::from_flag(flag), Ok(toml::from_str(table).unwrap()));
    }
    for flag in
        ["web.yaml", "fiel:web.yaml", "file:", "http:web", "dns:web:http", "dns:web@name", "consul:", "nomad:a:"]
    {
        assert!(SourceConfig::from_flag(flag).is_err(), "{flag}");
    }
}

#[test]
fn a_mistake_in_a_table_fails_when_it_loads() {
    for (table, cause) in [
        ("file.path = '{name}.yaml'", "unknown placeholder"),
        ("file = { path = 'a', interval = '0s' }", "give 10ms to 1m"),
        ("http = {}", "give either `url` or `urls`"),
        ("http = { url = 'http://a', urls = ['http://b'] }", "give either `url` or `urls`"),
        ("http.url = 'ftp://a'", "neither HTTP nor HTTPS"),
        ("http = { url = 'https://a', tls.key_file = 'key' }", "add `cert_file`"),
        ("dns.host = 'web'", "`host` needs a `port`"),
        ("dns = { srv = 'web', port = 80 }", "remove `port`"),
        ("dns.srv = 'a b'", "not a DNS name"),
        ("dns = { srv = 'web', nameservers = ['consul'] }", "write IP or IP:PORT"),
        ("consul = { service = 'web', tags = ['live'] }", "unknown field `tags`"),
        ("consul = { service = 'web', urls = ['localhost:8500'] }", "write it as http://HOST:PORT"),
        ("nomad.service = ' '", "blank"),
    ] {
        let error = toml::from_str::<SourceConfig>(table).expect_err(table);
        assert!(error.message().contains(cause), "{table}: {error}");
    }
}

#[test]
fn a_config_does_not_show_the_secrets_in_its_urls() {
    let url = "https://user:hunter2@x.test/list?key=hunter3";
    for table in [format!("http.url = '{url}'"), format!("consul = {{ service = 'web', urls = ['{url}'] }}")] {
        let shown = format!("{:?}", toml::from_str::<SourceConfig>(&table).unwrap());
        assert!(shown.contains("https://x.test/list") && !shown.contains("hunter"), "{shown}");
    }
}
