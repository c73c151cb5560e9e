//! The commands: a file each.

mod fence;
mod generate;
mod validate;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use serde::Serialize;

/// Drains a Kubernetes node before it shuts down, and restores it after boot.
#[derive(Parser)]
#[command(version, after_help = "Exit status: 0 yes or done, 1 no or incomplete, 2 wrong usage or settings.")]
pub struct Cli {
    #[command(flatten)]
    common: Common,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args)]
struct Common {
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    /// The folder that every path hangs off, for tests
    #[arg(long, global = true, hide = true, default_value = "/")]
    root: PathBuf,
}

#[derive(Subcommand)]
enum Command {
    /// Check the settings offline, and print the effective ones
    Validate(validate::Args),
    /// Write the manual pages and shell completions
    #[command(hide = true)]
    Generate(generate::Args),
    /// Free the pods and volumes of a node that is powered off
    Fence(fence::Args),
}

/// What a command answers, as its exit status.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Exit {
    Yes = 0,
    No = 1,
    /// Wrong usage or settings.
    Wrong = 2,
}

impl From<bool> for Exit {
    fn from(yes: bool) -> Self {
        if yes { Self::Yes } else { Self::No }
    }
}

impl Cli {
    pub fn run(self) -> ExitCode {
        let exit = self.block_on().unwrap_or_else(|error| {
            complain(&format!("{error:#}"));
            Exit::No
        });
        ExitCode::from(exit as u8)
    }

    fn block_on(self) -> anyhow::Result<Exit> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let exit = runtime.block_on(self.dispatch());
        // A thread may be stuck in a hanging disk or credential plugin: don't wait for it.
        runtime.shutdown_background();
        exit
    }

    async fn dispatch(self) -> anyhow::Result<Exit> {
        match self.command {
            Command::Validate(args) => validate::run(&self.common, args),
            Command::Generate(args) => generate::run(args),
            Command::Fence(args) => fence::run(&self.common, args).await,
        }
    }
}

impl Common {
    /// Prints `value` under `--json`, and its text otherwise.
    fn show<T: Serialize>(&self, value: &T, text: impl FnOnce(&T) -> String) -> anyhow::Result<()> {
        say(&if self.json { serde_json::to_string_pretty(value)? } else { text(value) });
        Ok(())
    }
}

/// `println!` would panic on a closed pipe or terminal, in the middle of the work.
fn say(line: &str) {
    let _ = writeln!(std::io::stdout(), "{}", line.trim_end());
}

fn complain(line: &str) {
    let _ = writeln!(std::io::stderr(), "drainhold: {line}");
}
