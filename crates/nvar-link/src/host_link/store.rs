//! Parses input files as a host linker sees them. Each file is parsed once, however many commands the fix search tries.

use std::cell::{OnceCell, RefCell};
use std::io::ErrorKind;
use std::ops::Index;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bstr::BStr;
use hashbrown::HashMap;
use nvar_formats::archive::Archive;
use nvar_formats::elf::{Dynamic, Elf, LibrarySymbol};
use nvar_formats::script::{StubCommand, parse_stub};
use nvar_formats::{Binding, Error, FileKind, Linkable, LtoKind, Machine, ObjectSymbol};
use nvar_input::{
    AtLocation, Bytes, FileSystem, InputCause, InputError, InputFile, Location, Role, Unit, Unknown, is_foreign_elf,
};
use typed_arena::Arena;

use crate::problem::{HostLinkError, Problem};

/// Owns the bytes that all the names in a simulation borrow from.
#[derive(Default)]
pub struct BytesArena(Arena<Bytes>);

/// The kinds of LTO object that the linker can compile.
#[derive(Clone, Copy)]
pub(super) struct LtoSupport {
    pub(super) gcc: bool,
    pub(super) llvm: bool,
}

/// The cache of parsed input files, by path.
pub(super) struct Store<'a> {
    pub(super) files: &'a dyn FileSystem,
    arena: &'a BytesArena,
    lto: LtoSupport,
    parsed: RefCell<HashMap<PathBuf, ParsedFile<'a>>>,
}

/// What an input file or an archive member turned out to be.
#[derive(Clone)]
pub(super) enum ParsedFile<'a> {
    Object(Rc<ObjectFile<'a>>),
    Library(Rc<SharedFile<'a>>),
    Archive(Rc<ArchiveFile<'a>>),
    Script(Rc<Vec<StubCommand<'a>>>),
    Empty,
    /// An ELF file of another class, or for a processor that is not a supported host.
    Foreign,
    /// A file that cannot be read. The problem is an error if every linker would reject the file too.
    Bad(Problem),
}

/// A relocatable object. For an LTO object that the linker can compile, `code` has only the LTO symbol table.
pub(super) struct ObjectFile<'a> {
    pub(super) unit: Unit,
    pub(super) code: Linkable<'a>,
}

/// A shared library.
pub(super) struct SharedFile<'a> {
    pub(super) unit: Unit,
    pub(super) soname: Option<&'a BStr>,
    /// The DT_NEEDED entries.
    pub(super) needed: Vec<&'a BStr>,
    /// The RUNPATH, or else the RPATH.
    pub(super) search_path: Option<&'a BStr>,
    pub(super) symbols: Vec<LibrarySymbol<'a>>,
}

/// A static library.
pub(super) struct ArchiveFile<'a> {
    /// The objects between `--start-lib` and `--end-lib` form an archive without a path.
    pub(super) path: Option<PathBuf>,
    /// The symbol index, if the archive has one.
    pub(super) index: Option<Vec<(&'a BStr, MemberId)>>,
    pub(super) members: Vec<Member<'a>>,
}

/// The position of a member in its archive.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct MemberId(usize);

/// An archive member. It is parsed on first use, because a linker that searches the index never sees damage in the
/// members that it does not extract.
pub(super) struct Member<'a> {
    pub(super) location: Location,
    bytes: &'a Bytes,
    lto: LtoSupport,
    parsed: OnceCell<ParsedFile<'a>>,
}

impl<'a> Store<'a> {
    pub(super) fn new(files: &'a dyn FileSystem, arena: &'a BytesArena, lto: LtoSupport) -> Self {
        Self { files, arena, lto, parsed: RefCell::default() }
    }

    /// Moves bytes into the arena, so that names can borrow from them.
    pub(super) fn keep(&self, bytes: Bytes) -> &'a Bytes {
        self.arena.0.alloc(bytes)
    }

    pub(super) fn get(&self, path: &Path) -> ParsedFile<'a> {
        if let Some(parsed) = self.parsed.borrow().get(path) {
            return parsed.clone();
        }
        match self.files.read(path) {
            Ok(bytes) => self.put(path, bytes),
            Err(error) => ParsedFile::Bad(read_problem(&error, path)),
        }
    }

    /// Parses `bytes` as the contents of `path`, which need not exist.
    pub(super) fn put(&self, path: &Path, bytes: Bytes) -> ParsedFile<'a> {
        let (location, bytes) = (Location::file(path), self.keep(bytes));
        let parsed = match FileKind::of(bytes) {
            FileKind::Empty => ParsedFile::Empty,
            FileKind::Archive => match self.parse_archive(&location, bytes) {
                Ok(archive) => ParsedFile::Archive(Rc::new(archive)),
                Err(error) => ParsedFile::Bad(Unknown::Input(error).into()),
            },
            // A linker reads any file that it does not recognise as a linker script.
            FileKind::Other | FileKind::Ptx | FileKind::Fatbin => match parse_stub(bytes) {
                Ok(commands) => ParsedFile::Script(Rc::new(commands)),
                Err(Error::Damaged(cause)) => ParsedFile::Bad(HostLinkError::Unusable(location.error(cause)).into()),
                Err(error) => ParsedFile::Bad(format_problem(&error, &location)),
            },
            _ => ParsedFile::of_binary(&location, bytes, self.lto),
        };
        self.parsed.borrow_mut().insert(path.to_owned(), parsed.clone());
        parsed
    }

    fn parse_archive(&self, location: &Location, bytes: &'a Bytes) -> Result<ArchiveFile<'a>, InputError> {
        let archive = Archive::parse(bytes).at(location)?;
        let mut index = None;
        if archive.has_index {
            let symbols = archive.indexed_symbols().at(location)?;
            index = Some(symbols.into_iter().map(|(name, member)| (name, MemberId(member))).collect());
        }
        let file = InputFile::of_archive(self.files, &location.file, bytes, &archive)?;
        let members = file.objects().into_iter().map(|(location, bytes)| Member {
            location,
            bytes: self.keep(bytes.clone()),
            lto: self.lto,
            parsed: OnceCell::new(),
        });
        Ok(ArchiveFile { path: Some(location.file.clone()), index, members: members.collect() })
    }
}

/// A file that cannot be read fails the link, unless it is a pipe or a device: the linker reads those, and nvar must not.
pub(super) fn read_problem(error: &std::io::Error, path: &Path) -> Problem {
    let located = Location::file(path).error(InputCause::other(error));
    match error.kind() {
        ErrorKind::Unsupported => Unknown::Input(located).into(),
        _ => HostLinkError::Unusable(located).into(),
    }
}

/// Every linker rejects a truncated file. Whether a linker notices any other damage is unknown.
fn format_problem(error: &Error, location: &Location) -> Problem {
    let located = location.error(InputCause::other(error));
    match error {
        Error::Truncated(_) => HostLinkError::Unusable(located).into(),
        _ => Unknown::Input(located).into(),
    }
}

impl<'a> ParsedFile<'a> {
    fn of_binary(location: &Location, bytes: &'a Bytes, lto: LtoSupport) -> Self {
        let parsed = if is_foreign_elf(bytes) {
            Ok(Self::Foreign)
        } else if Elf::is_linked(bytes) {
            SharedFile::parse(location, bytes).map(Rc::new).map(Self::Library)
        } else {
            ObjectFile::parse(location, bytes, lto).map(Rc::new).map(Self::Object)
        };
        parsed.unwrap_or_else(|error| Self::Bad(format_problem(&error, location)))
    }

    /// Whether the file is compatible with a link for `machine`. An archive's first member decides for the archive.
    pub(super) fn is_for(&self, machine: Machine) -> bool {
        match self {
            Self::Object(object) => object.code.machine == machine,
            Self::Library(library) => library.unit.machine == Some(machine),
            Self::Archive(archive) => archive.members.first().is_none_or(|first| first.parsed().is_for(machine)),
            Self::Foreign => false,
            Self::Script(_) | Self::Empty | Self::Bad(_) => true,
        }
    }
}

impl<'a> ObjectFile<'a> {
    fn parse(location: &Location, bytes: &'a Bytes, lto: LtoSupport) -> nvar_formats::Result<Self> {
        let code = Linkable::parse(bytes, |kind| if kind == LtoKind::Llvm { lto.llvm } else { lto.gcc })?;
        if code.is_slim() {
            return Err(Error::unsupported(InputCause::SlimLto));
        }
        let role = if location.member.is_some() { Role::Member } else { Role::Object };
        Ok(Self { unit: Unit::new(location.clone(), role, code.machine, bytes.clone()), code })
    }

    /// Returns the definitions that are not local.
    pub(super) fn definitions(&self) -> impl Iterator<Item = &ObjectSymbol<'a>> {
        self.code.symbols.iter().filter(|symbol| symbol.is_defined() && symbol.binding != Binding::Local)
    }

    pub(super) fn is_lto(&self) -> bool {
        self.code.intermediate.is_some()
    }
}

impl<'a> SharedFile<'a> {
    fn parse(location: &Location, bytes: &'a Bytes) -> nvar_formats::Result<Self> {
        let dynamic = Dynamic::parse(bytes)?;
        if dynamic.is_program() {
            return Err(Error::unsupported(InputCause::Program));
        }
        Ok(Self {
            unit: Unit::new(location.clone(), Role::SharedLibrary, dynamic.machine(), bytes.clone()),
            soname: dynamic.soname()?,
            needed: dynamic.needed()?,
            search_path: dynamic.runpath()?.or(dynamic.rpath()?),
            symbols: dynamic.linker_symbols()?,
        })
    }

    pub(super) fn definitions(&self) -> impl Iterator<Item = &LibrarySymbol<'a>> {
        self.symbols.iter().filter(|each| each.symbol.is_defined())
    }

    pub(super) fn path(&self) -> &Path {
        &self.unit.location.file
    }
}

impl<'a> ArchiveFile<'a> {
    pub(super) fn of_objects(objects: Vec<Rc<ObjectFile<'a>>>, store: &Store<'a>) -> Self {
        let mut index = Vec::new();
        for (position, object) in objects.iter().enumerate() {
            index.extend(object.definitions().map(|symbol| (symbol.name, MemberId(position))));
        }
        let member = |object: Rc<ObjectFile<'a>>| Member {
            location: object.unit.location.clone(),
            bytes: store.keep(object.unit.bytes.clone()),
            lto: store.lto,
            parsed: OnceCell::from(ParsedFile::Object(object)),
        };
        Self { path: None, index: Some(index), members: objects.into_iter().map(member).collect() }
    }

    /// Returns what the members' own symbol tables define, whatever the index says.
    pub(super) fn definitions(&self) -> impl Iterator<Item = (&'a BStr, &Location)> {
        let objects = self.members.iter().filter_map(Member::object);
        objects.flat_map(|object| object.definitions().map(|symbol| (symbol.name, &object.unit.location)))
    }
}

impl<'a> Index<MemberId> for ArchiveFile<'a> {
    type Output = Member<'a>;

    fn index(&self, id: MemberId) -> &Member<'a> {
        &self.members[id.0]
    }
}

impl<'a> Member<'a> {
    /// Parses the member. One that is neither ELF nor bitcode counts as `Empty`.
    pub(super) fn parsed(&self) -> &ParsedFile<'a> {
        self.parsed.get_or_init(|| match FileKind::of(self.bytes) {
            FileKind::Elf | FileKind::Bitcode => ParsedFile::of_binary(&self.location, self.bytes, self.lto),
            _ => ParsedFile::Empty,
        })
    }

    pub(super) fn object(&self) -> Option<&Rc<ObjectFile<'a>>> {
        if let ParsedFile::Object(object) = self.parsed() { Some(object) } else { None }
    }
}
