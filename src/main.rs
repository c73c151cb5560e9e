//! Drains a Kubernetes node before it shuts down, and restores it after boot.

mod decisions;

fn main() {}
