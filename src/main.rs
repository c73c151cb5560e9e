//! Drains a Kubernetes node before it shuts down, and restores it after boot.

mod cli;
mod cluster;
mod config;
mod daemon;
mod decisions;
mod host;
mod report;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    cli::Cli::parse().run()
}
