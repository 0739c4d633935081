//! The drainward binary beside real HAProxy, judged by what clients see.

mod rig;
