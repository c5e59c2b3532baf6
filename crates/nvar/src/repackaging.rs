//! The last step of `pack`, `prune` and `repack`: writes the new file and reports what changed.

use std::path::PathBuf;

use anyhow::Result;
use nvar_gpu::inspect::Contents;
use nvar_gpu::repack::{Rewritten, rewrite};
use nvar_input::FileSystem;
use serde::{Serialize, Serializer};

use crate::disk::Disk;
use crate::output::StagedFile;
use crate::render::{Format, bytes};
use crate::terminal::{self, stdout};

/// The options that say where the new file goes and how the result is printed.
#[derive(clap::Args)]
pub(crate) struct OutputOptions {
    /// The file to write, which may be the input
    #[arg(long, short, value_name = "OUT")]
    output: PathBuf,
    /// Output format
    #[arg(long, default_value = "human")]
    format: Format,
}

/// What a command did. The JSON report has `counts`, and the human one has `summary`.
pub(crate) struct Outcome<'a> {
    pub(crate) counts: &'a [(&'a str, usize)],
    pub(crate) summary: String,
    pub(crate) warnings: Vec<String>,
}

/// The JSON report.
#[derive(Serialize)]
struct Report<'a> {
    output: String,
    old_size: u64,
    size: u64,
    #[serde(flatten, serialize_with = "as_fields")]
    counts: &'a [(&'a str, usize)],
    warnings: Vec<String>,
}

fn as_fields<S: Serializer>(counts: &[(&str, usize)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(counts.iter().copied())
}

impl OutputOptions {
    pub(crate) fn finish<'b>(&self, contents: &Contents<'b>, modules: Rewritten<'b>, outcome: Outcome) -> Result<()> {
        let Outcome { counts, summary, mut warnings } = outcome;
        warnings.extend(caveats(contents));
        let file = rewrite(contents, modules)?;
        // Leave an unchanged input alone: replacing it would break its hard links, and would copy it into a new layer
        // of a container image.
        let is_in_place =
            Disk.identity(&self.output).is_ok_and(|output| Disk.identity(&contents.binary.path).ok() == Some(output));
        let is_unchanged = file.equals(&contents.binary.bytes);
        if !(is_in_place && is_unchanged) {
            StagedFile::like(&self.output, &file, &contents.binary.path)?.commit()?;
        }
        let (output, old_size, size) = (self.output.display().to_string(), contents.binary.size(), file.size());
        if let Format::Json = self.format {
            return stdout::json(&Report { output, old_size, size, counts, warnings });
        }
        warnings.iter().for_each(terminal::warning);
        // The summary goes to standard error, because the output file may be standard output.
        let remark = if is_unchanged {
            ", unchanged"
        } else if size == old_size && contents.is_linked() {
            ", with zeros in the space that was freed"
        } else {
            ""
        };
        terminal::note(format_args!("{output}: {summary}; {} → {}{remark}", bytes(old_size), bytes(size)));
        Ok(())
    }
}

/// Returns warnings about the parts of the input that repackaging cannot handle as asked.
pub(crate) fn caveats(contents: &Contents) -> Vec<String> {
    let path = contents.binary.path.display();
    let mut warnings = Vec::from_iter(contents.with_host_lto().map(|object| {
        format!(
            "{} was compiled with host LTO (-flto); the GPU code inside its LTO code is left unchanged",
            object.location
        )
    }));
    if contents.binary.is_thin {
        warnings.push(format!("{path} is a thin archive; the output is a regular archive that contains its members"));
    }
    warnings
}
