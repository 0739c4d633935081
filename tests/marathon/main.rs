//! The Marathon source and the marathon-lb companion, on real HAProxy.
//!
//! Marathon, marathon-lb and `zdd.py` are not the real ones here: see `stand_in`.

/// One test from each `fn(Version)`, on the tested release that is nearest to those of marathon-lb.
macro_rules! oldest_haproxy {
    ($($scenario:ident),+ $(,)?) => {
        $(drainward_rig::each_haproxy!(@on $scenario: v2_2 2 2);)+
    };
}

mod access;
mod companion;
mod source;
mod stand_in;
