#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drainward_fuzz::document(bytes));
