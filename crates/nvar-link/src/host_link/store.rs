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
use nvar_formats::{Binding, Error, FileKind, Intermediate, Linkable, Machine};
use typed_arena::Arena;

use crate::files::{Unit, is_foreign_elf};
use crate::obstacles::Obstacle;
use crate::{AtPlace, Bytes, FileSystem, HostDoubt, HostFault, InputError, Place, Role, archive_members};

/// Keeps the bytes that all names in a simulation borrow from.
#[derive(Default)]
pub struct Shelf(Arena<Bytes>);

/// The kinds of intermediate code that the linker can compile.
#[derive(Clone, Copy)]
pub(super) struct LtoSupport {
    pub(super) gcc: bool,
    pub(super) llvm: bool,
}

pub(super) struct Store<'a> {
    pub(super) files: &'a dyn FileSystem,
    shelf: &'a Shelf,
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
    Bad(Flaw),
}

#[derive(Clone)]
pub(super) enum Flaw {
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
    pub(super) own_path: Option<&'a BStr>,
    pub(super) symbols: Vec<LibrarySymbol<'a>>,
}

pub(super) struct Members<'a> {
    pub(super) path: PathBuf,
    /// Each name with the position of its member.
    pub(super) index: Option<Vec<(&'a BStr, usize)>>,
    pub(super) list: Vec<Member<'a>>,
}

pub(super) struct Member<'a> {
    pub(super) place: Place,
    bytes: &'a Bytes,
    lto: LtoSupport,
    content: OnceCell<Content<'a>>,
}

impl<'a> Store<'a> {
    pub(super) fn new(files: &'a dyn FileSystem, shelf: &'a Shelf, lto: LtoSupport) -> Self {
        Self { files, shelf, lto, known: RefCell::default() }
    }

    pub(super) fn keep(&self, bytes: Bytes) -> &'a Bytes {
        self.shelf.0.alloc(bytes)
    }

    pub(super) fn get(&self, path: &Path) -> Content<'a> {
        if let Some(content) = self.known.borrow().get(path) {
            return content.clone();
        }
        match self.files.read(path) {
            Ok(bytes) => self.put(path, bytes),
            Err(error) => Content::Bad(Flaw::of_reading(&error, path)),
        }
    }

    /// Also for a file that does not exist yet.
    pub(super) fn put(&self, path: &Path, bytes: Bytes) -> Content<'a> {
        let (place, bytes) = (Place::file(path), self.keep(bytes));
        let content = match FileKind::of(bytes) {
            FileKind::Empty => Ok(Content::Empty),
            FileKind::Archive => self.members(path, bytes).map(|members| Content::Archive(Rc::new(members))),
            FileKind::Other | FileKind::Ptx | FileKind::Fatbin => match parse_stub(bytes) {
                Ok(commands) => Ok(Content::Script(Rc::new(commands))),
                Err(Error::Damaged(cause)) => Err(Flaw::Fatal(InputError { place, cause })),
                Err(error) => Err(Flaw::of(error, &place)),
            },
            _ => Ok(Content::of_binary(&place, bytes, self.lto)),
        };
        let content = content.unwrap_or_else(Content::Bad);
        self.known.borrow_mut().insert(path.to_owned(), content.clone());
        content
    }

    /// A linker that goes by the index never sees damage to the members that it leaves.
    fn members(&self, path: &Path, bytes: &'a Bytes) -> Result<Members<'a>, Flaw> {
        let place = Place::file(path);
        let archive = Archive::parse(bytes).at(&place).map_err(Flaw::Unknown)?;
        let index =
            archive.has_index.then(|| archive.indexed_symbols()).transpose().at(&place).map_err(Flaw::Unknown)?;
        let members = archive_members(self.files, path, bytes, &archive).map_err(Flaw::Unknown)?;
        let list = members.into_iter().map(|member| Member {
            place: Place::member(path, &member.name),
            bytes: self.keep(member.bytes),
            lto: self.lto,
            content: OnceCell::new(),
        });
        Ok(Members { path: path.to_owned(), index, list: list.collect() })
    }
}

impl<'a> Content<'a> {
    fn of_binary(place: &Place, bytes: &'a Bytes, lto: LtoSupport) -> Self {
        let content = match Elf::is_linked(bytes) {
            _ if is_foreign_elf(bytes) => Ok(Self::Foreign),
            true => Library::read(place, bytes),
            false => Object::read(place, bytes, lto),
        };
        content.unwrap_or_else(|error| Self::Bad(Flaw::of(error, place)))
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

impl Flaw {
    /// The linker can read a pipe or a device, and nvar must not.
    pub(super) fn of_reading(error: &std::io::Error, path: &Path) -> Self {
        let at_place = InputError { place: Place::file(path), cause: error.to_string() };
        if error.kind() == ErrorKind::Unsupported { Self::Unknown(at_place) } else { Self::Fatal(at_place) }
    }

    fn of(error: Error, place: &Place) -> Self {
        let at_place = InputError { place: place.clone(), cause: error.to_string() };
        if let Error::Truncated(_) = error { Self::Fatal(at_place) } else { Self::Unknown(at_place) }
    }
}

impl From<Flaw> for Obstacle {
    fn from(flaw: Flaw) -> Self {
        match flaw {
            Flaw::Fatal(error) => HostFault::Unusable(error).into(),
            Flaw::Unknown(error) => HostDoubt::Input(error).into(),
        }
    }
}

impl<'a> Object<'a> {
    fn read(place: &Place, bytes: &'a Bytes, lto: LtoSupport) -> nvar_formats::Result<Content<'a>> {
        let code = match Linkable::of_intermediate(bytes)? {
            Some(code) if if code.intermediate == Some(Intermediate::Llvm) { lto.llvm } else { lto.gcc } => code,
            _ => Linkable::of_code(bytes)?,
        };
        if code.is_slim() {
            return Err(Error::unsupported("it holds only GCC's LTO code, and this link does not run GCC's plugin"));
        }
        let role = if place.member.is_some() { Role::Member } else { Role::Object };
        Ok(Content::Object(Rc::new(Self { unit: Unit::new(place.clone(), role, code.machine, bytes.clone()), code })))
    }
}

impl<'a> Library<'a> {
    fn read(place: &Place, bytes: &'a Bytes) -> nvar_formats::Result<Content<'a>> {
        let dynamic = Dynamic::parse(bytes)?;
        if dynamic.is_program() {
            return Err(Error::unsupported("it is a program"));
        }
        Ok(Content::Library(Rc::new(Self {
            unit: Unit::new(place.clone(), Role::SharedLibrary, dynamic.machine(), bytes.clone()),
            soname: dynamic.soname()?,
            needed: dynamic.needed()?,
            own_path: dynamic.runpath()?.or(dynamic.rpath()?),
            symbols: dynamic.linker_symbols()?,
        })))
    }

    pub(super) fn definitions(&self) -> impl Iterator<Item = &LibrarySymbol<'a>> {
        self.symbols.iter().filter(|each| each.symbol.is_defined())
    }

    pub(super) fn path(&self) -> &Path {
        &self.unit.place.file
    }
}

impl<'a> Members<'a> {
    /// By the members' own tables.
    pub(super) fn definitions(&self) -> impl Iterator<Item = (&'a BStr, &Place)> {
        self.list.iter().filter_map(Member::object).flat_map(|object| {
            let defined =
                object.code.symbols.iter().filter(|symbol| symbol.is_defined() && symbol.binding != Binding::Local);
            defined.map(|symbol| (symbol.name, &object.unit.place))
        })
    }
}

impl<'a> Member<'a> {
    /// `Empty` for whatever is no object.
    pub(super) fn content(&self) -> &Content<'a> {
        self.content.get_or_init(|| match FileKind::of(self.bytes) {
            FileKind::Elf | FileKind::Bitcode => Content::of_binary(&self.place, self.bytes, self.lto),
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
