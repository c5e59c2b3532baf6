//! Parses a host linker's command line, in which the position of an option can matter.

use std::path::PathBuf;

use bstr::{BStr, BString, ByteSlice};
use nvar_formats::Machine;
use nvar_input::{FileSystem, Flavour, Unknown, as_path, path_bytes};

use super::ld_options::{self, find};
use super::request::{HostRequest, Item, OutputKind, PositionalFlags, Source, Symbolic};
use crate::command::arguments::{Arg, ArgumentId};
use crate::problem::Refusal;

/// Asks the linker whether it accepts an option, which is one argument or two. `None` means that it gave no answer.
pub(crate) type AcceptsOption<'a> = &'a dyn Fn(&[BString]) -> Option<bool>;

pub(crate) fn read_linker_line(
    mut args: &[Arg],
    flavour: Flavour,
    accepts: AcceptsOption,
    files: &dyn FileSystem,
) -> HostRequest {
    let mut parser = LdParser {
        request: HostRequest::default(),
        flavour,
        accepts,
        files,
        flags: PositionalFlags::default(),
        saved: Vec::new(),
        open_groups: 0,
        is_in_lib: false,
        overrides_defs: false,
    };
    while let [arg, rest @ ..] = args {
        args = rest;
        if !arg.value.starts_with(b"-") {
            parser.add(Source::File(as_path(&arg.value).into()), arg.argument);
            continue;
        }
        match split_option(&arg.value) {
            Some((name, Some(value))) => parser.read_option(&[&arg.value], name, value.as_bstr(), arg.argument),
            Some((name, None)) => {
                let Some((value, rest)) = args.split_first() else {
                    parser.refuse(Refusal::MissingValue(arg.value.clone()));
                    break;
                };
                args = rest;
                // A fix cannot move either argument alone, but the id still marks a `-L` directory as the user's.
                let argument = if name == "L" { arg.argument } else { None };
                parser.read_option(&[&arg.value, &value.value], name, value.value.as_bstr(), argument);
            }
            None if ld_options::is_compiler_option(&arg.value)
                && accepts(std::slice::from_ref(&arg.value)) == Some(false) =>
            {
                parser.refuse(Refusal::CompilerOption(arg.value.clone()))
            }
            None => parser.request.unknowns.push(Unknown::Option(arg.value.clone())),
        }
    }
    parser.finish()
}

/// Returns an option's name, and its value unless that is the next argument. Long names take one dash or two.
fn split_option(arg: &[u8]) -> Option<(&'static str, Option<&[u8]>)> {
    let is_long = arg.starts_with(b"--");
    let text = &arg[1 + usize::from(is_long)..];
    let (name, value) = text.split_once_str("=").map_or((text, None), |(name, value)| (name, Some(value)));
    let among = |lists: &[&'static str], name: &[u8]| lists.iter().find_map(|list| find(list, name));
    let valued = [ld_options::MODELLED_VALUED, ld_options::HARMLESS_VALUED];
    if let Some(flag) = among(&[ld_options::MODELLED_FLAGS, ld_options::HARMLESS_FLAGS], text) {
        return Some((flag, Some(b"")));
    }
    if let Some(flag) = find(ld_options::HARMLESS_OPTIONAL, name) {
        return Some((flag, Some(b"")));
    }
    if let Some(option) = among(&valued, name).filter(|option| option.len() > 1 || value.is_none()) {
        return Some((option, value));
    }
    // A value may be attached to these letters. After any other letter, the text may be an unknown long option.
    let (letter, value) = text.split_at_checked(1)?;
    let may_be_long = || ld_options::LONG_AFTER_U_OR_H.split_whitespace().any(|long| long.as_bytes().starts_with(name));
    let takes_value = b"lLOzRmo".contains(&letter[0]) || b"uh".contains(&letter[0]) && !may_be_long();
    if is_long || !(takes_value || value.starts_with(b"_")) {
        return None;
    }
    Some((among(&valued, letter)?, Some(value)))
}

struct LdParser<'a> {
    files: &'a dyn FileSystem,
    request: HostRequest,
    flavour: Flavour,
    accepts: AcceptsOption<'a>,
    flags: PositionalFlags,
    saved: Vec<PositionalFlags>,
    open_groups: usize,
    /// Whether a `--start-lib` has yet to be closed.
    is_in_lib: bool,
    /// Whether `--unresolved-symbols` cancels `-z defs`, whichever of the two comes first.
    overrides_defs: bool,
}

impl LdParser<'_> {
    /// Applies the option that the command spells as `written`, unless the linker rejects it or nvar cannot tell.
    fn read_option(&mut self, written: &[&BString], name: &str, value: &BStr, argument: Option<ArgumentId>) {
        let listed = if name == "z" { value.split_str("=").next().unwrap_or_default() } else { name.as_bytes() };
        let mut is_accepted = Some(true);
        if ld_options::depends_on_release(listed, self.flavour) {
            is_accepted = (self.accepts)(&Vec::from_iter(written.iter().copied().cloned()));
        }
        let is_modelled = is_accepted.is_some() && find(ld_options::unmodelled_in(self.flavour), listed).is_none();
        let text = || BString::from(bstr::join(" ", written));
        if is_accepted == Some(false) {
            self.refuse(Refusal::UnknownOption(text()));
        } else if !is_modelled || self.apply(name, value, argument).is_none() {
            self.request.unknowns.push(Unknown::Option(text()));
        }
    }

    /// Applies one option. Returns `None` if its value is not modelled.
    fn apply(&mut self, name: &str, value: &BStr, argument: Option<ArgumentId>) -> Option<()> {
        let path = || PathBuf::from(as_path(value));
        let request = &mut self.request;
        match name {
            "l" | "library" => self.add(Source::Library(value.into()), argument),
            "L" | "library-path" => {
                request.directories.push(path());
                request.user_directories.extend(argument.map(|_| path()));
            }
            "o" | "output" => request.output = Some(path()),
            "m" => request.machine = Some(machine_of(value)?),
            "z" => self.apply_keyword(value)?,
            // With a file rather than a directory, `-R` means `--just-symbols`.
            "R" if self.files.read(&path()).is_ok() => return None,
            "rpath" | "R" => request.rpath.push(value.into()),
            "enable-new-dtags" | "disable-new-dtags" => request.disable_new_dtags = name.starts_with("dis"),
            "h" | "soname" => request.soname = Some(value.into()),
            "rpath-link" => request.rpath_link.push(value.into()),
            "sysroot" => request.sysroot = (!matches!(&**value, b"" | b"/")).then(path),
            "I" | "dynamic-linker" | "no-dynamic-linker" => request.sets_dynamic_linker = true,
            "nostdlib" => request.nostdlib = true,
            "shared" | "Bshareable" => request.kind = OutputKind::Library,
            "pie" | "pic-executable" if request.kind == OutputKind::Library => return None,
            "pie" | "pic-executable" => request.kind = OutputKind::Pie,
            "no-pie" if request.kind == OutputKind::Pie => request.kind = OutputKind::Executable,
            "r" | "relocatable" => (request.kind, self.flags.only_archives) = (OutputKind::Object, true),
            "plugin" if value.contains_str("LLVMgold") => request.has_llvm_plugin = true,
            "plugin" if value.contains_str("lto_plugin") => request.has_gcc_plugin = true,
            "plugin" => return None,
            "gc-sections" | "no-gc-sections" => request.gc_sections = name == "gc-sections",
            "fatal-warnings" | "no-fatal-warnings" => request.fatal_warnings = name == "fatal-warnings",
            "error-execstack" | "no-error-execstack" => request.execstack.is_error = !name.starts_with("no-"),
            "warn-execstack" | "no-warn-execstack" => request.execstack.warns = Some(!name.starts_with("no-")),
            "warn-execstack-objects" => request.execstack.warns = None,
            "error-rwx-segments" | "no-error-rwx-segments" => request.rwx_segments.is_error = !name.starts_with("no-"),
            "warn-rwx-segments" | "no-warn-rwx-segments" => request.rwx_segments.warns = Some(!name.starts_with("no-")),
            "symbol-ordering-file" => drop(self.files.identity(&path()).ok()?),
            "start-lib" | "end-lib" => self.apply_lib(name == "start-lib"),
            _ => {
                self.apply_positional(name);
                self.apply_to_symbols(name, value)?;
            }
        }
        Some(())
    }

    fn apply_positional(&mut self, name: &str) {
        match name {
            "static" => {
                self.request.is_static |= self.request.items.is_empty() || self.flavour == Flavour::Gold;
                self.flags.only_archives = true;
            }
            "Bstatic" | "dn" | "non_shared" => self.flags.only_archives = true,
            "Bdynamic" | "dy" | "call_shared" => self.flags.only_archives = false,
            "as-needed" | "no-as-needed" => self.flags.as_needed = name == "as-needed",
            "whole-archive" | "no-whole-archive" => self.flags.whole_archive = name == "whole-archive",
            "push-state" => self.saved.push(self.flags),
            "pop-state" => match self.saved.pop() {
                Some(flags) => self.flags = flags,
                None => self.refuse(Refusal::Unbalanced { option: "--pop-state", partner: "--push-state" }),
            },
            "start-group" | "(" => {
                self.check_nesting("--start-group");
                self.open_groups += 1;
                if self.open_groups == 1 {
                    self.request.items.push(Item::StartGroup);
                }
            }
            "end-group" | ")" if self.open_groups > 0 => {
                self.open_groups -= 1;
                if self.open_groups == 0 {
                    self.request.items.push(Item::EndGroup);
                }
            }
            "end-group" | ")" if self.flavour != Flavour::Mold => {
                self.refuse(Refusal::Unbalanced { option: "--end-group", partner: "--start-group" })
            }
            _ => {}
        }
    }

    /// Applies `--start-lib` or `--end-lib`. The objects between them are linked only on demand, as archive members are.
    fn apply_lib(&mut self, is_start: bool) {
        if is_start {
            self.check_nesting("--start-lib");
        } else if !self.is_in_lib && self.flavour != Flavour::Mold {
            self.refuse(Refusal::Unbalanced { option: "--end-lib", partner: "--start-lib" });
        }
        if std::mem::replace(&mut self.is_in_lib, is_start) != is_start {
            self.request.items.push(if is_start { Item::StartLib } else { Item::EndLib });
        }
    }

    fn check_nesting(&mut self, option: &'static str) {
        if (self.open_groups > 0 || self.is_in_lib) && matches!(self.flavour, Flavour::Gold | Flavour::Lld) {
            self.refuse(Refusal::Nested(option));
        }
    }

    fn apply_to_symbols(&mut self, name: &str, value: &BStr) -> Option<()> {
        let request = &mut self.request;
        match name {
            "no-undefined" => request.checks_objects = Some(true),
            "allow-shlib-undefined" | "no-allow-shlib-undefined" => {
                request.checks_libraries = Some(name.starts_with("no-"));
            }
            "unresolved-symbols" => self.apply_policy(value)?,
            "warn-unresolved-symbols" | "error-unresolved-symbols" => {
                request.warns_unresolved = name.starts_with("warn");
            }
            "allow-multiple-definition" => request.allows_duplicates = true,
            "undefined-version" | "no-undefined-version" => {
                request.allows_undefined_versions = Some(!name.starts_with("no-"));
            }
            "E" | "export-dynamic" | "no-export-dynamic" => request.export_dynamic = !name.starts_with("no-"),
            "Bsymbolic" => request.symbolic = Symbolic::All,
            "Bsymbolic-functions" => request.symbolic = Symbolic::Functions,
            "version-script" => request.version_scripts.push(as_path(value).into()),
            "dynamic-list" => request.dynamic_lists.push(as_path(value).into()),
            "export-dynamic-symbol" => request.export_dynamic_symbols.push(value.into()),
            "exclude-libs" => request.exclude_libs.extend(value.split(|byte| b",:".contains(byte)).map(BString::from)),
            "e" | "entry" => request.entry = Some(value.into()),
            "u" | "undefined" => request.undefined.push(value.into()),
            "require-defined" => {
                request.undefined.push(value.into());
                request.required.push(value.into());
            }
            "defsym" => {
                let (name, _) = value.split_once_str("=").filter(|(_, number)| is_number(number))?;
                request.defsyms.push(name.into());
            }
            "wrap" => request.wrapped.push(value.into()),
            _ => {}
        }
        Some(())
    }

    /// Applies `--unresolved-symbols`, which in gold and mold affects only objects.
    fn apply_policy(&mut self, policy: &[u8]) -> Option<()> {
        let (objects, libraries) = match policy {
            b"ignore-all" => (false, false),
            b"report-all" => (true, true),
            b"ignore-in-object-files" => (false, true),
            b"ignore-in-shared-libs" => (true, false),
            _ => return None,
        };
        match (self.flavour, objects, libraries) {
            (Flavour::Gnu | Flavour::Lld, ..) => {
                (self.request.checks_objects, self.request.checks_libraries) = (Some(objects), Some(libraries));
            }
            (Flavour::Gold, false, true) => return None,
            (Flavour::Gold, true, true) => (self.request.checks_objects, self.overrides_defs) = (Some(true), false),
            (Flavour::Gold, ..) => self.overrides_defs = !objects,
            (Flavour::Mold, ..) => (self.overrides_defs, self.request.warns_unresolved) = (!objects, false),
        }
        Some(())
    }

    fn apply_keyword(&mut self, keyword: &[u8]) -> Option<()> {
        let name = keyword.split_str("=").next()?;
        match name {
            b"defs" | b"undefs" => self.request.checks_objects = Some(name == b"defs"),
            b"execstack" | b"noexecstack" => self.request.has_executable_stack = Some(name == b"execstack"),
            b"cet-report" if keyword.ends_with(b"=error") => return None,
            b"start-stop-gc" | b"nostart-stop-gc" if matches!(self.flavour, Flavour::Gnu | Flavour::Lld) => {
                self.request.start_stop_gc = Some(name == b"start-stop-gc");
            }
            b"muldefs" => self.request.allows_duplicates = true,
            b"text" | b"notext" => self.request.allows_text_relocations = Some(name == b"notext"),
            _ => {
                find(ld_options::HARMLESS_KEYWORDS, name)?;
            }
        }
        Some(())
    }

    fn add(&mut self, source: Source, argument: Option<ArgumentId>) {
        self.request.items.push(Item::Input { source, flags: self.flags, argument });
    }

    fn refuse(&mut self, refusal: Refusal) {
        self.request.refusals.push(refusal);
    }

    fn finish(mut self) -> HostRequest {
        if self.is_in_lib {
            self.request.items.push(Item::EndLib);
            if self.flavour == Flavour::Gold {
                self.refuse(Refusal::Unbalanced { option: "--start-lib", partner: "--end-lib" });
            }
        }
        if self.open_groups > 0 {
            self.request.items.push(Item::EndGroup);
            if self.flavour == Flavour::Gold {
                self.refuse(Refusal::Unbalanced { option: "--start-group", partner: "--end-group" });
            }
        }
        if self.overrides_defs {
            self.request.checks_objects = Some(false);
        }
        let expand_sysroot = |directory: &PathBuf| {
            let rest = path_bytes(directory).strip_prefix(b"=").or(path_bytes(directory).strip_prefix(b"$SYSROOT"));
            rest.map_or_else(|| directory.clone(), |rest| self.request.in_sysroot(rest))
        };
        HostRequest { directories: self.request.directories.iter().map(expand_sysroot).collect(), ..self.request }
    }
}

fn machine_of(emulation: &[u8]) -> Option<Machine> {
    Machine::from_triple(match emulation {
        b"elf_x86_64" => b"x86_64",
        b"aarch64linux" | b"aarch64elf" => b"aarch64",
        b"elf64lppc" => b"powerpc64le",
        _ => return None,
    })
}

fn is_number(text: &[u8]) -> bool {
    text.first().is_some_and(u8::is_ascii_digit) && text.iter().all(u8::is_ascii_alphanumeric)
}
