//! Writes fixes as lines of CMake. The lines work at the end of the top CMakeLists.txt as well as next to their
//! targets.

use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use nvar_check::markup::list;
use nvar_check::{BuildSnippet, Finding, FixAction, Language, Stage, file_name};
use nvar_formats::GpuTarget;
use nvar_gpu::LaunchFix;
use nvar_input::{Location, as_path, conventions, reached};

use super::{Project, Target, TargetKind};
use crate::step::Step;

/// Without this policy, CMake silently drops `$<DEVICE_LINK:...>`.
const POLICY: &str = "needs policy CMP0105, or cmake_minimum_required 3.18";
const FIND_TOOLKIT: &str = "find_package(CUDAToolkit REQUIRED)";

/// Writes the snippets for one finding of one step.
pub(super) struct SnippetWriter<'a> {
    pub(super) project: &'a Project<'a>,
    pub(super) step: &'a Step,
    /// The target that the step belongs to.
    pub(super) target: &'a Target,
    pub(super) finding: &'a Finding,
}

impl SnippetWriter<'_> {
    /// Returns the snippet for a change, unless the change concerns no target or CMake cannot express it.
    pub(super) fn snippets(&self, change: &FixAction) -> Option<BuildSnippet> {
        let property = |description: &str, files: &[PathBuf], name, value| {
            let targets = Some(self.owners(files)).filter(|targets| !targets.is_empty())?;
            Some(snippet(description.to_owned(), vec![set(&targets, name, value)]))
        };
        match change {
            FixAction::LinkDeviceCode(file) => self.link_device_code(file),
            FixAction::LinkHostCode(file) => self.link(file),
            FixAction::LinkCudaRuntime => {
                let lines = vec![FIND_TOOLKIT.to_owned(), link(&self.user(), ["CUDA::cudart"])];
                Some(snippet("link the CUDA runtime".to_owned(), lines))
            }
            FixAction::CompileRelocatable(location) => {
                // CMake's Makefiles do not rebuild objects when this flag changes, since it is not in flags.make.
                let description = "compile as relocatable device code (with Makefiles, run `make clean` afterwards)";
                property(description, &[self.compiled_as(location)], "CUDA_SEPARABLE_COMPILATION", "ON")
            }
            FixAction::CompilePositionIndependent(files) => {
                property("compile with -fPIC", files, "POSITION_INDEPENDENT_CODE", "ON")
            }
            FixAction::ShareRuntime(files) => {
                property("link the shared CUDA runtime", files, "CUDA_RUNTIME_LIBRARY", "Shared")
            }
            FixAction::CompileFor(files, gpus) => self.compile_for(files, gpus),
            FixAction::AddDeviceLink { .. } => self.add_device_link(),
            FixAction::Rearrange(fix, with_static_runtime) => {
                let mut snippet = self.rearrange(fix)?;
                let sharing = self.owners(with_static_runtime);
                let line = set(&sharing, "CUDA_RUNTIME_LIBRARY", "Shared");
                if !snippet.lines.is_empty() && !sharing.is_empty() && !snippet.lines.contains(&line) {
                    snippet.lines.push(line);
                }
                Some(snippet)
            }
        }
    }

    fn owner(&self, file: &Path) -> Option<Target> {
        self.project.owner(&self.step.directory.join(file))
    }

    fn owners<'f>(&self, files: impl IntoIterator<Item = &'f PathBuf>) -> IndexSet<Target> {
        files.into_iter().filter_map(|file| self.owner(file)).collect()
    }

    /// Returns the object that a location was compiled as. An archive member may be an object of another target.
    fn compiled_as(&self, location: &Location) -> PathBuf {
        let objects = self.owner(&location.file).into_iter().flat_map(|owner| self.project.objects(&owner));
        let mut named =
            objects.filter(|object| location.member.as_ref().is_some_and(|member| object.ends_with(as_path(member))));
        named.next().unwrap_or(&location.file).clone()
    }

    /// Returns the targets whose files refer to the finding's symbols.
    fn users(&self) -> IndexSet<Target> {
        let references = self.finding.subjects.iter().flat_map(|subject| &subject.referenced_by);
        self.owners(references.map(|reference| &reference.location.file))
    }

    /// Returns the target that should link a missing library. That is the one library which uses it, if CMake passes
    /// the dependency on from there, and otherwise the step's own target. A shared library passes none on to a device
    /// link.
    fn user(&self) -> Target {
        let passes_on = |user: &Target| {
            user.kind == TargetKind::Static
                || user.kind != TargetKind::Objects && self.finding.stage != Stage::DeviceLink
        };
        match &Vec::from_iter(self.users())[..] {
            [user] if passes_on(user) => user.clone(),
            _ => self.target.clone(),
        }
    }

    fn link(&self, file: &Path) -> Option<BuildSnippet> {
        let (user, name) = match self.owner(file) {
            Some(owner) if owner.kind == TargetKind::Program || owner == self.user() || owner == *self.target => {
                return None;
            }
            // An object library's objects go only to the target that links it directly.
            Some(owner) if owner.kind == TargetKind::Objects => (self.target.clone(), owner.name),
            Some(owner) => (self.user(), owner.name),
            None => (self.user(), quoted(&self.step.directory.join(file).to_string_lossy())),
        };
        Some(snippet(format!("link {name} to {}", user.name), vec![link(&user, [&name])]))
    }

    fn link_device_code(&self, file: &Path) -> Option<BuildSnippet> {
        match self.owner(file) {
            Some(owner) if owner.kind == TargetKind::Shared => Some(self.final_link([owner].into())),
            Some(owner) if owner.kind == TargetKind::Static && self.project.has_device_link(&owner) => {
                let description =
                    format!("turn off the device link of {}, which keeps it out of other device links", owner.name);
                let mut lines = vec![set([&owner], "CUDA_RESOLVE_DEVICE_SYMBOLS", "OFF")];
                if !self.project.libraries(self.target).contains(&owner) {
                    lines.push(link(&self.user(), [&owner.name]));
                }
                Some(snippet(description, lines))
            }
            None if let Some(name) = file_name(file).strip_suffix(conventions::CUDA_ARCHIVE_ENDING) => {
                Some(self.link_device_archive(file, name))
            }
            _ => self.link(file),
        }
    }

    /// Passes a device-only archive to the device link alone. In the host link it would resolve the symbols of its
    /// library, whose kernels would then never be registered.
    fn link_device_archive(&self, archive: &Path, stem: &str) -> BuildSnippet {
        let archive = self.step.directory.join(archive);
        let beside = archive.with_file_name(format!("{stem}.so"));
        let in_lib = PathBuf::from_iter(
            beside.iter().map(|part| if part == conventions::ARCHIVE_DIRECTORY { "lib".as_ref() } else { part }),
        );
        let library = [beside, in_lib].into_iter().find(|path| self.project.tree.system.identity(path).is_ok());
        let library = library
            .map_or_else(|| quoted(stem.strip_prefix("lib").unwrap_or(stem)), |path| quoted(&path.to_string_lossy()));
        let option = format!("\"$<DEVICE_LINK:{}>\"", escaped(&archive.to_string_lossy()));
        let lines =
            vec![format!("target_link_options({} PRIVATE {option})", self.target.name), link(self.target, [library])];
        snippet(format!("add {stem}_nv.a to the device link, and its library to the host link ({POLICY})"), lines)
    }

    fn add_device_link(&self) -> Option<BuildSnippet> {
        let (shared, others): (IndexSet<_>, IndexSet<_>) =
            self.users().into_iter().partition(|user| user.kind == TargetKind::Shared);
        if !shared.iter().all(|library| self.project.is_self_contained(library)) {
            return Some(self.final_link(self.with_their_libraries(shared)));
        }
        let own = (!others.is_empty()).then(|| self.target.clone());
        let lacking = Vec::from_iter(shared.into_iter().chain(own).filter(|each| !self.project.has_device_link(each)));
        let description = format!("add a device link to {}", list(lacking.iter().map(|each| &each.name)));
        (!lacking.is_empty()).then(|| snippet(description, vec![set(&lacking, "CUDA_RESOLVE_DEVICE_SYMBOLS", "ON")]))
    }

    /// Returns those of the targets and of their transitive libraries that have relocatable device code.
    fn with_their_libraries(&self, targets: IndexSet<Target>) -> IndexSet<Target> {
        let mut all = reached(targets, |target| self.project.libraries(&target));
        all.retain(|library| self.project.has_modules(library));
        all
    }

    /// Makes the device link of the step's target cover `libraries`. nvlink cannot read a shared library, and CMake
    /// passes it none, so the snippet passes their objects.
    fn final_link(&self, mut libraries: IndexSet<Target>) -> BuildSnippet {
        let own = self.target;
        libraries.shift_remove(own);
        libraries.sort_by_key(|library| library.kind != TargetKind::Shared);
        let shared = Vec::from_iter(libraries.iter().filter(|library| library.kind == TargetKind::Shared));
        let objects = shared.iter().map(|library| format!(" \"$<DEVICE_LINK:$<TARGET_OBJECTS:{}>>\"", library.name));
        let lines = vec![
            FIND_TOOLKIT.to_owned(),
            link(own, libraries.iter().map(|library| library.name.as_str()).chain(["CUDA::cudart"])),
            format!("target_link_options({} PRIVATE{})", own.name, String::from_iter(objects)),
            set([own], "CUDA_RESOLVE_DEVICE_SYMBOLS", "ON"),
            set([own].into_iter().chain(shared), "CUDA_RUNTIME_LIBRARY", "Shared"),
        ];
        let names = list(libraries.iter().map(|library| &library.name));
        snippet(
            format!("include {names} in the device link of {}, and share one CUDA runtime ({POLICY})", own.name),
            lines,
        )
    }

    fn rearrange(&self, fix: &LaunchFix) -> Option<BuildSnippet> {
        match fix {
            LaunchFix::DropLink(location) => {
                let owner = self.owner(&location.file)?;
                let description = format!("turn off the device link of {}", owner.name);
                Some(snippet(description, vec![set([&owner], "CUDA_RESOLVE_DEVICE_SYMBOLS", "OFF")]))
            }
            LaunchFix::Hide(binaries) => {
                let owners = binaries.iter().map(|binary| self.owner(binary)).collect::<Option<Vec<_>>>()?;
                let script = "${CMAKE_BINARY_DIR}/own-modules.map";
                let write =
                    format!("file(WRITE \"{script}\" \"{{ local: __cudaRegisterLinkedBinary*; __fatbinwrap*; }};\")");
                let apply = |owner: &Target| {
                    format!("target_link_options({} PRIVATE \"LINKER:--version-script={script}\")", owner.name)
                };
                let description =
                    format!("hide the registration symbols of {}", list(owners.iter().map(|each| &each.name)));
                Some(snippet(description, [write].into_iter().chain(owners.iter().map(apply)).collect()))
            }
            LaunchFix::FinalLink { hosts, repeated, has_hidden: false, .. } if repeated.is_empty() => {
                let hosts = hosts.iter().map(|host| self.owner(host)).collect::<Option<IndexSet<_>>>()?;
                Some(self.final_link(self.with_their_libraries(hosts)))
            }
            LaunchFix::FinalLink { hosts, .. } => {
                let shared = Vec::from_iter(
                    self.owners(hosts)
                        .into_iter()
                        .filter(|host| host.kind == TargetKind::Shared && host != self.target),
                );
                let names = list(shared.iter().map(|library| &library.name));
                let description =
                    format!("make {names} STATIC in add_library, so that one device link has each module once");
                (!shared.is_empty()).then(|| snippet(description, Vec::new()))
            }
            LaunchFix::LinkFirst { .. } | LaunchFix::OpenFirst(_) => None,
        }
    }

    fn compile_for(&self, files: &[PathBuf], gpus: &[GpuTarget]) -> Option<BuildSnippet> {
        let numbers = gpus.iter().map(|gpu| Some(gpu.cuda()?.to_string().strip_prefix("sm_")?.to_owned()));
        let numbers = numbers.collect::<Option<Vec<_>>>()?.join(" ");
        let mut targets = self.owners(files);
        let archives = Vec::from_iter(targets.iter().flat_map(|target| self.project.libraries(target)));
        targets.extend(
            archives.into_iter().filter(|each| each.kind == TargetKind::Static && self.project.has_modules(each)),
        );
        let line = format!("set_property(TARGET {} APPEND PROPERTY CUDA_ARCHITECTURES {numbers})", names(&targets));
        (!targets.is_empty()).then(|| snippet(format!("compile for {} too", list(gpus)), vec![line]))
    }
}

fn snippet(description: String, lines: Vec<String>) -> BuildSnippet {
    BuildSnippet { language: Language::Cmake, description, lines }
}

fn names<'t>(targets: impl IntoIterator<Item = &'t Target>) -> String {
    Vec::from_iter(targets.into_iter().map(|target| target.name.as_str())).join(" ")
}

fn set<'t>(targets: impl IntoIterator<Item = &'t Target>, property: &str, value: &str) -> String {
    format!("set_target_properties({} PROPERTIES {property} {value})", names(targets))
}

fn link(user: &Target, libraries: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let libraries = String::from_iter(libraries.into_iter().map(|name| format!(" {}", name.as_ref())));
    format!("target_link_libraries({} PRIVATE{libraries})", user.name)
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", escaped(text))
}

/// Escapes the characters that are special in a quoted argument of CMake.
fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for letter in text.chars() {
        if "\\\"$;".contains(letter) {
            escaped.push('\\');
        }
        escaped.push(letter);
    }
    escaped
}
