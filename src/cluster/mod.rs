//! Kubernetes. It reports what it saw in the core's types, and decides nothing.

mod access;
pub mod api;
mod credential;
pub mod fence;
mod node;
mod pods;
mod session;
mod transport;
mod volumes;
mod watch;

use std::time::Duration;

pub use self::credential::Credential;
pub use self::session::{Session, answer};

/// The time limit of a plain read, which no webhook or conflict can hold up.
const BRIEF: Duration = Duration::from_secs(5);
