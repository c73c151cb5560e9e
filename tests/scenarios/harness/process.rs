//! Running programs.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;

#[derive(Debug)]
pub struct Output {
    pub command: String,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn of(command: &mut Command, input: &str) -> Self {
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("could not start {command:?}: {error}"));
        // A program that ends without reading its input says so by its exit status.
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        let output = child.wait_with_output().unwrap();
        Self {
            command: format!("{:?}", command.get_args().collect::<Vec<_>>()),
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    pub fn succeeded(&self) -> bool {
        self.code == Some(0)
    }

    /// What it printed, trimmed. Fails the test if the program failed.
    #[track_caller]
    pub fn text(&self) -> String {
        assert!(self.succeeded(), "{} ended with {:?}:\n{}{}", self.command, self.code, self.stdout, self.stderr);
        self.stdout.trim().to_owned()
    }

    /// What it printed, whatever its exit status; null if that isn't JSON.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_default()
    }
}
