use anyhow::Result;
use clap_complete::Shell;

use super::terminal;

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(fanhook completions bash)")]
pub struct Args {
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run(args: Args, mut command: clap::Command) -> Result<()> {
    // The generator panics when a write fails, so it does not get the pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "fanhook", &mut script);
    terminal::write_out(&String::from_utf8(script)?)
}
