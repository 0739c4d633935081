//! A yes from `wait --drained` is saved before it is given, so that neither a takeover nor a first fill undoes it.

use super::io::Io;
use super::state::Engine;
use crate::model::{Address, BackendName, Time};
use crate::plan::RecordId;

/// What a yes is about in one backend.
#[derive(Clone, Debug, PartialEq)]
pub struct Yes {
    pub backend: BackendName,
    pub servers: Vec<RecordId>,
    /// Listed as leaving, and with no server.
    pub endpoints: Vec<Address>,
}

impl Engine {
    /// Leaves out whatever is no longer as it was judged. The next snapshot shows what has been promised.
    pub async fn promise(&mut self, all: &[Yes], io: &mut impl Io) {
        let mut is_news = false;
        for yes in all {
            let Some(mut backend) = self.backends.get_mut(&yes.backend) else { continue };
            let Some(report) = backend.report.clone() else { continue };
            let servers = report.servers.iter().filter(|it| it.awaits_promise() && yes.servers.contains(&it.record));
            servers.for_each(|server| backend.memory.promise(server.record));
            yes.endpoints.iter().for_each(|address| backend.memory.promise_endpoint(*address, io.now()));
            if self.store.note_backend(backend.current()) {
                backend.due_at = Time(0);
                is_news = true;
            }
        }
        if is_news {
            self.pass(io).await;
        }
    }
}
