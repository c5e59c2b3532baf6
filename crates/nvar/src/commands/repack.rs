//! `nvar repack` changes the compression of a file's GPU images.

use std::path::PathBuf;

use anyhow::Result;
use nvar_formats::Compression;
use nvar_gpu::repack::{Recompression, recompress};

use crate::disk::Disk;
use crate::render::counted;
use crate::repackaging::{Outcome, OutputOptions};

/// Compress, recompress or decompress a file's GPU images
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nvar repack libTrack.so --compress zstd -o small/libTrack.so")]
pub(crate) struct Arguments {
    /// An object, archive, shared library or executable, or a standalone GPU code file
    #[arg(value_name = "FILE")]
    input: PathBuf,
    /// The new compression
    #[arg(long, value_name = "CODEC")]
    compress: Codec,
    #[command(flatten)]
    repackaging: OutputOptions,
}

/// A value of `--compress`.
#[derive(Clone, Copy, clap::ValueEnum)]
enum Codec {
    None,
    /// Supported by every CUDA driver, but not by HIP
    Lz4,
    /// Needs the driver of CUDA 12.4 or later
    Zstd,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let compression = match arguments.compress {
        Codec::None => Compression::None,
        Codec::Lz4 => Compression::Lz4Block,
        Codec::Zstd => Compression::Zstd,
    };
    let binary = Disk::binary(&arguments.input)?;
    let contents = binary.contents()?;
    let result = recompress(&contents, compression)?;
    let verb = if compression == Compression::None {
        "decompressed".to_owned()
    } else {
        format!("compressed with {compression}")
    };
    let outcome = Outcome {
        counts: &[("changed_images", result.changed)],
        summary: format!("{} {verb}", counted(result.changed, "image")),
        warnings: warnings(&result, compression, contents.is_linked()),
    };
    arguments.repackaging.finish(&contents, result.modules, outcome)
}

fn warnings(result: &Recompression, compression: Compression, is_linked: bool) -> Vec<String> {
    let is_zstd = compression == Compression::Zstd;
    let readers = [
        (is_zstd && result.has_fatbins, "the oldest driver that reads zstd is that of CUDA 12.4 (550.54)"),
        (is_zstd && result.has_fatbins && !is_linked, "nvlink 12.4 and older cannot link code in zstd"),
        (is_zstd && result.has_bundles, "a compressed bundle needs a HIP runtime and tools built on LLVM 19 or later"),
        (compression == Compression::None && result.has_ptx, "cuobjdump 12.1 may refuse PTX that is not compressed"),
    ];
    let left = [
        (result.opaque, "of LTO code or of an unknown kind"),
        (result.in_data, "in fatbins that host code keeps as plain data"),
        (result.never_compressed, "in a format that does not support compression"),
    ];
    let left = left.into_iter().filter(|&(count, _)| count > 0);
    let readers = readers.into_iter().filter(|&(applies, _)| applies).map(|(_, text)| text.to_owned());
    readers.chain(left.map(|(count, why)| format!("left unchanged: {} {why}", counted(count, "image")))).collect()
}
