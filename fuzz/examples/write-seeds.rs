//! usage: write-seeds DIR
//!
//! Gives each target a directory of its seeds there.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let top = PathBuf::from(env::args_os().nth(1).ok_or_else(|| io::Error::other("usage: write-seeds DIR"))?);
    for target in nvar_fuzz::TARGETS {
        let directory = top.join(target.name);
        fs::create_dir_all(&directory)?;
        for (number, seed) in (target.seeds)().iter().enumerate() {
            fs::write(directory.join(format!("seed-{number}")), seed)?;
        }
    }
    Ok(())
}
