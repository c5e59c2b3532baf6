//! Gives the likely causes of an undefined device symbol, from the tool that reports it and the form of its name.

use nvar_input::{NameParts, Symbol};

use super::super::{Clue, Form, LoggedError};
use super::users;
use crate::markup::BECAUSE;
use crate::near_miss::instantiate;
use crate::wording::host_library_flag;
use crate::{Code, Finding, file_name};

const DEFINE_FOR_DEVICE: &str = "if the definition is there, mark it __device__ (or `acc routine`, or `declare target`), with the signature of its declaration";

const DECLARE_TARGET: &str =
    "put the definition inside `declare target`, and compile its file with the same -fopenmp and --offload-arch";
const LINK_STATICALLY: &str =
    "add the object or static archive that defines them; a device link does not read shared libraries";

pub(super) fn describe(errors: &[&LoggedError]) -> Finding {
    let (first, files) = (errors[0], users(errors, "an input"));
    let finding = |cause: &str| Finding::new(Code::UndefinedDeviceSymbol, first.stage, cause.to_owned(), Vec::new());
    let names = Vec::from_iter(errors.iter().filter_map(|error| error.symbol.as_ref()).map(NameParts::of));
    let file = first.location.as_ref().map(|location| location.file.as_path());
    // Fortran's compilers end every name with an underscore.
    let is_fortran = names.iter().all(|name| !name.is_cxx && name.bare.ends_with('_'))
        || file.is_some_and(|file| {
            [".f90", ".f.", ".cuf"].iter().any(|ending| file_name(file).to_lowercase().contains(ending))
        });
    if first.form == Form::GccOffload {
        return finding("offloaded code calls functions that have no code for the device")
            .fix("for the maths library or Fortran's, link with -foffload-options=-lm or -foffload-options=-lgfortran")
            .fix("mark your own function `declare target` or `acc routine`, compile it with the same options, and link it statically");
    }
    if let Some(Clue::NoCodeFor(target)) = &first.clue {
        return finding(&format!("an input has no code for {target}, the target of the device link"))
            .fix("pass the same -arch or -gencode to every compilation and to the device link");
    }
    if is_fortran {
        return finding("a routine or a module variable has no copy on the device, or its object is not in the device link")
            .fix("mark a routine `!$acc routine` or `declare target`, and a variable `!$acc declare create`, where it is defined")
            .fix("compile that file with the same GPU options, and give its object or archive to the device link");
    }
    if first.function.as_ref().is_some_and(Symbol::is_target_region) {
        return finding("a target region uses symbols that have no code for the device")
            .fix(DECLARE_TARGET)
            .fix(LINK_STATICALLY);
    }
    if first.is_in_file_of_linker_wrapper() {
        return finding(&format!("no input has device code for symbols used by {files}"))
            .fix(LINK_STATICALLY)
            .fix("for CUDA or HIP, mark the definition __device__, and compile it with -fgpu-rdc and the same offload driver")
            .fix(format!("for OpenMP, {DECLARE_TARGET}"));
    }
    if file.is_some_and(|file| host_library_flag(file).is_some()) {
        return finding(&format!("a device archive needed by {files} is not linked"))
            .fix("add that library's device archive; `nvar libs` lists all that are needed, indirect ones included");
    }
    let finding = if first.text.contains("ptxas") && names.iter().all(NameParts::is_template) {
        finding("device code calls a template that its own file does not instantiate for the device")
            .fix("move the template's definition into its header, or instantiate it explicitly and compile with -dc")
    } else if first.text.contains("ptxas") {
        finding(&format!(
            "device code calls a function that is in another file, or is defined only for the host{BECAUSE}without -dc, ptxas reads one file"
        ))
        .fix("compile with -dc (in CMake, set CUDA_SEPARABLE_COMPILATION), or move the definition into a header")
        .fix("if this is a link with -dlto, add the input that defines the function")
    } else if first.text.contains("lld: error") {
        finding("device code uses symbols that are defined only for the host, or are not in the device link")
            .fix("if the definition is in another file, compile and link both with -fgpu-rdc, and add that object or static archive")
    } else {
        finding(&format!("no input has device code for symbols used by {files}"))
            .fix("add the object or static archive that defines them, compiled with -dc; a device link does not read shared libraries")
    };
    let has_template = names.iter().any(NameParts::is_template) && !first.text.contains("ptxas");
    finding.fixes(has_template.then(|| instantiate("it"))).fix(DEFINE_FOR_DEVICE)
}
