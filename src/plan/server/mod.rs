//! One server: what is remembered of it, what HAProxy shows, where it goes next, and the step that takes it there.

pub mod checks;
pub mod deadline;
pub mod decide;
pub mod idle;
pub mod life;
pub mod listed;
pub mod member;
pub mod observe;
pub mod promise;
pub mod proof;
pub mod record;
pub mod retire;
pub mod step;
mod stored;
pub mod timing;
pub mod visits;
pub mod vitals;
pub mod weight;
