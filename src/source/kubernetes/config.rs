//! The `source.kubernetes` table.

use std::borrow::Cow;
use std::fmt;
use std::path::PathBuf;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de};
use url::Url;

use crate::model::{BackendName, printable};
use crate::source::shared::placeholders::{self, Placeholders};

/// The pods of a Kubernetes Service, read from its EndpointSlices.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KubernetesConfig {
    /// The Service's name. `{backend}` stands for the backend's name, and is the default. `{1}`, `{2}` and so on stand
    /// for what the `*`s of the table's glob match.
    #[serde(default)]
    #[schemars(with = "Option<String>")]
    pub(super) service: ServiceName,
    /// The Service's namespace, with the same placeholders. Default: that of the kubeconfig's context, or the agent's own in a pod.
    #[schemars(with = "Option<String>")]
    pub(super) namespace: Option<NamespaceName>,
    /// The name of one of the Service's ports, or the number that its pods listen on (`targetPort`).
    /// Default: the Service's only TCP port.
    pub(super) port: Option<Port>,
    /// Which of a dual-stack pod's addresses HAProxy gets. Default: IPv4, unless the Service has only IPv6.
    pub(super) ip_family: Option<IpFamily>,
    /// The readiness gate to open once a pod is UP on every HAProxy, such as `drainward/up`.
    /// Needs `list` and `watch` on `pods`, and `patch` on `pods/status`.
    #[schemars(with = "Option<String>")]
    pub(super) readiness_gate: Option<QualifiedName>,
    /// The pod label that tells versions apart in a rollout, such as `pod-template-hash`.
    /// Needs `list` and `watch` on `pods`.
    #[schemars(with = "Option<String>")]
    pub(super) version_label: Option<QualifiedName>,
    /// Let a Service's annotations, such as `drainward/session-idle`, set its backend's policy.
    /// Needs `list` and `watch` on `services`. Default: false
    #[serde(default)]
    pub(super) annotations: bool,
    /// Write Events on the Service and its pods. Needs `create` on `events`. Default: false
    #[serde(default)]
    pub(super) events: bool,
    /// The kubeconfig file. Default: `$KUBECONFIG`, else the pod's service account, else `~/.kube/config`.
    pub(super) kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context. Default: its current one.
    pub(super) context: Option<String>,
    /// API servers to try in turn, in place of the one that the kubeconfig or the pod's environment names.
    #[serde(default)]
    #[schemars(with = "Option<Vec<String>>")]
    pub(super) urls: Vec<ServerUrl>,
}

impl KubernetesConfig {
    /// Reads `[NAMESPACE/]SERVICE[:PORT]`.
    pub fn from_flag(value: &str) -> Result<Self, String> {
        let (path, port) = value.split_once(':').map_or((value, None), |(path, port)| (path, Some(port)));
        let (namespace, service) = path.split_once('/').map_or((None, path), |(left, right)| (Some(left), right));
        let read = || {
            Ok(Self {
                service: service.to_owned().try_into()?,
                namespace: namespace.map(|name| name.to_owned().try_into()).transpose()?,
                port: port.map(Port::from_text).transpose()?,
                ..Self::default()
            })
        };
        read().map_err(|cause: String| format!("{cause}; the form is kubernetes:[NAMESPACE/]SERVICE[:PORT]"))
    }

    pub fn has_readiness_gate(&self) -> bool {
        self.readiness_gate.is_some()
    }

    pub(super) fn needs_pods(&self) -> bool {
        self.has_readiness_gate() || self.version_label.is_some()
    }
}

fn is_dns_label(text: &str) -> bool {
    let allowed = |b: u8| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-';
    (1..=63).contains(&text.len()) && text.bytes().all(allowed) && !text.starts_with('-') && !text.ends_with('-')
}

fn not_a(what: &str, text: &str) -> String {
    format!("`{}` is not the name of a {what}, which has up to 63 lower-case letters, digits and `-`", printable(text))
}

/// A name that may hold placeholders.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct NameTemplate(String);

impl NameTemplate {
    fn new(text: String, what: &str) -> Result<Self, String> {
        if is_dns_label(&placeholders::example(&text)) { Ok(Self(text)) } else { Err(not_a(what, &text)) }
    }

    pub fn of(&self, backend: &BackendName, placeholders: &Placeholders) -> String {
        placeholders.fill(&self.0, backend)
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct ServiceName(pub NameTemplate);

impl ServiceName {
    /// The name, if it is the same for every backend.
    pub fn fixed(&self) -> Option<&str> {
        Some(self.0.0.as_str()).filter(|name| is_dns_label(name))
    }
}

impl Default for ServiceName {
    fn default() -> Self {
        Self(NameTemplate("{backend}".into()))
    }
}

impl TryFrom<String> for ServiceName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        NameTemplate::new(text, "Service").map(Self)
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct NamespaceName(pub NameTemplate);

impl TryFrom<String> for NamespaceName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        NameTemplate::new(text, "namespace").map(Self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Namespace(String);

impl TryFrom<String> for Namespace {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if is_dns_label(&text) { Ok(Self(text)) } else { Err(not_a("namespace", &text)) }
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A label's key or a condition's type: `[PREFIX/]NAME`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct QualifiedName(String);

impl QualifiedName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for QualifiedName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (prefix, name) = text.split_once('/').map_or((None, text.as_str()), |(left, right)| (Some(left), right));
        let plain = name.to_ascii_lowercase().replace(['_', '.'], "-");
        if is_dns_label(&plain) && prefix.is_none_or(|prefix| prefix.split('.').all(is_dns_label)) {
            Ok(Self(text))
        } else {
            Err(format!(
                "`{}` is not a name that Kubernetes allows; write NAME or PREFIX/NAME, with letters, digits and - _ .",
                printable(&text)
            ))
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct ServerUrl(pub Url);

impl TryFrom<String> for ServerUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let usable = |url: &Url| matches!(url.scheme(), "https" | "http") && !url.authority().contains('@');
        let url = Url::parse(&text).ok().filter(usable);
        url.map(Self).ok_or("write an API server as https://HOST:PORT, and keep its credentials in the kubeconfig")
    }
}

/// An IP version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum IpFamily {
    #[serde(alias = "IPv4")]
    Ipv4,
    #[serde(alias = "IPv6")]
    Ipv6,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Port {
    Named(String),
    Number(u16),
}

impl Port {
    fn from_text(text: &str) -> Result<Self, String> {
        match text.parse::<i64>() {
            Ok(number) => Self::from_number(number),
            Err(_) if is_dns_label(text) => Ok(Self::Named(text.into())),
            Err(_) => Err(not_a("port", text)),
        }
    }

    fn from_number(number: i64) -> Result<Self, String> {
        let port = u16::try_from(number).ok().filter(|port| *port != 0);
        port.map(Self::Number).ok_or_else(|| format!("port {number} is out of range; give 1 to 65535"))
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => write!(f, "`{name}`"),
            Self::Number(number) => number.fmt(f),
        }
    }
}

impl<'de> Deserialize<'de> for Port {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl de::Visitor<'_> for Visitor {
            type Value = Port;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a port's name, such as \"http\", or its number")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Port, E> {
                Port::from_text(text).map_err(E::custom)
            }

            fn visit_i64<E: de::Error>(self, number: i64) -> Result<Port, E> {
                Port::from_number(number).map_err(E::custom)
            }
        }

        deserializer.deserialize_any(Visitor)
    }
}

impl JsonSchema for Port {
    fn schema_name() -> Cow<'static, str> {
        "KubernetesPort".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "integer"], "minimum": 1, "maximum": 65535, "examples": ["http", 8080] })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flag_says_what_the_table_says() {
        for (flag, table) in [
            ("web", "service = 'web'"),
            ("shop/web:http", "namespace = 'shop'\nservice = 'web'\nport = 'http'"),
            ("{backend}:8080", "port = 8080"),
            ("{backend}:8080", "port = '8080'"),
        ] {
            assert_eq!(KubernetesConfig::from_flag(flag).unwrap(), toml::from_str(table).unwrap());
        }
        for flag in ["", "shop/", "/web", "a/b/c", "web:", "web:0", "web:65536"] {
            assert!(KubernetesConfig::from_flag(flag).unwrap_err().contains("[NAMESPACE/]SERVICE[:PORT]"), "{flag}");
        }
    }

    #[test]
    fn what_could_never_match_is_refused_at_once() {
        for (table, complaint) in [
            ("service = 'web.shop.svc'", "not the name of a Service"),
            ("service = 'web,app=x'", "not the name of a Service"),
            ("service = '{backnd}'", "not the name of a Service"),
            ("namespace = '../secrets'", "not the name of a namespace"),
            ("port = 70000", "out of range"),
            ("port = true", "a port's name"),
            ("readiness_gate = 'drainward up'", "not a name that Kubernetes allows"),
            ("version_label = 'a/b/c'", "not a name that Kubernetes allows"),
            ("urls = ['api:6443']", "https://HOST:PORT"),
            ("urls = ['https://me:secret@api']", "credentials in the kubeconfig"),
            ("servce = 'web'", "unknown field"),
        ] {
            let error = toml::from_str::<KubernetesConfig>(table).unwrap_err();
            assert!(error.message().contains(complaint), "{table}: {error}");
        }
    }
}
