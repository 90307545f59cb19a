//! Runs shell commands one after another in one sandbox, and prints their masked output.
//!
//! Usage: cargo run --example sandbox -- STATE_FOLDER POLICY_FILE SCRIPT...

use std::error::Error;

use egressd_runtime::{Command, Runtime, Sandbox};
use tokio::io::AsyncReadExt;

fn main() -> Result<(), Box<dyn Error>> {
    // Before any thread starts, and so before tokio does.
    egressd_runtime::become_launcher_if_asked();
    tokio::runtime::Runtime::new()?.block_on(run())
}

async fn run() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args_os().skip(1);
    let (state, policy) =
        (arguments.next().zip(arguments.next())).ok_or("give a state folder and a policy file")?;
    let runtime = Runtime::builder(state).start().await?;
    let builder = Sandbox::builder(policy).workspace(".");
    let sandbox = builder.envs(std::env::vars_os()).start(&runtime).await?;

    for script in arguments {
        let command = Command::new("sh").args(["-c"]).args([script]);
        let mut child = sandbox.spawn(command).await?;
        (child.stdin, child.stderr) = (None, None);
        let mut output = String::new();
        if let Some(stdout) = &mut child.stdout {
            stdout.read_to_string(&mut output).await?;
        }
        println!("{}: {}", child.wait().await?.code(), output.trim_end());
    }
    sandbox.close().await?;
    Ok(runtime.close().await?)
}
