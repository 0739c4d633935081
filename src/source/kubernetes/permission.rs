//! Asks the API server what the agent may do. Asking changes nothing, and any account may ask.

use kube::api::PostParams;
use kube::core::Request;
use serde::Deserialize;
use serde_json::json;

use super::api::{Api, Fault};
use super::config::Namespace;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permission {
    pub verb: &'static str,
    /// Empty for the core group.
    pub group: &'static str,
    /// Such as `pods` or `pods/status`.
    pub resource: &'static str,
}

#[derive(Deserialize)]
struct Review {
    status: Status,
}

#[derive(Deserialize)]
struct Status {
    allowed: bool,
}

impl Permission {
    pub async fn is_granted(self, api: &Api, namespace: &Namespace) -> Result<bool, Fault> {
        let (resource, subresource) = self.resource.split_once('/').unwrap_or((self.resource, ""));
        let review = json!({"spec": {"resourceAttributes": {
            "namespace": namespace.to_string(),
            "verb": self.verb,
            "group": self.group,
            "resource": resource,
            "subresource": subresource,
        }}});
        let reviews = Request::new("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews");
        Ok(api.fetch::<Review>(reviews.create(&PostParams::default(), review.to_string().into())).await?.status.allowed)
    }

    /// In the words of a Role.
    pub fn describe(self, namespace: &Namespace) -> String {
        format!("`{}` on `{}` in namespace `{namespace}`", self.verb, self.resource)
    }
}
