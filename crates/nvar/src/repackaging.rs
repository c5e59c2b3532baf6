//! The last step of `pack`, `prune` and `repack`: writing the new file, and saying what became of it.

use std::path::PathBuf;

use anyhow::Result;
use nvar_gpu::inspect::Contents;
use nvar_gpu::repack::{Rewritten, rewrite};
use nvar_input::FileSystem;
use serde::Serialize;

use crate::disk::Disk;
use crate::output::StagedFile;
use crate::render::{Format, bytes};
use crate::{stdout, terminal};

#[derive(clap::Args)]
pub(crate) struct Repackaging {
    /// The file to write, which may be the input
    #[arg(long, short, value_name = "OUT")]
    output: PathBuf,
    /// How to print the result
    #[arg(long, default_value = "human")]
    format: Format,
}

/// `figures` go into the JSON, and `summary` tells a person the same.
pub(crate) struct Outcome<T> {
    pub(crate) figures: T,
    pub(crate) summary: String,
    pub(crate) warnings: Vec<String>,
}

#[derive(Serialize)]
struct Report<T> {
    output: String,
    old_size: u64,
    size: u64,
    #[serde(flatten)]
    figures: T,
    warnings: Vec<String>,
}

impl Repackaging {
    pub(crate) fn finish<'b>(
        &self,
        contents: &Contents<'b>,
        modules: Rewritten<'b>,
        outcome: Outcome<impl Serialize>,
    ) -> Result<()> {
        let Outcome { figures, summary, mut warnings } = outcome;
        warnings.extend(caveats(contents));
        let file = rewrite(contents, modules)?;
        // A new file would break hard links, and would be copied into a new layer of a container image.
        let is_in_place =
            Disk.identity(&self.output).is_ok_and(|output| Disk.identity(&contents.binary.path).ok() == Some(output));
        let is_unchanged = file.equals(&contents.binary.bytes);
        if !(is_in_place && is_unchanged) {
            StagedFile::like(&self.output, &file, &contents.binary.path)?.commit()?;
        }
        let (output, old_size, size) = (self.output.display().to_string(), contents.binary.size(), file.size());
        if let Format::Json = self.format {
            return stdout::json(&Report { output, old_size, size, figures, warnings });
        }
        warnings.iter().for_each(terminal::warning);
        // Standard output may be the output.
        let remark = match size == old_size {
            true if is_unchanged => ", unchanged",
            true if contents.is_linked() => ", with zeros in the space that was freed",
            _ => "",
        };
        terminal::note(format_args!("{output}: {summary}; {} → {}{remark}", bytes(old_size), bytes(size)));
        Ok(())
    }
}

pub(crate) fn caveats(contents: &Contents) -> Vec<String> {
    let path = contents.binary.path.display();
    let hidden = contents.with_host_lto().map(|unit| {
        format!(
            "{} was compiled with the host's -flto; the GPU code in its intermediate code stays as it is",
            unit.location
        )
    });
    let thin =
        contents.binary.is_thin.then(|| format!("{path} is a thin archive; the output holds its members itself"));
    hidden.chain(thin).collect()
}
