//! Writes fixes as lines of CMake. The lines work at the end of the top CMakeLists.txt as well as next to their
//! targets.

use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use nvar_check::markup::list;
use nvar_check::{Finding, FixAction, Stage, file_name, target_flags};
use nvar_formats::{GpuTarget, IndexSet, OffloadKind};
use nvar_gpu::LaunchFix;
use nvar_input::{Location, as_path, conventions, path_bytes, reached};
use nvar_link::{Command, DeviceLinker, NvlinkSimulator};

use super::change::{Change, HIDING_SCRIPT, HIDING_SCRIPT_NAME, Library};
use super::settings::Style;
use super::{Project, Target, TargetKind};
use crate::step::{Step, StepId, target_name};

const FIND_TOOLKIT: &str = "find_package(CUDAToolkit REQUIRED)";
/// From this release on, policy CMP0079 lets `target_link_libraries` name a target of another directory.
const LINKS_ANYWHERE: (u32, u32) = (3, 13);
/// From this release on, policy CMP0105 passes `$<DEVICE_LINK:...>` on. Before it, CMake silently drops that.
const HAS_DEVICE_LINK_OPTIONS: (u32, u32) = (3, 18);

/// A fix that has yet to be tried.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Proposal {
    pub(super) description: String,
    pub(super) lines: Vec<String>,
    /// What the lines do to the links, or `None` if they have something compiled again, which cannot be simulated.
    pub(super) changes: Option<Vec<Change>>,
}

impl Proposal {
    fn new(description: String) -> Self {
        Self { description, lines: Vec::new(), changes: Some(Vec::new()) }
    }

    fn unsimulated(description: String, lines: Vec<String>) -> Self {
        Self { description, lines, changes: None }
    }

    fn line(mut self, line: String, changes: impl IntoIterator<Item = Change>) -> Self {
        self.lines.extend((!self.lines.contains(&line)).then_some(line));
        if let Some(all) = &mut self.changes {
            all.extend(changes);
        }
        self
    }

    fn set(self, targets: &[&Target], property: &str, value: &str, change: impl Fn(Target) -> Change) -> Self {
        self.line(set(targets.iter().copied(), property, value), targets.iter().map(|&target| change(target.clone())))
    }

    pub(super) fn followed_by(&self, next: &Self) -> Self {
        // A line that is repeated moves to the end, so that it still overrides what it did in the trial.
        let earlier = self.lines.iter().filter(|line| *line == FIND_TOOLKIT || !next.lines.contains(line));
        let lines = IndexSet::from_iter(earlier.chain(&next.lines).cloned());
        Self {
            description: format!("{}; {}", self.description, next.description),
            lines: Vec::from_iter(lines),
            changes: None,
        }
    }
}

/// Writes the proposals for one finding of one step.
pub(super) struct SnippetWriter<'a> {
    project: &'a Project<'a>,
    style: &'a Style,
    step: &'a Step,
    /// The target that the step belongs to.
    target: Target,
    finding: &'a Finding,
    /// Whether the project has enabled the language CUDA. If not, as with Kokkos, CMake ignores all its properties.
    has_cuda: bool,
}

impl<'a> SnippetWriter<'a> {
    pub(super) fn proposals(project: &'a Project<'a>, step: StepId, finding: &'a Finding) -> IndexSet<Proposal> {
        let (step, system) = (&*project.tree.steps[step], project.tree.system);
        let Some(name) = step.target_name().filter(|_| !finding.changes.is_empty()) else { return IndexSet::default() };
        let (style, has_cuda) = (project.settings.style(system), project.settings.cuda_compiler(system).is_some());
        let writer = Self { project, style, step, target: project.named(name), finding, has_cuda };
        finding.changes.iter().filter_map(|change| writer.proposal(change)).collect()
    }

    /// Returns the proposal for a change, unless the change concerns no target or CMake cannot express it.
    fn proposal(&self, change: &FixAction) -> Option<Proposal> {
        let recompile = |description: &str, files: &[PathBuf], name| {
            let targets = Some(self.compiling(files)).filter(|targets| !targets.is_empty())?;
            Some(Proposal::unsimulated(description.to_owned(), vec![set(&targets, name, "ON")]))
        };
        match change {
            FixAction::LinkDeviceCode(file) => self.link_device_code(file),
            FixAction::LinkHostCode(file) => self.link_file(file),
            FixAction::LinkRuntime("cudart") => Some(self.link(
                Proposal::new("link the CUDA runtime".to_owned()),
                &self.user(),
                vec![Library::SharedRuntime],
            )),
            FixAction::CompilePositionIndependent(files) => {
                recompile("compile with -fPIC", files, "POSITION_INDEPENDENT_CODE")
            }
            FixAction::LinkRuntime(_)
            | FixAction::Relink(_)
            | FixAction::UseHiddenCopy { .. }
            | FixAction::KeepLibrary(_)
            | FixAction::KeepStackNote => None,
            FixAction::AddOffloadLink(OffloadKind::Cuda, locations) => self.use_old_driver(locations),
            FixAction::AddOffloadLink(..) | FixAction::UseGccPlugin | FixAction::AddOption(_) => None,
            _ if !self.has_cuda => None,
            FixAction::CompileRelocatable(location) => {
                // CMake's Makefiles do not rebuild objects when this flag changes, since it is not in flags.make.
                let remark = if self.project.settings.uses_make() { ", and run `make clean`" } else { "" };
                recompile(
                    &format!("compile as relocatable device code{remark}"),
                    &[self.compiled_as(location)],
                    "CUDA_SEPARABLE_COMPILATION",
                )
            }
            FixAction::ShareRuntime(files) => {
                Some(self.share_runtime(Proposal::new("link the shared CUDA runtime".to_owned()), files))
                    .filter(|all| !all.lines.is_empty())
            }
            FixAction::CompileFor(files, gpus) => self.compile_for(files, gpus),
            FixAction::AddDeviceLink { .. } => self.add_device_link(),
            FixAction::Rearrange(fix, with_static_runtime) => {
                let proposal = self.rearrange(fix)?;
                Some(if proposal.lines.is_empty() {
                    proposal
                } else {
                    self.share_runtime(proposal, with_static_runtime)
                })
            }
        }
    }

    /// CMake runs nvlink itself for clang, and nvlink reads only the objects of the old offload driver.
    fn use_old_driver(&self, locations: &[Location]) -> Option<Proposal> {
        let files = Vec::from_iter(locations.iter().map(|location| self.compiled_as(location)));
        let runs_nvlink = self.project.tree.steps.iter().any(|step| step.is_device_link());
        let targets = Some(self.compiling(&files)).filter(|targets| runs_nvlink && !targets.is_empty())?;
        let option = "$<$<COMPILE_LANGUAGE:CUDA>:--no-offload-new-driver>";
        let lines = targets.iter().map(|target| format!("target_compile_options({} PRIVATE {option})", target.name));
        Some(Proposal::unsimulated("compile with clang's old offload driver".to_owned(), lines.collect()))
    }

    fn owner(&self, file: &Path) -> Option<Target> {
        self.project.owner(&self.step.directory.join(file))
    }

    fn owners<'f>(&self, files: impl IntoIterator<Item = &'f PathBuf>) -> IndexSet<Target> {
        files.into_iter().filter_map(|file| self.owner(file)).collect()
    }

    /// Returns the targets that compile the code of these files. A library may take its objects from object libraries.
    fn compiling(&self, files: &[PathBuf]) -> IndexSet<Target> {
        let mut targets = self.owners(files);
        let libraries = self.owners(files.iter().filter(|file| !path_bytes(file).ends_with(b".o")));
        targets
            .extend(self.owners(&Vec::from_iter(libraries.iter().flat_map(|library| self.project.objects(library)))));
        targets
    }

    /// Returns the object that a location was compiled as. An archive member may be an object of another target.
    fn compiled_as(&self, location: &Location) -> PathBuf {
        let mut objects = self.owner(&location.file).into_iter().flat_map(|owner| self.project.objects(&owner));
        let is_member =
            |object: &PathBuf| location.member.as_ref().is_some_and(|member| object.ends_with(as_path(member)));
        objects.find(is_member).unwrap_or_else(|| location.file.clone())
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

    /// Adds the lines that link libraries to a target, in a form that the project's own calls allow.
    fn link(&self, mut proposal: Proposal, user: &Target, libraries: Vec<Library>) -> Proposal {
        let name = |library: &Library| match library {
            Library::Target(target) => target.name.clone(),
            Library::File(file) => quoted(&file.to_string_lossy()),
            Library::SharedRuntime => "CUDA::cudart".to_owned(),
        };
        if libraries.contains(&Library::SharedRuntime) {
            proposal = proposal.line(FIND_TOOLKIT.to_owned(), []);
        }
        let (names, user_name) = (Vec::from_iter(libraries.iter().map(name)).join(" "), &user.name);
        let changes = libraries.into_iter().map(|library| Change::Link(user.clone(), library));
        let directory =
            self.project.step_of(user).and_then(|step| self.project.directory_of(&self.project.tree.steps[step]));
        let is_out_of_reach = self.style.predates(LINKS_ANYWHERE) && directory != Some(Path::new(""));
        if self.style.links_plainly(user_name) && !is_out_of_reach {
            return proposal.line(format!("target_link_libraries({user_name} {names})"), changes);
        } else if !is_out_of_reach && !self.style.may_link_any_plainly() {
            return proposal.line(format!("target_link_libraries({user_name} PRIVATE {names})"), changes);
        }
        // These are the properties that the command sets. They have no form that could clash with the project's.
        let append = |property| format!("set_property(TARGET {user_name} APPEND PROPERTY {property} {names})");
        proposal = proposal.line(append("LINK_LIBRARIES"), changes);
        if user.kind == TargetKind::Static { proposal.line(append("INTERFACE_LINK_LIBRARIES"), []) } else { proposal }
    }

    fn link_file(&self, file: &Path) -> Option<Proposal> {
        let (user, name, library) = match self.owner(file) {
            Some(owner) if owner.kind == TargetKind::Program || owner == self.user() || owner == self.target => {
                return None;
            }
            // An object library's objects go only to the target that links it directly.
            Some(owner) if owner.kind == TargetKind::Objects => {
                (self.target.clone(), owner.name.clone(), Library::Target(owner))
            }
            Some(owner) => (self.user(), owner.name.clone(), Library::Target(owner)),
            None => (self.user(), file_name(file), Library::File(self.step.directory.join(file))),
        };
        Some(self.link(Proposal::new(format!("link {name} to {}", user.name)), &user, vec![library]))
    }

    fn link_device_code(&self, file: &Path) -> Option<Proposal> {
        let owner = self.owner(file).map(|owner| self.library_made_of(owner));
        match owner {
            Some(owner) if owner.kind == TargetKind::Shared => self.final_link(IndexSet::from_iter([owner])),
            Some(owner) if owner.kind == TargetKind::Static && self.project.has_device_link(&owner) => {
                let description =
                    format!("turn off the device link of {}, which keeps it out of other device links", owner.name);
                let proposal = Proposal::new(description).set(
                    &[&owner],
                    "CUDA_RESOLVE_DEVICE_SYMBOLS",
                    "OFF",
                    Change::DropDeviceLink,
                );
                let is_linked = self.project.libraries(&self.target).contains(&owner);
                Some(if is_linked { proposal } else { self.link(proposal, &self.user(), vec![Library::Target(owner)]) })
            }
            None if let Some(name) = file_name(file).strip_suffix(conventions::CUDA_ARCHIVE_ENDING) => {
                self.link_device_archive(file, name)
            }
            _ => self.link_file(file),
        }
    }

    /// For an object library, returns the shared library of the step's target that has its objects, if there is one.
    /// Linking those objects again would give the target a second copy of their host code.
    fn library_made_of(&self, owner: Target) -> Target {
        let has_its_objects = |library: &Target| {
            library.kind == TargetKind::Shared
                && self.project.objects(library).iter().any(|object| target_name(object).as_ref() == Some(&owner.name))
        };
        let libraries =
            if owner.kind == TargetKind::Objects { self.project.libraries(&self.target) } else { Vec::new() };
        libraries.into_iter().find(has_its_objects).unwrap_or(owner)
    }

    /// Passes a device-only archive to the device link alone. In the host link it would resolve the symbols of its
    /// library, whose kernels would then never be registered.
    fn link_device_archive(&self, archive: &Path, stem: &str) -> Option<Proposal> {
        let archive = self.step.directory.join(archive);
        let beside = archive.with_file_name(format!("{stem}.so"));
        let in_lib = PathBuf::from_iter(
            beside.iter().map(|part| if part == conventions::ARCHIVE_DIRECTORY { "lib".as_ref() } else { part }),
        );
        let library = [beside, in_lib].into_iter().find(|path| self.project.tree.system.identity(path).is_ok())?;
        let proposal = Proposal::new(format!("add {stem}_nv.a to the device link, and its library to the host link"));
        let proposal = self.add_to_device_link(
            proposal,
            IndexSet::from_iter([escaped(&archive.to_string_lossy())]),
            vec![archive],
        )?;
        Some(self.link(proposal, &self.target, vec![Library::File(library)]))
    }

    /// Adds the line that passes `files`, which CMake knows as `items`, to the device link of the step's target.
    fn add_to_device_link(
        &self,
        mut proposal: Proposal,
        items: IndexSet<String>,
        files: Vec<PathBuf>,
    ) -> Option<Proposal> {
        if items.is_empty() {
            return Some(proposal);
        }
        if self.style.predates(HAS_DEVICE_LINK_OPTIONS) {
            proposal.description =
                format!("raise cmake_minimum_required to 3.18 for policy CMP0105, {}", proposal.description);
        }
        let options = String::from_iter(items.iter().map(|item| format!(" \"$<DEVICE_LINK:{item}>\"")));
        let line = format!("target_link_options({} PRIVATE{options})", self.target.name);
        self.has_cuda.then(|| proposal.line(line, [Change::AddToDeviceLink(self.target.clone(), files)]))
    }

    fn add_device_link(&self) -> Option<Proposal> {
        let (shared, others): (IndexSet<_>, IndexSet<_>) =
            self.users().into_iter().partition(|user| user.kind == TargetKind::Shared);
        if !shared.iter().all(|library| self.project.is_self_contained(library)) {
            return self.final_link(self.with_their_libraries(shared));
        }
        let own = (!others.is_empty()).then(|| self.target.clone());
        let lacking = Vec::from_iter(shared.into_iter().chain(own).filter(|each| !self.project.has_device_link(each)));
        let proposal = Proposal::new(format!("add a device link to {}", list(lacking.iter().map(|each| &each.name))));
        lacking.first()?;
        lacking.iter().try_fold(proposal, |proposal, target| {
            self.resolve_device_symbols(
                proposal,
                target,
                &self.with_their_libraries(IndexSet::from_iter([target.clone()])),
            )
        })
    }

    /// Adds the lines that give `target` a device link, which is to cover `covered`. CMake links for the target's own
    /// `CUDA_ARCHITECTURES`, so those are set too unless its own objects show that they fit.
    fn resolve_device_symbols(
        &self,
        proposal: Proposal,
        target: &Target,
        covered: &IndexSet<Target>,
    ) -> Option<Proposal> {
        let is_own = |object: &PathBuf| target_name(object).as_ref() == Some(&target.name);
        let own = Vec::from_iter(self.project.modules(target).into_iter().filter(is_own));
        let all = || Vec::from_iter(covered.iter().chain([target]).flat_map(|each| self.project.modules(each)));
        let gpus = self.common_gpus(&if own.is_empty() { all() } else { own.clone() });
        let flags = Vec::from_iter(target_flags(&gpus).split_whitespace().map(BString::from));
        let is_known = !gpus.is_empty() || self.project.has_device_link(target);
        let mut proposal = proposal
            .set(&[target], "CUDA_RESOLVE_DEVICE_SYMBOLS", "ON", |target| Change::AddDeviceLink(target, flags.clone()));
        proposal.changes.take_if(|_| !is_known);
        let numbers = architectures(&gpus)?;
        let cached = self.project.settings.get("CMAKE_CUDA_ARCHITECTURES").unwrap_or_default().replace("-real", "");
        if own.is_empty()
            && !gpus.is_empty()
            && !self.project.has_device_link(target)
            && cached != numbers.join(";").as_bytes()
        {
            proposal = proposal.line(set([target], "CUDA_ARCHITECTURES", &format!("\"{}\"", numbers.join(";"))), []);
        }
        Some(proposal)
    }

    /// Returns the GPUs that all of these objects have code for.
    fn common_gpus(&self, objects: &[PathBuf]) -> Vec<GpuTarget> {
        let args = ["nvcc", "-dlink"]
            .map(BString::from)
            .into_iter()
            .chain(objects.iter().map(|object| path_bytes(object).into()));
        let system = &self.project.files;
        let command = Command::read(&Vec::from_iter(args), system).ok();
        command
            .map(|command| NvlinkSimulator::from_inputs(system, &command, None).common_targets(&command))
            .unwrap_or_default()
    }

    fn share_runtime(&self, proposal: Proposal, binaries: &[PathBuf]) -> Proposal {
        let is_new = |target: &Target| {
            !proposal.changes.iter().flatten().any(|change| *change == Change::ShareRuntime(target.clone()))
        };
        let targets = Vec::from_iter(self.owners(binaries).into_iter().filter(is_new));
        if targets.is_empty() {
            proposal
        } else {
            proposal.set(&Vec::from_iter(&targets), "CUDA_RUNTIME_LIBRARY", "Shared", Change::ShareRuntime)
        }
    }

    /// Returns those of the targets and of their transitive libraries that have relocatable device code.
    fn with_their_libraries(&self, targets: IndexSet<Target>) -> IndexSet<Target> {
        let mut all = reached(targets, |target| self.project.libraries(&target));
        all.retain(|library| !self.project.modules(library).is_empty());
        all
    }

    /// Makes the device link of the step's target cover `libraries`. nvlink cannot read a shared library, and CMake
    /// passes it none, so the proposal passes their objects, from whichever targets compile them.
    fn final_link(&self, mut libraries: IndexSet<Target>) -> Option<Proposal> {
        let own = &self.target;
        libraries.shift_remove(own);
        libraries.sort_by_key(|library| library.kind != TargetKind::Shared);
        let shared = Vec::from_iter(libraries.iter().filter(|library| library.kind == TargetKind::Shared));
        let mut objects = Vec::from_iter(shared.iter().flat_map(|library| self.project.modules(library)));
        // The target may have an object library's objects itself, and nvlink rejects a module that it gets twice.
        let own_objects = IndexSet::from_iter(self.project.modules(own));
        objects.retain(|object| !own_objects.contains(object));
        let item = |object: &PathBuf| {
            target_name(object)
                .map_or_else(|| escaped(&object.to_string_lossy()), |name| format!("$<TARGET_OBJECTS:{name}>"))
        };
        let names = list(libraries.iter().map(|library| &library.name));
        let proposal =
            Proposal::new(format!("include {names} in the device link of {}, and share one CUDA runtime", own.name));
        let linked = libraries.iter().cloned().map(Library::Target).chain([Library::SharedRuntime]);
        let proposal = self.resolve_device_symbols(self.link(proposal, own, linked.collect()), own, &libraries)?;
        let proposal = self.add_to_device_link(proposal, objects.iter().map(item).collect(), objects)?;
        Some(proposal.set(
            &Vec::from_iter([own].into_iter().chain(shared)),
            "CUDA_RUNTIME_LIBRARY",
            "Shared",
            Change::ShareRuntime,
        ))
    }

    fn rearrange(&self, fix: &LaunchFix) -> Option<Proposal> {
        match fix {
            LaunchFix::DropLink(location) => {
                let owner = self.owner(&location.file)?;
                let proposal = Proposal::new(format!("turn off the device link of {}", owner.name));
                Some(proposal.set(&[&owner], "CUDA_RESOLVE_DEVICE_SYMBOLS", "OFF", Change::DropDeviceLink))
            }
            LaunchFix::Hide(binaries) => {
                let owners = binaries.iter().map(|binary| self.owner(binary)).collect::<Option<Vec<_>>>()?;
                let script = format!("${{CMAKE_BINARY_DIR}}/{HIDING_SCRIPT_NAME}");
                let description =
                    format!("hide the registration symbols of {}", list(owners.iter().map(|each| &each.name)));
                let proposal =
                    Proposal::new(description).line(format!("file(WRITE \"{script}\" \"{HIDING_SCRIPT}\")"), []);
                Some(owners.into_iter().fold(proposal, |proposal, owner| {
                    let line =
                        format!("target_link_options({} PRIVATE \"LINKER:--version-script={script}\")", owner.name);
                    proposal.line(line, [Change::HideRegistration(owner)])
                }))
            }
            LaunchFix::FinalLink { hosts, repeated, has_hidden: false, .. } if repeated.is_empty() => {
                let hosts = hosts.iter().map(|host| self.owner(host)).collect::<Option<IndexSet<_>>>()?;
                self.final_link(self.with_their_libraries(hosts))
            }
            LaunchFix::FinalLink { hosts, .. } => {
                let is_other_library = |host: &Target| host.kind == TargetKind::Shared && *host != self.target;
                let shared = Vec::from_iter(self.owners(hosts).into_iter().filter(is_other_library));
                let names = list(shared.iter().map(|library| &library.name));
                let description =
                    format!("make {names} STATIC in add_library, so that one device link has each module once");
                (!shared.is_empty()).then(|| Proposal::unsimulated(description, Vec::new()))
            }
            LaunchFix::LinkFirst { .. } | LaunchFix::OpenFirst(_) => None,
        }
    }

    fn compile_for(&self, files: &[PathBuf], gpus: &[GpuTarget]) -> Option<Proposal> {
        let numbers = architectures(gpus)?.join(" ");
        let mut targets = self.compiling(files);
        let archives = Vec::from_iter(targets.iter().flat_map(|target| self.project.libraries(target)));
        targets.extend(
            archives
                .into_iter()
                .filter(|each| each.kind == TargetKind::Static && !self.project.modules(each).is_empty()),
        );
        let line = format!("set_property(TARGET {} APPEND PROPERTY CUDA_ARCHITECTURES {numbers})", names(&targets));
        (!targets.is_empty()).then(|| Proposal::unsimulated(format!("compile for {} too", list(gpus)), vec![line]))
    }
}

/// Returns the names of GPUs as `CUDA_ARCHITECTURES` has them.
fn architectures(gpus: &[GpuTarget]) -> Option<Vec<String>> {
    gpus.iter().map(|gpu| Some(gpu.cuda()?.to_string().strip_prefix("sm_")?.to_owned())).collect()
}

fn names<'t>(targets: impl IntoIterator<Item = &'t Target>) -> String {
    Vec::from_iter(targets.into_iter().map(|target| target.name.as_str())).join(" ")
}

fn set<'t>(targets: impl IntoIterator<Item = &'t Target>, property: &str, value: &str) -> String {
    format!("set_target_properties({} PROPERTIES {property} {value})", names(targets))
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
