//! The core: every decision, with no I/O and no clock. Its parts take `(state, observation, now)` and return actions.

pub mod failure;
pub mod selector;
pub mod settings;
pub mod text;
pub mod time;
