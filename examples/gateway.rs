//! Runs a gateway inside another program, until Ctrl-C.
//!
//! Usage: cargo run --example gateway -- STATE_FOLDER POLICY_FILE

use std::error::Error;
use std::net::TcpListener;

use egressd_runtime::Gateway;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args_os().skip(1);
    let (state, policy) =
        (arguments.next().zip(arguments.next())).ok_or("give a state folder and a policy file")?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut gateway = Gateway::builder(state, policy).start(listener).await?;
    println!("http://{}", gateway.address());

    gateway.follow_policy_until(tokio::signal::ctrl_c()).await;
    gateway.close().await?;
    Ok(())
}
