//! The containers of a Docker engine, or of Podman. It only reads.

mod config;
mod container;
mod engine;
mod listing;
mod stops;
#[cfg(test)]
mod tests;
mod watch;

pub use self::config::DockerConfig;
pub use self::container::{Condition, Container, LEAVING_MARK, PROJECT_LABEL, SERVICE_LABEL};
use self::engine::Engine;
use self::watch::Watcher;
use super::{Feed, each_backend};

impl DockerConfig {
    pub async fn run(self, feed: Feed) {
        let client = self.client(&feed);
        each_backend(feed, |outlet| {
            let selection = self.selection(&outlet);
            let engine = client.clone().map(|client| Engine::new(client, &selection.labels));
            outlet.follow(engine.map(|engine| Watcher::new(engine, selection, self.interval())))
        })
        .await;
    }
}
