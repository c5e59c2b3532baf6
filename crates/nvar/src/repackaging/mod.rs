//! Runs `prune` and `repack` on files, wheels and directories, and writes the file of `pack`.
//!
//! `trees` stages the new files of wheels and directories, `copy` completes a new directory, and `summary` reports what
//! changed. No output gets its name until every input has been read and the command has accepted the result.

mod copy;
mod summary;
mod trees;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use hashbrown::{HashMap, HashSet};
use nvar_gpu::inspect::Contents;
use nvar_gpu::repack::{Rewritten, rewrite};
use nvar_input::{FileSystem, Packages, RecordedHash, Tree, TreeKind};

pub(crate) use self::summary::Outcome;
use self::summary::{Sizes, Summary};
use self::trees::{Destination, Staged};
use crate::disk::Disk;
use crate::inputs;
use crate::output::StagedFile;
use crate::render::{Format, texts};
use crate::sparse::Original;

/// What a command does to the GPU code of each file.
pub(crate) trait Edit: Sync {
    /// What the edit did to one file.
    type Effect: Send;

    /// `is_alone` says that the user named this file and no other, so that it must suit the command.
    fn apply<'b>(&self, contents: &Contents<'b>, is_alone: bool) -> Result<(Rewritten<'b>, Self::Effect)>;

    /// Judges the effects on all the files. Returns `None` if nothing may be written, after saying why.
    fn conclude(&self, effects: &[(PathBuf, Self::Effect)], is_alone: bool) -> Result<Option<Outcome>>;
}

/// The inputs of `prune` and `repack`, and the options that say where the results go.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("destination").required(true).multiple(true))]
pub(crate) struct Repackaging {
    #[arg(value_name = "PATH", required = true, help = inputs::HELP)]
    inputs: Vec<PathBuf>,
    /// The file or the new directory to write. With several inputs, the directory to put them in
    #[arg(long, short, value_name = "OUT", group = "destination")]
    output: Option<PathBuf>,
    /// Replace the files that change
    #[arg(long, conflicts_with = "output", group = "destination")]
    in_place: bool,
    /// Report what would change, and write nothing
    #[arg(long, short = 'n', group = "destination")]
    dry_run: bool,
    /// Output format
    #[arg(long, default_value = "human")]
    format: Format,
}

impl Repackaging {
    pub(crate) fn run(&self, edit: &impl Edit) -> Result<ExitCode> {
        let mut trees =
            self.inputs.iter().map(|root| Tree::of(Disk::with_wheels(), root)).collect::<Result<Vec<_>, _>>()?;
        if let Some(error) = trees.iter_mut().find_map(|tree| tree.errors.drain(..).next()) {
            return Err(error.into());
        }
        let is_written = match &trees[..] {
            [Tree { kind: TreeKind::File, .. }] => self.one_file(edit)?,
            _ => {
                // Several inputs go into a directory, which must exist before they can be staged.
                let directory =
                    self.output.as_ref().filter(|output| trees.len() > 1 && !self.dry_run && !output.exists());
                directory
                    .map(fs::create_dir_all)
                    .transpose()
                    .with_context(|| format!("cannot write {}", self.output_name()))?;
                let result = self.several_files(edit, trees);
                if let Some(directory) = directory.filter(|_| !matches!(result, Ok(true))) {
                    let _ = fs::remove_dir(directory);
                }
                result?
            }
        };
        Ok(ExitCode::from(u8::from(!is_written)))
    }

    fn one_file(&self, edit: &impl Edit) -> Result<bool> {
        let input = &self.inputs[0];
        let binary = Disk::binary(input)?;
        let contents = binary.contents()?;
        let (modules, effect) = edit.apply(&contents, true)?;
        let Some(outcome) = edit.conclude(&[(input.clone(), effect)], true)? else { return Ok(false) };
        let path = self.output_for(input, TreeKind::File)?.unwrap_or_else(|| input.clone());
        let output =
            OneFile { path: &path, format: self.format, is_dry_run: self.dry_run, updates_record: self.in_place };
        output.finish(&contents, modules, outcome).map(|()| true)
    }

    fn several_files<E: Edit>(&self, edit: &E, trees: Vec<Tree>) -> Result<bool> {
        let (mut staged, mut outputs) = (Staged::default(), HashSet::new());
        let (mut roots_in_place, mut files_in_place) = (Vec::new(), Vec::new());
        for (root, tree) in self.inputs.iter().zip(trees) {
            let Some(output) = self
                .output_for(root, tree.kind)?
                .filter(|output| Disk.real_path(output).ok() != Disk.real_path(root).ok())
            else {
                roots_in_place.push(root.clone());
                files_in_place.extend(tree.files);
                continue;
            };
            ensure!(outputs.insert(output.clone()), "two inputs would both be written to {}", output.display());
            let destination = match tree.kind {
                _ if self.dry_run => Destination::Nowhere,
                TreeKind::Directory => Destination::directory(root, &output)?,
                TreeKind::File | TreeKind::Wheel => Destination::File(output),
            };
            staged.add(edit, std::slice::from_ref(root), tree.files, destination)?;
        }
        staged.add(
            edit,
            &roots_in_place,
            files_in_place,
            if self.dry_run { Destination::Nowhere } else { Destination::InPlace },
        )?;

        let Some(mut outcome) = edit.conclude(&staged.effects, false)? else { return Ok(false) };
        outcome.warnings.extend(staged.warnings());
        let packages = Some(staged.commit()?);
        Summary {
            output: self.output_name(),
            outcome,
            packages,
            sizes: Sizes::default(),
            remark: "",
            is_dry_run: self.dry_run,
        }
        .print(self.format)
        .map(|()| true)
    }

    /// Returns where an input goes, or `None` if it stays in place. As with `cp`, a file keeps its name in a directory.
    fn output_for(&self, input: &Path, kind: TreeKind) -> Result<Option<PathBuf>> {
        let Some(output) = &self.output else { return Ok(None) };
        if self.inputs.len() == 1 && (kind == TreeKind::Directory || !output.is_dir()) {
            return Ok(Some(output.clone()));
        }
        match input.file_name() {
            Some(name) => Ok(Some(output.join(name))),
            None => bail!("{} has no name of its own to take in {}", input.display(), output.display()),
        }
    }

    fn output_name(&self) -> String {
        let paths = self.output.as_ref().map_or(&self.inputs[..], std::slice::from_ref);
        texts(paths.iter().map(|path| path.display())).join(" ")
    }
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    Disk.identity(one).is_ok_and(|identity| Disk.identity(other).ok() == Some(identity))
}

/// The output of a command that rewrites one file.
pub(crate) struct OneFile<'a> {
    pub(crate) path: &'a Path,
    pub(crate) format: Format,
    pub(crate) is_dry_run: bool,
    /// Whether to update the RECORD file of a package that the file is part of.
    pub(crate) updates_record: bool,
}

impl OneFile<'_> {
    pub(crate) fn finish<'b>(
        &self,
        contents: &Contents<'b>,
        modules: Rewritten<'b>,
        mut outcome: Outcome,
    ) -> Result<()> {
        outcome.warnings.extend(caveats(contents));
        let (file, input) = (rewrite(contents, modules)?, &contents.binary.path);
        let is_unchanged = file.equals(&contents.binary.bytes);
        let sizes = Sizes::of(input, contents.binary.size(), (!is_unchanged).then_some(&file));
        if !self.is_dry_run {
            let mut staged = Vec::new();
            // Leave an unchanged input alone: replacing it would break its hard links, and would copy it into a new layer
            // of a container image.
            if !(is_unchanged && is_same_file(self.path, input)) {
                staged.push(StagedFile::like(
                    self.path,
                    &file,
                    Original { path: input, bytes: Some(&contents.binary.bytes) },
                )?);
            }
            let packages =
                self.updates_record.then(|| Packages::read(&Disk, std::iter::empty(), std::slice::from_ref(input)));
            if let Some(packages) = packages.filter(|packages| packages.owner(input).is_some()) {
                let hashes = HashMap::from([(Disk.real_path(input)?, RecordedHash::of(&file))]);
                for (record, text) in
                    packages.updated_records(hashes)?.into_iter().filter(|(path, _)| !path.is_symlink())
                {
                    staged.push(StagedFile::new(&record, &text.into())?);
                }
            }
            staged.into_iter().try_for_each(StagedFile::commit)?;
        }
        let remark = if is_unchanged {
            ", unchanged"
        } else if sizes.size == sizes.old_size && contents.is_linked() {
            ", with zeros in the space that was freed"
        } else {
            ""
        };
        let output = self.path.display().to_string();
        Summary { output, outcome, packages: None, sizes, remark, is_dry_run: self.is_dry_run }.print(self.format)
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
