//! Real HAProxy, app servers and clients, shared by the tests, the demo and the benchmarks.
