//! The record of a drain: on disk, in the journal, and as metrics.

pub mod metrics;
