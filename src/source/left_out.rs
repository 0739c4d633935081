//! Stands in for each kind of source that this build has no cargo feature for, and refuses its settings.

macro_rules! left_out {
    ($($config:ident $feature:literal),+) => {$(
        #[cfg(not(feature = $feature))]
        #[derive(Clone, Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
        #[serde(try_from = "serde_json::Value")]
        #[schemars(description = "This build leaves this source out.")]
        pub enum $config {}

        #[cfg(not(feature = $feature))]
        impl $config {
            pub fn from_flag(_: &str) -> Result<Self, String> {
                Err(format!(
                    "this build of drainward leaves out the `{0}` source; build it again with `--features {0}`",
                    $feature
                ))
            }

            pub async fn run(self, _: super::Feed) {
                match self {}
            }
        }

        #[cfg(not(feature = $feature))]
        impl TryFrom<serde_json::Value> for $config {
            type Error = String;

            fn try_from(_: serde_json::Value) -> Result<Self, String> {
                Self::from_flag("")
            }
        }
    )+};
}

left_out! {
    ConsulConfig "consul",
    DnsConfig "dns",
    DockerConfig "docker",
    HttpConfig "http",
    KubernetesConfig "kubernetes",
    MarathonConfig "marathon",
    NomadConfig "nomad"
}
