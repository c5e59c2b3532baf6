//! The causes that only a host link's command can show.

pub(super) mod error;
pub(super) mod passed_over;
