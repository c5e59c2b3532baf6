//! Presents all the GPU code of a file in one form, whichever compiler stored it: a host file has containers, and a
//! container has images.

mod container;
mod content;
mod host_file;
mod image;
mod kind;
mod prune_record;

pub use container::{Container, Form, Home};
pub use content::Content;
pub use host_file::Holder;
pub use image::{CubinTraits, Entry, LooseImage, Origin, StoredImage, Toolkit};
pub use kind::{CodeKind, CodeStage};
pub use prune_record::PruneRecord;

/// Splits `total` in proportion to `weights`. The parts add up to `total` unless all the weights are 0.
pub fn shares(total: u64, weights: &[u64]) -> impl Iterator<Item = u64> {
    let all = weights.iter().map(|&weight| u128::from(weight)).sum::<u128>().max(1);
    weights.iter().scan((0, 0), move |(weighed, given), &weight| {
        *weighed += u128::from(weight);
        let due = u128::from(total).saturating_mul(*weighed) / all;
        u64::try_from(due - std::mem::replace(given, due)).ok()
    })
}
