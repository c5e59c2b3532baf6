//! Why an object gives less than its packager expects.

use nvar_formats::{GpuCode, Platform};

/// What to tell someone who extracts the device code of such an object.
pub fn extraction_warning(code: GpuCode) -> Option<String> {
    let reason = match code {
        GpuCode::CudaModules(1) | GpuCode::Offloaded(_) => return None,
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
