//! A file defines the symbol on the host, and offers no device code for it.

use nvar_formats::{GpuCode, Platform};
use nvar_input::UndefinedDeviceSymbol;

use super::needs::{finding, platform};
use crate::providers::choose;
use crate::rules::context::Context;
use crate::search::HostDefinition;
use crate::{Finding, FixAction};

/// The host keeps a stub or a shadow under the name of each device function and variable.
pub(super) fn explain_host_definitions(
    context: &Context,
    needs: &mut Vec<&UndefinedDeviceSymbol>,
    applies: impl Fn(&&HostDefinition) -> bool,
) -> Vec<Finding> {
    let choice =
        choose(std::mem::take(needs), |need| context.host_definitions(&need.symbol).filter(&applies).collect());
    *needs = choice.rest;
    choice.supplied.into_values().map(|(found, needs)| only_on_host(context, found, &needs)).collect()
}

fn only_on_host(context: &Context, found: &HostDefinition, needs: &[&UndefinedDeviceSymbol]) -> Finding {
    let location = &found.source.location;
    let (cause, fix) = match (found.gpu_code, platform(needs[0])) {
        (GpuCode::WholeProgram(Platform::Cuda), Platform::Cuda) => (
            format!("{location} was compiled without -dc, so no device link can use its code"),
            "compile it with -dc (-rdc=true)",
        ),
        (GpuCode::HiddenByHostLto(Platform::Cuda), Platform::Cuda) => (
            format!("host LTO hides the device code of {location}"),
            "compile it with -Xcompiler -fno-lto, or add -ffat-lto-objects",
        ),
        (GpuCode::WholeProgram(Platform::Hip), Platform::Hip) if found.source.role.is_linked() => (
            format!("only {location} has it, and a device link cannot read a shared library"),
            "make an archive of that library's -fgpu-rdc objects (nvar extract --archive)",
        ),
        (GpuCode::WholeProgram(Platform::Hip), Platform::Hip) => (
            format!("{location} was compiled without -fgpu-rdc, so no device link can use its code"),
            "compile it with -fgpu-rdc",
        ),
        (_, Platform::Cuda) => (
            format!("{location} defines the symbol for the host only"),
            "mark the definition __host__ __device__, and compile it with nvcc -dc",
        ),
        (_, Platform::Hip) => (
            format!("{location} defines the symbol for the host only"),
            "mark the definition __host__ __device__, and compile it with hipcc -fgpu-rdc",
        ),
    };
    let linking = if found.source.is_part_of(context.outcome) { "" } else { ", and add it to the device link" };
    let mut finding = finding(context, cause, needs).fix(format!("{fix}{linking}"));
    if found.gpu_code == GpuCode::WholeProgram(Platform::Cuda) {
        finding = finding.changing(FixAction::CompileRelocatable(location.clone()));
    }
    finding
}
