//! This machine. It reports what it saw in the core's types, and decides nothing.

pub mod kubelet;
pub mod power_check;
