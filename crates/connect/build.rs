//! Generates the service from the descriptors in the pinned `pyspark-client`, so that no `.proto` file is copied.

use std::error::Error;
use std::path::Path;
use std::process::{Command, Stdio};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    // Which Python supplied the descriptors does not matter, so a change of it causes no rebuild.
    println!("cargo::rerun-if-changed=descriptors.py");
    let checkout = Some("../../.venv/bin/python").filter(|python| Path::new(python).exists());
    let python = std::env::var("PYO3_PYTHON").unwrap_or_else(|_| checkout.unwrap_or("python3").to_owned());
    let output = Command::new(&python).arg("descriptors.py").stderr(Stdio::inherit()).output()?;
    if !output.status.success() {
        return Err(format!("{python} lacks pyspark-client. Run `make`, or set PYO3_PYTHON to one that has it.").into());
    }
    tonic_prost_build::configure()
        .build_client(false)
        .generate_default_stubs(true)
        .bytes(".")
        .skip_debug(["."])
        .compile_fds(Message::decode(output.stdout.as_slice())?)?;
    Ok(())
}
