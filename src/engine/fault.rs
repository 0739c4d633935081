/// A fault that lasts. It is logged when it begins or changes and when it ends, and not in between.
#[derive(Clone, Debug, Default)]
pub struct LoggedFault(Option<String>);

impl LoggedFault {
    pub fn get(&self) -> Option<&String> {
        self.0.as_ref()
    }

    /// Returns whether this is news.
    pub fn begin(&mut self, fault: &str) -> bool {
        self.0.replace(fault.to_owned()).as_deref() != Some(fault)
    }

    /// Returns whether there was a fault.
    pub fn end(&mut self) -> bool {
        self.0.take().is_some()
    }

    pub fn log(&mut self, fault: Option<String>, mended: &str) {
        match fault {
            Some(fault) if self.begin(&fault) => tracing::error!("{fault}"),
            None if self.end() => tracing::info!("{mended}"),
            _ => {}
        }
    }
}
