//! Room for a long text that is soon dropped.

const LONG: usize = 256 << 10;
/// Room that is not used costs nothing. The C library gives a block of over 32 MiB back to the system when it is freed,
/// and would keep a smaller one for good.
const RETURNED_WHEN_FREED: usize = 33 << 20;

/// The room to reserve for a text of about this length, if it is a long one.
pub fn room_for_long_text(length: usize) -> Option<usize> {
    (length >= LONG).then_some(RETURNED_WHEN_FREED)
}
