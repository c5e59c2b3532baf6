//! Lists the CUDA modules, device links and non-RDC code in the binaries of a process.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::BString;
use hashbrown::{HashMap, HashSet};
use index_vec::{IndexVec, define_index_type, index_vec};
use nvar_formats::cuda::{
    self, Contents, CudaVersion, DeviceCode, EmbeddedLink, EmbeddedModule, Layout, ModuleId, ModuleSymbol, Target,
};
use nvar_formats::elf::Elf;
use nvar_formats::inventory::Container;
use nvar_formats::{IndexMap, IndexSet, SymbolState};
use nvar_input::{AtLocation, InputCause, InputError, Symbol, Unit, Unknown, try_map_in_order};

use super::launch::{AffectedKernels, LinkName};
use super::reachability::{Edges, kernel_names, reachable};
use crate::Module;
use crate::module_ids::{called_modules, has_hidden_module};

define_index_type! {
    /// The position of a program or shared library in the order of loading.
    pub struct BinaryId = u32;
}
define_index_type! {
    /// One copy of a module in one binary. All the copies of a module have the same `ModuleId`.
    pub struct ModuleCopyId = usize;
}
define_index_type! {
    /// One device link in one binary.
    pub struct DeviceLinkId = usize;
}

impl BinaryId {
    /// The binary that is loaded first, which is usually the program.
    pub const ROOT: Self = Self::from_raw_unchecked(0);
}

/// A file with GPU code: a binary itself, or an object that will be linked into it.
#[derive(Clone, Copy)]
pub struct UnitInBinary<'a> {
    pub binary: BinaryId,
    pub unit: &'a Unit,
}

/// The CUDA code of some binaries.
#[derive(Default)]
pub struct CudaBinaries<'a> {
    pub paths: IndexVec<BinaryId, &'a Path>,
    pub with_code: IndexSet<BinaryId>,
    /// Whether the code of some binary could not be listed, so that its constructors may call any device link.
    pub has_unread: bool,
    pub modules: IndexVec<ModuleCopyId, ModuleCopy<'a>>,
    pub links: IndexVec<DeviceLinkId, LinkedFatbin<'a>>,
    pub non_rdc: Vec<NonRdcFile<'a>>,
    pub modules_of: IndexVec<BinaryId, Vec<ModuleCopyId>>,
    /// The copies of each module, sorted by binary.
    copies: HashMap<ModuleId, Vec<ModuleCopyId>>,
    /// For each module, the device link that covers it in each binary.
    pub links_covering: HashMap<ModuleId, HashMap<BinaryId, DeviceLinkId>>,
}

/// One copy of a module. A copy without a constructor has only the device code.
pub struct ModuleCopy<'a> {
    pub binary: BinaryId,
    pub unit: &'a Unit,
    pub id: ModuleId,
    pub code: Option<Module>,
    pub has_constructor: bool,
}

/// A file with CUDA code that was compiled without `-dc`.
pub struct NonRdcFile<'a> {
    pub binary: BinaryId,
    pub unit: &'a Unit,
    /// The file's first fatbin with an image, which tells the toolkit that built it.
    pub sample: Option<Module>,
}

/// The result of a device link, as a binary contains it.
pub struct LinkedFatbin<'a> {
    pub binary: BinaryId,
    pub unit: &'a Unit,
    /// The modules that the device link covers.
    pub ids: IndexSet<ModuleId>,
    /// Whether this may be several device links, which the file does not let nvar tell apart.
    pub may_be_several: bool,
    pub code: Option<Module>,
    /// The targets of a device link that nvcc has yet to run, and that therefore has no code.
    pub planned_targets: Vec<Target>,
}

impl<'a> CudaBinaries<'a> {
    /// Reads the units, which must be sorted by binary.
    pub fn read(
        paths: IndexVec<BinaryId, &'a Path>,
        units: &[UnitInBinary<'a>],
        wants_non_rdc: bool,
        unknowns: &mut IndexSet<Unknown>,
    ) -> Result<Self, InputError> {
        let mut this = Self { modules_of: index_vec![Vec::new(); paths.len()], paths, ..Self::default() };
        let all_contents = try_map_in_order(units, |each| contents(each.unit, wants_non_rdc))?;
        for (&UnitInBinary { binary, unit }, contents) in units.iter().zip(all_contents) {
            let FileContents { modules, links, non_rdc } = contents.unwrap_or_else(|unknown| {
                unknowns.insert(unknown);
                this.has_unread = true;
                FileContents::default()
            });
            if modules.is_empty() && links.is_empty() && non_rdc.is_none() {
                continue;
            }
            this.with_code.insert(binary);
            for (EmbeddedModule { id, has_constructor, .. }, code) in modules {
                if has_constructor.is_none() {
                    unknowns.insert(Unknown::Constructors(unit.location.clone()));
                }
                this.copies.entry(id.clone()).or_default().push(this.modules.next_idx());
                let copy = ModuleCopy { binary, unit, id, code, has_constructor: has_constructor.unwrap_or(true) };
                this.modules_of[binary].push(this.modules.push(copy));
            }
            if let Some(sample) = non_rdc {
                this.non_rdc.push(NonRdcFile { binary, unit, sample });
            }
            for (EmbeddedLink { ids, may_be_several, .. }, code) in links {
                for id in &ids {
                    this.links_covering.entry(id.clone()).or_default().entry(binary).or_insert(this.links.next_idx());
                }
                let planned_targets = unit.bytes.stub_targets().iter().filter_map(|target| target.cuda()).collect();
                let ids = ids.into_iter().collect();
                this.links.push(LinkedFatbin { binary, unit, ids, may_be_several, code, planned_targets });
            }
        }
        Ok(this)
    }

    pub fn path(&self, binary: BinaryId) -> PathBuf {
        self.paths[binary].to_owned()
    }

    pub fn modules_in(&self, binary: BinaryId) -> impl Iterator<Item = &ModuleCopy<'a>> {
        self.modules_of[binary].iter().map(|&copy| &self.modules[copy])
    }

    pub fn link_in(&self, binary: BinaryId, id: &ModuleId) -> Option<DeviceLinkId> {
        self.links_covering.get(id)?.get(&binary).copied()
    }

    pub fn copy_in(&self, binary: BinaryId, id: &ModuleId) -> Option<ModuleCopyId> {
        let copies = self.copies.get(id)?;
        copies.binary_search_by_key(&binary, |&copy| self.modules[copy].binary).ok().map(|position| copies[position])
    }

    /// Returns the copies of a module that have its host code, and with it a constructor.
    pub fn host_copies(&self, id: &ModuleId) -> impl Iterator<Item = ModuleCopyId> + use<'_, 'a> {
        self.copies.get(id).into_iter().flatten().copied().filter(|&copy| self.modules[copy].has_constructor)
    }

    pub fn has_several_host_copies(&self, id: &ModuleId) -> bool {
        self.host_copies(id).nth(1).is_some()
    }

    /// Returns the symbols of those modules whose code can be read.
    pub fn samples(&self, modules: &[ModuleCopyId]) -> IndexMap<ModuleCopyId, &DeviceCode> {
        modules.iter().filter_map(|&module| Some((module, self.modules[module].sample()?))).collect()
    }

    /// Returns, by module, the kernels from which any of these functions and variables is reachable.
    pub fn kernels_using<'n>(
        &'n self,
        modules: &[ModuleCopyId],
        names: impl Iterator<Item = &'n BString>,
    ) -> IndexMap<ModuleCopyId, Vec<&'n BString>> {
        let samples = self.samples(modules);
        let users = reachable(samples.values().copied(), names, Edges::Users);
        let own = |code| Vec::from_iter(kernel_names([code]).filter(|name| users.contains(name)));
        samples.into_iter().map(|(module, code)| (module, own(code))).filter(|(_, names)| !names.is_empty()).collect()
    }

    pub fn link_name(&self, link: DeviceLinkId) -> LinkName {
        let LinkedFatbin { binary, unit, .. } = &self.links[link];
        LinkName { location: unit.location.clone(), binary: self.path(*binary) }
    }

    /// Reads the image of each device link that a GPU would get, so that any damage to it shows in `unreadable`.
    pub fn decode_links_for(&self, gpu: Target, driver: Option<CudaVersion>) {
        for code in self.links.iter().filter_map(|link| link.code.as_ref()) {
            code.for_gpu(gpu, driver).and_then(|image| code.images[image].readable_code());
        }
    }

    /// Returns an error for each module or device link with an image that had to be decoded, and could not be.
    pub fn unreadable(&self) -> impl Iterator<Item = InputError> {
        let modules = self.modules.iter().filter_map(|module| Some((module.unit, module.code.as_ref()?)));
        let links = self.links.iter().filter_map(|link| Some((link.unit, link.code.as_ref()?)));

        let error = |(unit, code): (&Unit, &Module)| {
            Some(InputError { location: unit.location.clone(), cause: code.error()?.clone() })
        };
        modules.chain(links).filter_map(error)
    }
}

impl ModuleCopy<'_> {
    pub fn sample(&self) -> Option<&DeviceCode> {
        self.code.as_ref()?.sample()
    }

    pub fn register_symbol(&self) -> BString {
        ModuleSymbol::Register(self.id.clone()).name()
    }

    pub fn affected<'k>(&self, kernels: impl IntoIterator<Item = &'k BString>) -> AffectedKernels {
        let kernels = Vec::from_iter(kernels.into_iter().map(|name| Symbol::new(name)));
        // The kernels of LTO code are attributed to the file's first such module, which may not be the right one.
        let module = (kernels.is_empty() || self.sample().is_some()).then(|| self.id.clone());
        AffectedKernels { module, location: self.unit.location.clone(), kernels }
    }
}

/// The CUDA code of one file, with the headers of each fatbin read.
#[derive(Default)]
struct FileContents<'a> {
    modules: Vec<(EmbeddedModule<'a>, Option<Module>)>,
    links: Vec<(EmbeddedLink<'a>, Option<Module>)>,
    /// If the file has non-RDC fatbins, this holds the first one with an image.
    non_rdc: Option<Option<Module>>,
}

impl<'a> FileContents<'a> {
    fn read(unit: &Unit, elf: &Elf<'a>, layout: &Layout, called: &HashSet<ModuleId>) -> nvar_formats::Result<Self> {
        let read = |fatbin| Module::read(&unit.bytes, &Container::of_fatbin(fatbin, None));
        let (contents, mut this) = (Contents::of(elf, layout, called)?, Self::default());
        for module in contents.modules {
            let code = module.fatbin.map(read).transpose()?;
            this.modules.push((module, code));
        }
        for link in contents.links {
            let code = link.fatbin.map(read).transpose()?;
            this.links.push((link, code));
        }
        if !contents.non_rdc.is_empty() {
            let mut modules = contents.non_rdc.into_iter().filter_map(|fatbin| read(fatbin).ok());
            this.non_rdc = Some(modules.find(|module| !module.images.is_empty()));
        }
        Ok(this)
    }
}

/// Reads one file. Damage to its GPU code does not stop a load, and so only makes the verdict unknown.
fn contents(unit: &Unit, wants_non_rdc: bool) -> Result<Result<FileContents<'_>, Unknown>, InputError> {
    let elf = match unit.elf() {
        Ok(Some(elf)) if cuda::has_code_without_sections(&elf) => {
            return Ok(Err(Unknown::NoSections(unit.location.clone())));
        }
        Ok(Some(elf)) if cuda::has_modules(&elf) || wants_non_rdc && cuda::has_finished_code(&elf) => elf,
        // Host LTO has yet to write the object's sections, but the module's constructor will run.
        _ if !unit.role.is_linked() && has_hidden_module(&unit.bytes) => {
            let calls = unit.linker_symbols()?.into_iter().filter(|symbol| symbol.state != SymbolState::Defined);
            let ids = calls.filter_map(|symbol| ModuleSymbol::parse(symbol.name)?.registered());
            let modules =
                ids.map(|id| (EmbeddedModule { id, fatbin: None, has_constructor: Some(true) }, None)).collect();
            return Ok(Ok(FileContents { modules, ..FileContents::default() }));
        }
        _ => return Ok(Ok(FileContents::default())),
    };
    let called = called_modules(unit)?;
    let layout = unit
        .bytes
        .cache()
        .cuda_layouts
        .get(&unit.bytes.cache_key(), || Layout::of(&elf, &called).map(Arc::new).map_err(InputCause::other));
    let contents = layout
        .at(&unit.location)
        .and_then(|layout| FileContents::read(unit, &elf, &layout, &called).at(&unit.location));
    Ok(contents.map_err(Unknown::UnreadableGpuCode))
}
