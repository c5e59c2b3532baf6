//! Reads nvlink's options.

use bstr::ByteSlice;
use nvar_formats::Machine;
use nvar_input::{Unknown, as_path, split_list};

use super::arguments::{Arguments, Named};
use super::invocation::Tool;
use super::request::{Product, Rejection, Request};
use super::syntax::{Meaning, Syntax};

const MODELLED_FLAGS: &str = "\
    debug/g disable-warnings/w dlto link-time-opt/lto ignore-host-info use-host-info keep-system-libraries \
                              relocatable-link/r suppress-arch-warning suppress-stack-size-warning \
                              warning-as-error/Werror extra-warnings/extrawarn";
const MODELLED_VALUED: &str = "\
    arch cpu-arch kernels-used variables-used library/l library-path/L options-file/optf output-file/o \
                               register-link-binaries nvvmpath";

/// These options do not change the verdict.
const HARMLESS_FLAGS: &str = "\
    device-stack-protector disable-infos dump-callgraph dump-callgraph-no-demangle host-relocatable-link nvvm-latest \
                              preserve-relocs report-arch shared suppress-debug-info verbose/v verbose2/v2";
const HARMLESS_VALUED: &str = "\
    Ofast-compile/Ofc Xnvvm Xptxas host-ccbin machine/m maxrregcount split-compile split-compile-extended time";

pub(super) const SYNTAX: Syntax =
    Syntax { flags: &[MODELLED_FLAGS, HARMLESS_FLAGS], valued: &[MODELLED_VALUED, HARMLESS_VALUED] };

/// Reads the arguments of a command that runs nvlink directly.
pub(super) fn read(arguments: &Arguments) -> Request {
    let mut request = Request::default();
    apply(arguments, &mut request);
    for (id, meaning) in arguments.meanings() {
        match meaning {
            Meaning::Option("arch", value) => request.targets.set_architecture(value, id),
            Meaning::Option("o", value) => request.output = Some(as_path(value).into()),
            Meaning::Option("register-link-binaries", _) => request.product = Product::ModuleList,
            _ => {}
        }
    }
    if request.targets.is_empty() {
        request.rejections.push(Rejection::MissingOption("-arch"));
    }
    if request.output.is_none() {
        request.rejections.push(Rejection::MissingOption("-o"));
    }
    request
}

/// Applies the arguments that also take effect through `-Xnvlink`. nvcc overrides the others.
pub(super) fn apply(arguments: &Arguments, request: &mut Request) {
    request.names.extend(arguments.option_names().map(|name| (Tool::Nvlink, name)));
    let (mut uses_host_info, mut has_extra_warnings) = (None, false);
    for (id, meaning) in arguments.meanings() {
        let argument = arguments.is_written(id).then_some(id);
        let options = &mut request.options;
        match meaning {
            Meaning::File(name) => request.files.push(Named { value: as_path(name).into(), argument }),
            Meaning::Option(name, value) => match *name {
                "l" => request.libraries.push(Named { value: value.clone(), argument }),
                "L" => request.directories.push(as_path(value).into()),
                "cpu-arch" => {
                    request.machine = Machine::from_triple(&value.to_ascii_lowercase().replace("ppc", "powerpc"));
                }
                "kernels-used" => options.kernels_used.get_or_insert_default().extend(split_list(value)),
                "variables-used" => options.variables_used.get_or_insert_default().extend(split_list(value)),
                "g" => options.debug = true,
                "r" => options.relocatable = true,
                "dlto" | "lto" => options.lto = true,
                "nvvmpath" => request.has_own_nvvm = true,
                "ignore-host-info" => options.ignore_host_info = true,
                "keep-system-libraries" => options.keep_system_libraries = true,
                "Werror" => options.warnings_are_errors = true,
                "w" => options.no_warnings = true,
                "suppress-arch-warning" => options.no_target_warning = true,
                "suppress-stack-size-warning" => options.no_stack_warning = true,
                "use-host-info" => uses_host_info = Some(argument),
                "extrawarn" => has_extra_warnings = true,
                _ => {}
            },
            Meaning::Unknown(arg) => request.unknowns.push(Unknown::Option(arg.clone())),
            Meaning::MissingValue(arg) => request.rejections.push(Rejection::MissingValue(arg.clone())),
            Meaning::Unread(error) => request.unknowns.push(Unknown::Input(error.clone())),
            Meaning::UnreadableOptionsFile(error) => {
                request.rejections.push(Rejection::UnreadableOptionsFile(error.clone()))
            }
            Meaning::Group => {}
        }
    }
    if let Some(argument) = uses_host_info
        && request.options.ignore_host_info
    {
        request.rejections.push(Rejection::Conflict("--ignore-host-info", "--use-host-info", argument));
    }
    if has_extra_warnings && request.options.warnings_are_errors {
        request.unknowns.push(Unknown::Option("--extra-warnings".into()));
    }
}
