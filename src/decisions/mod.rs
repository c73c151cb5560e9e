//! The core: every decision, with no I/O and no clock. Its parts take `(state, observation, now)` and return actions.

pub mod check;
pub mod drain;
pub mod failure;
pub mod fence;
pub mod lifecycle;
pub mod marks;
mod pairs;
pub mod plan;
pub mod protocol;
pub mod record;
pub mod selector;
pub mod settings;
#[cfg(test)]
mod simulation;
pub mod step;
pub mod text;
pub mod time;
pub mod world;
