//! Kubernetes. It reports what it saw in the core's types, and decides nothing.

pub mod api;
pub mod fence;
mod transport;
