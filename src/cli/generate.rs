//! `drainhold generate`: writes the manual pages and shell completions that the packages ship.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use super::{Cli, Exit};

const FILES: &str = r".SH FILES
.TP
.IR /etc/drainhold/config.toml ,\  /etc/drainhold/config.d/*.toml
The settings. None is needed.
.TP
.I /var/lib/drainhold/
Reports of past drains, the last good settings, and the metrics.
.TP
.I /usr/share/doc/drainhold/
The manual.
";

#[derive(clap::Args)]
pub(super) struct Args {
    /// Where to write them
    folder: PathBuf,
}

pub(super) fn run(Args { folder }: Args) -> anyhow::Result<Exit> {
    write_all(&folder).with_context(|| format!("cannot write to {}", folder.display()))?;
    Ok(Exit::Yes)
}

fn write_all(folder: &Path) -> std::io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    let pages = command.get_subcommands().filter(|page| !page.is_hide_set());
    for page in pages.chain([&command]) {
        let source = concat!("drainhold ", env!("CARGO_PKG_VERSION"));
        let man = Man::new(page.clone()).section("8").source(source).manual("System Administration");
        let mut file = File::create(folder.join(man.get_filename()))?;
        man.render(&mut file)?;
        file.write_all(FILES.as_bytes())?;
    }
    for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
        clap_complete::generate_to(shell, &mut command, "drainhold", folder)?;
    }
    Ok(())
}
