//! Requests to Nomad.

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use serde::de::DeserializeOwned;

use crate::source::SourceError;
use crate::source::shared::client::{Client, Request};
use crate::source::shared::hashicorp::{BlockingQuery, Product};

pub const NOMAD: Product = Product {
    prefix: "NOMAD",
    http_prefix: "NOMAD",
    default_address: "127.0.0.1:4646",
    index_header: "x-nomad-index",
    permission_cure: "give a token with `read-job` in the service's namespace, in `token_file` or NOMAD_TOKEN",
};

/// A blocking query as a stream, so that it stays open while another one answers.
pub type Watch<T> = BoxStream<'static, Result<Vec<T>, SourceError>>;

#[derive(Clone)]
pub struct Api {
    pub client: Client,
    pub region: Option<String>,
}

impl Api {
    pub fn request(&self, namespace: &str, path: &[&str]) -> Request {
        let mut request = Request::new(path).query("namespace", namespace);
        request.query.extend(self.region.clone().map(|region| ("region", region)));
        request
    }

    pub fn query(&self, namespace: &str, path: &[&str]) -> BlockingQuery {
        BlockingQuery::new(self.client.clone(), &NOMAD, self.request(namespace, path))
    }

    pub fn watch<T: DeserializeOwned + Send + 'static>(&self, namespace: &str, path: &[&str]) -> Watch<T> {
        let answers = stream::unfold(self.query(namespace, path), |mut query| async {
            let list = async { query.next().await?.json::<Option<Vec<T>>>().await }.await;
            Some((list.map(Option::unwrap_or_default), query))
        });
        answers.boxed()
    }
}

pub async fn next_of<T>(watch: &mut Watch<T>) -> Result<Vec<T>, SourceError> {
    watch.next().await.unwrap_or_else(|| Err(SourceError::new("the watch on Nomad ended")))
}
