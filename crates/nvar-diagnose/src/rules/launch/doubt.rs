//! What keeps nvar from saying that the kernels will launch.

use nvar_link::LaunchDoubt;

use crate::wording::kind_of_code;
use crate::{Code, Finding, module_name};

pub(crate) fn describe(doubt: &LaunchDoubt) -> Finding {
    let cause = match doubt {
        LaunchDoubt::Unreadable(error) => format!("nvar cannot read the GPU code of {error}"),
        LaunchDoubt::PassedThrough(place, label) => {
            format!("{place} has no image for the GPU, but {}, which nvar cannot match with a GPU", kind_of_code(label))
        }
        LaunchDoubt::HipCompression { place, version, runtime } => {
            format!("{place} has compressed bundles of version {version}, and {runtime} may or may not read them")
        }
        LaunchDoubt::Kpacked(place) => {
            format!("ROCm's kpack has moved the code objects of {place} into an archive, which nvar does not read")
        }
        LaunchDoubt::NoSections(place) => format!("{place} has CUDA code, and no section headers to find it by"),
        LaunchDoubt::Constructors(place) => {
            format!("{place} binds modules to its own device link, and does not show whether it has their host code")
        }
        LaunchDoubt::Lists(place) => {
            format!("{place} has several device links, and does not show which covers which module")
        }
        LaunchDoubt::NoLink { module, definer } => {
            format!(
                "the constructor of {} calls into {definer}, which shows no device link that covers it",
                module_name(module)
            )
        }
        LaunchDoubt::Code { module: None, link } => format!("nvar cannot find the images of the device link in {link}"),
        LaunchDoubt::Code { module: Some(module), link } => format!(
            "the device link in {link} leaves {} to the driver, and nvar cannot find or read its code",
            module_name(module)
        ),
    };
    Finding::of_launch(Code::UndecidedLaunch, cause).about(doubt)
}
