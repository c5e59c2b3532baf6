//! The modules, device links and other CUDA code of all binaries. Each is known by its position in these lists.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bstr::BString;
use hashbrown::{HashMap, HashSet};
use indexmap::IndexSet;
use nvar_formats::SymbolState;
use nvar_formats::cuda::{
    self, Contents, CudaVersion, DeviceCode, EmbeddedLink, EmbeddedModule, Layout, ModuleId, ModuleSymbol, Target,
};
use nvar_formats::elf::Elf;
use nvar_formats::inventory::Container;
use nvar_input::{AtLocation, InputCause, InputError, Unit, Unknown, try_map_in_order};

use super::launch::LinkName;
use crate::Module;
use crate::module_ids::{called_modules, has_hidden_module};

#[derive(Default)]
pub struct Binaries<'a> {
    pub paths: Vec<&'a Path>,
    pub with_code: IndexSet<usize>,
    /// Some binary's code could not be listed, and its constructors may call any link.
    pub has_unread: bool,
    pub modules: Vec<ModuleCopy<'a>>,
    pub links: Vec<Link<'a>>,
    pub non_rdc: Vec<NonRdcFile<'a>>,
    /// By binary.
    pub modules_of: Vec<Range<usize>>,
    /// In the order of their binaries.
    copies: HashMap<ModuleId, Vec<usize>>,
    /// The link that covers a module in a binary.
    pub link_for: HashMap<ModuleId, HashMap<usize, usize>>,
}

/// One copy of a module.
pub struct ModuleCopy<'a> {
    pub binary: usize,
    /// The binary, or the object that will be part of it.
    pub unit: &'a Unit,
    pub id: ModuleId,
    pub code: Option<Module>,
    pub has_constructor: bool,
}

/// A file with CUDA code that was compiled without `-dc`.
pub struct NonRdcFile<'a> {
    pub binary: usize,
    pub unit: &'a Unit,
    /// Its first fatbin with an image, which tells the toolkit that built it.
    pub sample: Option<Module>,
}

pub struct Link<'a> {
    pub binary: usize,
    pub unit: &'a Unit,
    pub ids: IndexSet<ModuleId>,
    pub may_be_several: bool,
    pub code: Option<Module>,
    /// Those of a link that nvcc has yet to make, and that so has no code.
    pub planned_targets: Vec<Target>,
}

impl<'a> Binaries<'a> {
    /// Each unit comes with the position of its binary among `paths`.
    pub fn of_units(
        paths: Vec<&'a Path>,
        units: &[(usize, &'a Unit)],
        wants_non_rdc: bool,
        unknowns: &mut IndexSet<Unknown>,
    ) -> Result<Self, InputError> {
        let mut this = Self { paths, ..Self::default() };
        this.modules_of.resize(this.paths.len(), 0..0);

        for (&(binary, unit), contents) in
            units.iter().zip(try_map_in_order(units, |&(_, unit)| contents(unit, wants_non_rdc))?)
        {
            let FileContents { modules, links, non_rdc } = contents.unwrap_or_else(|unknown| {
                unknowns.insert(unknown);
                this.has_unread = true;
                FileContents::default()
            });
            if modules.is_empty() && links.is_empty() && non_rdc.is_none() {
                continue;
            }
            this.with_code.insert(binary);
            let first =
                if this.modules_of[binary].is_empty() { this.modules.len() } else { this.modules_of[binary].start };
            for (EmbeddedModule { id, has_constructor, .. }, code) in modules {
                unknowns.extend(has_constructor.is_none().then(|| Unknown::Constructors(unit.location.clone())));
                this.copies.entry(id.clone()).or_default().push(this.modules.len());
                let has_constructor = has_constructor.unwrap_or(true);
                this.modules.push(ModuleCopy { binary, unit, id, code, has_constructor });
            }
            this.modules_of[binary] = first..this.modules.len();
            if let Some(sample) = non_rdc {
                this.non_rdc.push(NonRdcFile { binary, unit, sample });
            }
            for (EmbeddedLink { ids, may_be_several, .. }, code) in links {
                for id in &ids {
                    this.link_for.entry(id.clone()).or_default().entry(binary).or_insert(this.links.len());
                }
                let planned_targets = unit.bytes.stub_targets().iter().filter_map(|target| target.cuda()).collect();
                let ids = ids.into_iter().collect();
                this.links.push(Link { binary, unit, ids, may_be_several, code, planned_targets });
            }
        }
        Ok(this)
    }

    pub fn link_in(&self, binary: usize, id: &ModuleId) -> Option<usize> {
        self.link_for.get(id)?.get(&binary).copied()
    }

    pub fn copy_in(&self, binary: usize, id: &ModuleId) -> Option<usize> {
        let copies = self.copies.get(id)?;
        copies.binary_search_by_key(&binary, |&copy| self.modules[copy].binary).ok().map(|position| copies[position])
    }

    /// The copies that have a constructor.
    pub fn hosts_of(&self, id: &ModuleId) -> impl Iterator<Item = usize> + use<'_, 'a> {
        self.copies.get(id).into_iter().flatten().copied().filter(|&copy| self.modules[copy].has_constructor)
    }

    pub fn link_name(&self, link: usize) -> LinkName {
        let Link { binary, unit, .. } = &self.links[link];
        LinkName { location: unit.location.clone(), binary: self.paths[*binary].to_owned() }
    }

    /// Reads the image of each device link that a GPU would get, so that any damage to it shows in `unreadable`.
    pub fn decode_links_for(&self, gpu: Target, driver: Option<CudaVersion>) {
        for code in self.links.iter().filter_map(|link| link.code.as_ref()) {
            code.for_gpu(gpu, driver).and_then(|image| code.images[image].readable_code());
        }
    }

    /// The images that had to be read, and could not be.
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

/// Damage to GPU code does not stop a load, and so is only a doubt.
fn contents(unit: &Unit, wants_non_rdc: bool) -> Result<Result<FileContents<'_>, Unknown>, InputError> {
    let elf = match unit.elf() {
        Ok(Some(elf)) if cuda::has_code_without_sections(&elf) => {
            return Ok(Err(Unknown::NoSections(unit.location.clone())));
        }
        Ok(Some(elf)) if cuda::has_modules(&elf) || wants_non_rdc && cuda::has_finished_code(&elf) => elf,
        // Host LTO has yet to write its sections, but its constructor will run.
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
