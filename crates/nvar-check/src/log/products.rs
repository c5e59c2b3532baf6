//! Tells which of SCRAM's products an error in a log belongs to.
//!
//! SCRAM logs its commands only with `-v`, and under `-flto` the linker names a temporary file. The path of the output is
//! always in the log, both in the line that announces the link and in Make's line for its failure.

use std::collections::VecDeque;
use std::path::Path;

use bstr::ByteSlice;
use nvar_input::as_path;

use super::LoggedError;
use crate::WorkDirectory;

const ANNOUNCEMENTS: [&str; 2] = [">> Building ", ">> Cuda Device Link "];
/// How many announcements before an error, and failures after it, may be of its link in a parallel build.
const MAX_CANDIDATES: usize = 4;
const MAX_FAILURES: usize = 10_000;

/// The products that a log has mentioned so far.
#[derive(Default)]
pub(super) struct MentionedProducts {
    /// The latest announcements, with the last one first.
    announced: VecDeque<WorkDirectory>,
    /// The failures, each with its line.
    failed: Vec<(u64, WorkDirectory)>,
}

impl MentionedProducts {
    pub(super) fn read(&mut self, line: &[u8]) {
        if let Some(start) = line.find(">> ")
            && ANNOUNCEMENTS.iter().any(|announcement| line[start..].starts_with_str(announcement))
            && let Some(product) = line.rsplit_str(" ").next().and_then(|output| WorkDirectory::of(as_path(output)))
        {
            self.announced.retain(|earlier| *earlier != product);
            self.announced.push_front(product);
            self.announced.truncate(MAX_CANDIDATES);
        }
    }

    pub(super) fn add_failure(&mut self, line: u64, output: &Path) {
        if self.failed.len() < MAX_FAILURES {
            self.failed.extend(WorkDirectory::of(output).map(|product| (line, product)));
        }
    }

    pub(super) fn announced(&self) -> Vec<WorkDirectory> {
        self.announced.iter().cloned().collect()
    }

    /// Completes the candidates of an error, once the failures after it are known.
    pub(super) fn complete(&self, error: &mut LoggedError) {
        let named = error.location.as_ref().and_then(|location| WorkDirectory::of(&location.file));
        let later = self.failed[self.failed.partition_point(|&(line, _)| line < error.line)..].iter();
        match named {
            Some(product) => error.products = vec![product],
            None => drop(error.products.splice(..0, later.take(MAX_CANDIDATES).map(|(_, product)| product.clone()))),
        }
    }
}
