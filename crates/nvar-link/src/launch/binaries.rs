//! The modules, device links and other CUDA code of all binaries. Each is known by its position in these lists.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bstr::BString;
use hashbrown::HashMap;
use indexmap::IndexSet;
use nvar_formats::SymbolState;
use nvar_formats::cuda::CudaVersion;
use nvar_formats::cuda::{self, Contents, DeviceCode, HeldLink, HeldModule, Layout, ModuleId, ModuleSymbol, Target};

use super::code::Code;
use super::outcome::{LaunchDoubt, LinkName};
use super::output::{Output, all_units};
use crate::files::Unit;
use crate::gpu::{called_modules, has_hidden_module};
use crate::loader::Scope;
use crate::{AtPlace, InputError, try_map_in_order};

#[derive(Default)]
pub(super) struct Binaries<'a> {
    pub(super) paths: Vec<&'a Path>,
    pub(super) with_code: IndexSet<usize>,
    /// Some binary's code could not be listed, and its constructors may call any link.
    pub(super) has_unread: bool,
    pub(super) modules: Vec<Module<'a>>,
    pub(super) links: Vec<Link<'a>>,
    pub(super) whole: Vec<Whole<'a>>,
    /// By binary.
    pub(super) modules_of: Vec<Range<usize>>,
    /// In the order of their binaries.
    copies: HashMap<ModuleId, Vec<usize>>,
    /// The link that covers a module in a binary.
    pub(super) link_for: HashMap<ModuleId, HashMap<usize, usize>>,
}

/// One copy of a module.
pub(super) struct Module<'a> {
    pub(super) binary: usize,
    /// The binary, or the object that will be part of it.
    pub(super) unit: &'a Unit,
    pub(super) id: ModuleId,
    pub(super) code: Option<Code<'a>>,
    pub(super) has_constructor: bool,
}

/// A file with CUDA code that was compiled without `-dc`.
pub(super) struct Whole<'a> {
    pub(super) binary: usize,
    pub(super) unit: &'a Unit,
    /// Its first fatbin with an image, which tells the toolkit that built it.
    pub(super) sample: Option<Code<'a>>,
}

pub(super) struct Link<'a> {
    pub(super) binary: usize,
    pub(super) unit: &'a Unit,
    pub(super) ids: IndexSet<ModuleId>,
    pub(super) may_be_several: bool,
    pub(super) code: Option<Code<'a>>,
    /// Those of a link that nvcc has yet to make, and that so has no code.
    pub(super) planned_targets: Vec<Target>,
}

impl<'a> Binaries<'a> {
    pub(super) fn read(
        scope: &'a Scope<'a>,
        output: Option<&'a Output<'a>>,
        wants_whole: bool,
        doubts: &mut IndexSet<LaunchDoubt>,
    ) -> Result<Self, InputError> {
        let units = all_units(scope, output);
        let paths = scope.tables.iter().map(|(unit, _)| &*unit.place.file).chain(output.map(|output| output.path));
        Self::of_units(paths.collect(), &units, wants_whole, doubts)
    }

    /// Each unit comes with the position of its binary among `paths`.
    pub(super) fn of_units(
        paths: Vec<&'a Path>,
        units: &[(usize, &'a Unit)],
        wants_whole: bool,
        doubts: &mut IndexSet<LaunchDoubt>,
    ) -> Result<Self, InputError> {
        let mut this = Self { paths, ..Self::default() };
        this.modules_of.resize(this.paths.len(), 0..0);

        for (&(binary, unit), contents) in
            units.iter().zip(try_map_in_order(units, |&(_, unit)| contents(unit, wants_whole))?)
        {
            let Contents { modules, links, whole } = contents.unwrap_or_else(|doubt| {
                doubts.insert(doubt);
                this.has_unread = true;
                Contents::default()
            });
            if modules.is_empty() && links.is_empty() && whole.is_empty() {
                continue;
            }
            this.with_code.insert(binary);
            let code = |images| Code::new(&unit.bytes, images);
            let first =
                if this.modules_of[binary].is_empty() { this.modules.len() } else { this.modules_of[binary].start };
            for HeldModule { id, images, has_constructor } in modules {
                doubts.extend(has_constructor.is_none().then(|| LaunchDoubt::Constructors(unit.place.clone())));
                this.copies.entry(id.clone()).or_default().push(this.modules.len());
                let has_constructor = has_constructor.unwrap_or(true);
                this.modules.push(Module { binary, unit, id, code: images.map(code), has_constructor });
            }
            this.modules_of[binary] = first..this.modules.len();
            if !whole.is_empty() {
                this.whole.push(Whole {
                    binary,
                    unit,
                    sample: whole.into_iter().find(|images| !images.is_empty()).map(code),
                });
            }
            for HeldLink { ids, images, may_be_several } in links {
                for id in &ids {
                    this.link_for.entry(id.clone()).or_default().entry(binary).or_insert(this.links.len());
                }
                let planned_targets = unit.bytes.planned_targets().iter().filter_map(|target| target.cuda()).collect();
                let (ids, code) = (ids.into_iter().collect(), images.map(code));
                this.links.push(Link { binary, unit, ids, may_be_several, code, planned_targets });
            }
        }
        Ok(this)
    }

    pub(super) fn link_in(&self, binary: usize, id: &ModuleId) -> Option<usize> {
        self.link_for.get(id)?.get(&binary).copied()
    }

    pub(super) fn copy_in(&self, binary: usize, id: &ModuleId) -> Option<usize> {
        let copies = self.copies.get(id)?;
        copies.binary_search_by_key(&binary, |&copy| self.modules[copy].binary).ok().map(|position| copies[position])
    }

    /// The copies that have a constructor.
    pub(super) fn hosts_of(&self, id: &ModuleId) -> impl Iterator<Item = usize> + use<'_, 'a> {
        self.copies.get(id).into_iter().flatten().copied().filter(|&copy| self.modules[copy].has_constructor)
    }

    pub(super) fn link_name(&self, link: usize) -> LinkName {
        let Link { binary, unit, .. } = &self.links[link];
        LinkName { place: unit.place.clone(), binary: self.paths[*binary].to_owned() }
    }

    /// Reads the image of each device link that a GPU would get, so that any damage to it shows in `unreadable`.
    pub(super) fn decode_links_for(&self, gpu: Target, driver: Option<CudaVersion>) {
        for code in self.links.iter().filter_map(|link| link.code.as_ref()) {
            code.for_gpu(gpu, driver).and_then(|image| code.read(image));
        }
    }

    /// The images that had to be read, and could not be.
    pub(super) fn unreadable(&self) -> impl Iterator<Item = InputError> {
        let modules = self.modules.iter().filter_map(|module| Some((module.unit, module.code.as_ref()?)));
        let links = self.links.iter().filter_map(|link| Some((link.unit, link.code.as_ref()?)));

        let error =
            |(unit, code): (&Unit, &Code)| Some(InputError { place: unit.place.clone(), cause: code.error()?.clone() });
        modules.chain(links).filter_map(error)
    }
}

impl Module<'_> {
    pub(super) fn sample(&self) -> Option<&DeviceCode> {
        self.code.as_ref()?.sample()
    }

    pub(super) fn register_symbol(&self) -> BString {
        ModuleSymbol::Register(self.id.clone()).name()
    }
}

/// Damage to GPU code does not stop a load, and so is only a doubt.
fn contents(unit: &Unit, wants_whole: bool) -> Result<Result<Contents<'_>, LaunchDoubt>, InputError> {
    let elf = match unit.elf() {
        Ok(Some(elf)) if cuda::hides_contents(&elf) => return Ok(Err(LaunchDoubt::NoSections(unit.place.clone()))),
        Ok(Some(elf)) if cuda::has_modules(&elf) || wants_whole && cuda::has_finished_code(&elf) => elf,
        // Host LTO has yet to write its sections, but its constructor will run.
        _ if !unit.role.is_linked() && has_hidden_module(&unit.bytes) => {
            let calls = unit.linker_symbols()?.into_iter().filter(|symbol| symbol.state != SymbolState::Defined);
            let ids = calls.filter_map(|symbol| ModuleSymbol::parse(symbol.name)?.registered());
            let modules = ids.map(|id| HeldModule { id, images: None, has_constructor: Some(true) }).collect();
            return Ok(Ok(Contents { modules, ..Contents::default() }));
        }
        _ => return Ok(Ok(Contents::default())),
    };
    let called = called_modules(unit)?;
    let layout = unit.bytes.recall_own(|| Layout::of(&elf, &called).map(Arc::new).map_err(|error| error.to_string()));
    let contents = layout.at(&unit.place).and_then(|layout| Contents::of(&elf, &layout, &called).at(&unit.place));
    Ok(contents.map_err(LaunchDoubt::Unreadable))
}
