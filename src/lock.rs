//! Locks that outlast a panic in another thread.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// One failed task must not take the agent down with it, so a poisoned lock is taken all the same.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
