//! Input files as a host linker sees them. Each is read once, however many trial commands use it.

use std::cell::{OnceCell, RefCell};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bstr::BStr;
use hashbrown::HashMap;
use nvar_formats::archive::Archive;
use nvar_formats::elf::{Dynamic, Elf, LibrarySymbol};
use nvar_formats::script::{StubCommand, parse_stub};
use nvar_formats::{Binding, Error, FileKind, Linkable, LtoKind, Machine};
use nvar_input::{
    AtLocation, Bytes, FileSystem, InputCause, InputError, InputFile, Location, Role, Unit, Unknown, is_foreign_elf,
};
use typed_arena::Arena;

use crate::problem::{HostLinkError, Problem};

/// Keeps the bytes that all names in a simulation borrow from.
#[derive(Default)]
pub struct BytesArena(Arena<Bytes>);

/// The kinds of intermediate code that the linker can compile.
#[derive(Clone, Copy)]
pub(super) struct LtoSupport {
    pub(super) gcc: bool,
    pub(super) llvm: bool,
}

pub(super) struct Store<'a> {
    pub(super) files: &'a dyn FileSystem,
    arena: &'a BytesArena,
    lto: LtoSupport,
    known: RefCell<HashMap<PathBuf, Content<'a>>>,
}

#[derive(Clone)]
pub(super) enum Content<'a> {
    Object(Rc<Object<'a>>),
    Library(Rc<Library<'a>>),
    Archive(Rc<Members<'a>>),
    Script(Rc<Vec<StubCommand<'a>>>),
    Empty,
    /// ELF for a processor that is no supported host, or of another class.
    Foreign,
    Bad(BadInput),
}

#[derive(Clone)]
pub(super) enum BadInput {
    /// Every linker stops at it.
    Fatal(InputError),
    Unknown(InputError),
}

pub(super) struct Object<'a> {
    pub(super) unit: Unit,
    pub(super) code: Linkable<'a>,
}

pub(super) struct Library<'a> {
    pub(super) unit: Unit,
    pub(super) soname: Option<&'a BStr>,
    pub(super) needed: Vec<&'a BStr>,
    pub(super) search_path: Option<&'a BStr>,
    pub(super) symbols: Vec<LibrarySymbol<'a>>,
}

pub(super) struct Members<'a> {
    pub(super) path: PathBuf,
    /// Each name with the position of its member.
    pub(super) index: Option<Vec<(&'a BStr, usize)>>,
    pub(super) list: Vec<Member<'a>>,
}

pub(super) struct Member<'a> {
    pub(super) location: Location,
    bytes: &'a Bytes,
    lto: LtoSupport,
    content: OnceCell<Content<'a>>,
}

impl<'a> Store<'a> {
    pub(super) fn new(files: &'a dyn FileSystem, arena: &'a BytesArena, lto: LtoSupport) -> Self {
        Self { files, arena, lto, known: RefCell::default() }
    }

    pub(super) fn keep(&self, bytes: Bytes) -> &'a Bytes {
        self.arena.0.alloc(bytes)
    }

    pub(super) fn get(&self, path: &Path) -> Content<'a> {
        if let Some(content) = self.known.borrow().get(path) {
            return content.clone();
        }
        match self.files.read(path) {
            Ok(bytes) => self.put(path, bytes),
            Err(error) => Content::Bad(BadInput::of_reading(&error, path)),
        }
    }

    /// Also for a file that does not exist yet.
    pub(super) fn put(&self, path: &Path, bytes: Bytes) -> Content<'a> {
        let (location, bytes) = (Location::file(path), self.keep(bytes));
        let content = match FileKind::of(bytes) {
            FileKind::Empty => Ok(Content::Empty),
            FileKind::Archive => self.members(path, bytes).map(|members| Content::Archive(Rc::new(members))),
            FileKind::Other | FileKind::Ptx | FileKind::Fatbin => match parse_stub(bytes) {
                Ok(commands) => Ok(Content::Script(Rc::new(commands))),
                Err(Error::Damaged(cause)) => Err(BadInput::Fatal(location.error(cause))),
                Err(error) => Err(BadInput::of(error, &location)),
            },
            _ => Ok(Content::of_binary(&location, bytes, self.lto)),
        };
        let content = content.unwrap_or_else(Content::Bad);
        self.known.borrow_mut().insert(path.to_owned(), content.clone());
        content
    }

    /// A linker that goes by the index never sees damage to the members that it leaves.
    fn members(&self, path: &Path, bytes: &'a Bytes) -> Result<Members<'a>, BadInput> {
        let location = Location::file(path);
        let archive = Archive::parse(bytes).at(&location).map_err(BadInput::Unknown)?;
        let index = archive
            .has_index
            .then(|| archive.indexed_symbols())
            .transpose()
            .at(&location)
            .map_err(BadInput::Unknown)?;
        let file = InputFile::of_archive(self.files, path, bytes, &archive).map_err(BadInput::Unknown)?;
        let list = file.objects().into_iter().map(|(location, bytes)| Member {
            location,
            bytes: self.keep(bytes.clone()),
            lto: self.lto,
            content: OnceCell::new(),
        });
        Ok(Members { path: path.to_owned(), index, list: list.collect() })
    }
}

impl<'a> Content<'a> {
    fn of_binary(location: &Location, bytes: &'a Bytes, lto: LtoSupport) -> Self {
        let content = match Elf::is_linked(bytes) {
            _ if is_foreign_elf(bytes) => Ok(Self::Foreign),
            true => Library::read(location, bytes),
            false => Object::read(location, bytes, lto),
        };
        content.unwrap_or_else(|error| Self::Bad(BadInput::of(error, location)))
    }

    /// For an archive, that of its first object.
    pub(super) fn is_for(&self, machine: Machine) -> bool {
        match self {
            Self::Object(object) => object.code.machine == machine,
            Self::Library(library) => library.unit.machine == Some(machine),
            Self::Archive(members) => members.list.first().is_none_or(|first| first.content().is_for(machine)),
            Self::Foreign => false,
            Self::Script(_) | Self::Empty | Self::Bad(_) => true,
        }
    }
}

impl BadInput {
    /// The linker can read a pipe or a device, and nvar must not.
    pub(super) fn of_reading(error: &std::io::Error, path: &Path) -> Self {
        let at_location = InputError { location: Location::file(path), cause: InputCause::other(error) };
        if error.kind() == ErrorKind::Unsupported { Self::Unknown(at_location) } else { Self::Fatal(at_location) }
    }

    fn of(error: Error, location: &Location) -> Self {
        let at_location = InputError { location: location.clone(), cause: InputCause::other(&error) };
        if let Error::Truncated(_) = error { Self::Fatal(at_location) } else { Self::Unknown(at_location) }
    }
}

impl From<BadInput> for Problem {
    fn from(bad_input: BadInput) -> Self {
        match bad_input {
            BadInput::Fatal(error) => HostLinkError::Unusable(error).into(),
            BadInput::Unknown(error) => Unknown::Input(error).into(),
        }
    }
}

impl<'a> Object<'a> {
    fn read(location: &Location, bytes: &'a Bytes, lto: LtoSupport) -> nvar_formats::Result<Content<'a>> {
        let code = match Linkable::of_lto(bytes)? {
            Some(code) if if code.intermediate == Some(LtoKind::Llvm) { lto.llvm } else { lto.gcc } => code,
            _ => Linkable::of_code(bytes)?,
        };
        if code.is_slim() {
            return Err(Error::unsupported(InputCause::SlimLto));
        }
        let role = if location.member.is_some() { Role::Member } else { Role::Object };
        Ok(Content::Object(Rc::new(Self {
            unit: Unit::new(location.clone(), role, code.machine, bytes.clone()),
            code,
        })))
    }
}

impl<'a> Library<'a> {
    fn read(location: &Location, bytes: &'a Bytes) -> nvar_formats::Result<Content<'a>> {
        let dynamic = Dynamic::parse(bytes)?;
        if dynamic.is_program() {
            return Err(Error::unsupported(InputCause::Program));
        }
        Ok(Content::Library(Rc::new(Self {
            unit: Unit::new(location.clone(), Role::SharedLibrary, dynamic.machine(), bytes.clone()),
            soname: dynamic.soname()?,
            needed: dynamic.needed()?,
            search_path: dynamic.runpath()?.or(dynamic.rpath()?),
            symbols: dynamic.linker_symbols()?,
        })))
    }

    pub(super) fn definitions(&self) -> impl Iterator<Item = &LibrarySymbol<'a>> {
        self.symbols.iter().filter(|each| each.symbol.is_defined())
    }

    pub(super) fn path(&self) -> &Path {
        &self.unit.location.file
    }
}

impl<'a> Members<'a> {
    /// By the members' own tables.
    pub(super) fn definitions(&self) -> impl Iterator<Item = (&'a BStr, &Location)> {
        self.list.iter().filter_map(Member::object).flat_map(|object| {
            let defined =
                object.code.symbols.iter().filter(|symbol| symbol.is_defined() && symbol.binding != Binding::Local);
            defined.map(|symbol| (symbol.name, &object.unit.location))
        })
    }
}

impl<'a> Member<'a> {
    /// `Empty` for whatever is no object.
    pub(super) fn content(&self) -> &Content<'a> {
        self.content.get_or_init(|| match FileKind::of(self.bytes) {
            FileKind::Elf | FileKind::Bitcode => Content::of_binary(&self.location, self.bytes, self.lto),
            _ => Content::Empty,
        })
    }

    pub(super) fn is_intermediate(&self) -> bool {
        self.object().is_some_and(|object| object.code.intermediate.is_some())
    }

    pub(super) fn object(&self) -> Option<&Rc<Object<'a>>> {
        if let Content::Object(object) = self.content() { Some(object) } else { None }
    }
}
