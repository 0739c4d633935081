//! The Docker source and `compose up`, on a real engine with real Compose.

mod compose;
mod example;
mod interruptions;
mod lab;
mod site;
mod source;

/// The entry point of the image `app`. Anywhere else it does nothing.
#[test]
#[ignore = "it is the app in the containers"]
fn app() {
    if std::env::var_os(lab::app::MARK).is_some() {
        lab::app::serve();
    }
}
