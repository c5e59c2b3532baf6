//! Why the verdict on a host link is not certain.

use nvar_link::HostDoubt;

use crate::wording::{self, gibibytes};
use crate::{Code, Finding, demangle, list};

pub(super) fn describe(doubt: &HostDoubt) -> Finding {
    let unmodelled = |cause| Finding::of_host_link(Code::UnmodelledCommand, cause);
    let undecided = |cause| Finding::of_host_link(Code::UndecidedLink, cause);
    match doubt {
        HostDoubt::Option(option) => unmodelled(wording::unknown_option(option)),
        HostDoubt::Source(path) => unmodelled(wording::compiles_first(path)),
        HostDoubt::NoPlan(driver) => unmodelled(format!(
            "{driver} is not installed, does not answer, or with -### does not name one command of a linker"
        )),
        HostDoubt::Linker(program) => {
            unmodelled(format!("nvar cannot tell that {program} is GNU ld, gold, lld or mold"))
        }
        HostDoubt::NoToolkit => unmodelled(
            "the host link was not checked: the toolkit, whose libraries nvcc adds, is not at hand".to_owned(),
        ),
        HostDoubt::Input(error) => undecided(format!("nvar cannot tell what the linker makes of {error}")),
        HostDoubt::GccOffload(places) => undecided(format!(
            "GCC links the OpenMP or OpenACC offload code of {} too, and nvar does not check that link",
            list(places)
        )),
        HostDoubt::Optimiser(symbols) => undecided(format!(
            "no input defines {}; the link fails unless LTO removes the code that needs it",
            list(symbols.iter().map(demangle))
        ))
        .fix("add the library or object that defines it; `nvar why-undefined` on the inputs looks for one"),
        HostDoubt::Release(flavour) => undecided(format!(
            "some releases of {} refuse this link and some do not, and this one was not tried",
            flavour.name()
        )),
        HostDoubt::DemangledPatterns(script) => undecided(format!(
            "the verdict depends on which symbols match the extern \"C++\" patterns of {}",
            script.display()
        )),
        HostDoubt::NearSizeLimit(bytes) => undecided(format!(
            "code and data come to {}, and whether all references still reach depends on the layout",
            gibibytes(*bytes)
        )),
    }
}
