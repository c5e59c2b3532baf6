//! Warnings for the packaging commands, about objects that yield less device code than the user expects.

use nvar_formats::hip::{OFFLOADING_SECTION, OffloadFormat, OffloadImage};
use nvar_formats::{GpuCode, Platform};
use nvar_input::Location;

use crate::plain_list;

/// Returns the warning, if any, for extracting the device code of an object with this kind of GPU code.
pub fn extraction_warning(code: GpuCode) -> Option<String> {
    let reason = match code {
        GpuCode::CudaModules(1) | GpuCode::Offloaded(_) | GpuCode::OpenMp(_) => return None,
        GpuCode::Gimple(_) => {
            "GCC's device link takes offload code only together with its host code; link the object itself"
        }
        GpuCode::CudaModules(count) => {
            return Some(format!(
                "holds {count} modules, joined by `ld -r`, and nvlink links only the first; extract the originals"
            ));
        }
        GpuCode::None => "it holds no GPU code at all",
        GpuCode::WholeProgram(Platform::Cuda) => "it was compiled without -dc (-rdc=true)",
        GpuCode::WholeProgram(Platform::Hip) => "it was compiled without -fgpu-rdc",
        GpuCode::DeviceLink => "it is the output of a device link (nvcc -dlink), not an input to one",
        GpuCode::HiddenByHostLto(Platform::Cuda) => {
            "host LTO (-flto) hides it; compile with -Xcompiler -fno-lto, or add -ffat-lto-objects"
        }
        GpuCode::HiddenByHostLto(Platform::Hip) => "host LTO (-flto) hides it; compile with -fno-lto",
    };
    Some(format!("no relocatable device code: {reason}"))
}

/// Returns whether `objcopy -j '__CLANG_OFFLOAD_BUNDLE*'` would silently drop this object's device code.
fn is_of_new_driver(object: &[u8]) -> bool {
    OffloadImage::all_of(object)
        .is_ok_and(|pieces| pieces.iter().any(|piece| piece.format == OffloadFormat::Offloading))
}

/// Returns one notice for all objects of clang's new offload driver. `is_kept` says whether the user's section patterns
/// keep their device code.
pub fn new_driver_notice<'a>(objects: impl Iterator<Item = (Location, &'a [u8])>, is_kept: bool) -> Option<String> {
    let locations = plain_list(objects.filter(|(_, bytes)| is_of_new_driver(bytes)).map(|(location, _)| location));
    let origin = format!("clang's new offload driver put the device code of {locations} in {OFFLOADING_SECTION}");
    if locations.is_empty() {
        None
    } else if is_kept {
        Some(format!("{origin}; nvar keeps it, and objcopy -j '__CLANG_OFFLOAD_BUNDLE*' would have dropped it"))
    } else {
        Some(format!("{origin}, which these patterns drop; add -j {OFFLOADING_SECTION}"))
    }
}
