//! Models ROCm 5's hipcc, a Perl script that rewrites the command before it runs clang 15.
//!
//! That clang reads device code only from objects and from `-l` libraries, so the script unpacks each archive that is
//! named by path with `ar x`, and passes the members as objects. When ROCm 5 is no longer supported, this file can go,
//! together with the uses of `Clang::has_perl_hipcc` and the methods of `Clang` that single out clang 15.

use std::path::Path;
use std::sync::Arc;

use bstr::ByteSlice;
use hashbrown::HashMap;
use nvar_formats::FileKind;
use nvar_formats::archive::base_name;
use nvar_input::{System, Unknown, has_ending, path_bytes};

use super::files::Object;
use crate::command::Arg;
use crate::{ArgumentId, Command};

/// Recognises the script by its call of `ar`. `hipcc` may also be a wrapper for a `hipcc.pl` beside it.
pub(super) fn is_perl_hipcc(system: &dyn System, program: &Path) -> bool {
    let Ok(real) = system.real_path(program) else { return false };
    let unpacks = |script: &Path| system.read(script).is_ok_and(|text| text.contains_str("ar xv"));
    base_name(path_bytes(&real)).starts_with(b"hipcc") && (unpacks(&real.with_extension("pl")) || unpacks(&real))
}

/// Returns the arguments that the script passes to clang. It drops an `-Xlinker` that precedes an archive. It does not
/// look for its own options in response files, so the effect of one there is unknown.
pub(super) fn forwarded_args(args: &[Arg], command: &Command) -> Result<Vec<Arg>, Unknown> {
    let mut forwarded = Vec::new();
    for (position, arg) in args.iter().enumerate() {
        let is_in_response_file = arg.argument.is_some_and(|argument| command.is_in_response_file(argument));
        if is_in_response_file && (arg.value == "-fgpu-rdc" || arg.value.starts_with(b"--offload-arch")) {
            return Err(Unknown::Option(format!("{} in a response file", arg.value).into()));
        }
        let precedes_archive = args.get(position + 1).is_some_and(|next| next.value.ends_with(b".a"));
        if is_in_response_file || arg.value != "-Xlinker" || !precedes_archive {
            forwarded.push(arg.clone());
        }
    }
    Ok(forwarded)
}

/// Whether the script recognises this argument as an archive.
pub(super) fn sees_archive(command: &Command, argument: ArgumentId, path: &Path) -> bool {
    has_ending(path_bytes(path), &["a", "lo"]) && !command.is_in_response_file(argument)
}

/// Pairs each member with the one that `ar x` leaves under its name, which is the last member of that name.
pub(super) fn unpack(members: &[Arc<Object>]) -> impl Iterator<Item = (&Arc<Object>, &Arc<Object>)> {
    let last_by_name: HashMap<_, _> = members.iter().map(|member| (&member.location.member, member)).collect();
    members.iter().map(move |member| (member, last_by_name[&member.location.member]))
}

/// Whether the script is known to handle a member: it is ELF, and neither its name nor its archive's needs quoting.
pub(super) fn handles(member: &Object) -> bool {
    let is_plain = |text: &[u8]| text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_=+,./@:".contains(byte));
    FileKind::of(&member.bytes) == FileKind::Elf
        && is_plain(member.member_name())
        && is_plain(path_bytes(&member.location.file))
}
