//! The linked code needs more registers or memory than it may have.

use nvar_formats::GpuTarget;
use nvar_input::Reference;
use nvar_link::Share;

use crate::outcome::Stage;
use crate::wording::{list, named};
use crate::{Code, Finding, Subject};

/// `chain` leads from the kernel to the function that needs too many.
pub(super) fn registers(chain: &[Reference], limit: u32, needed: u32, targets: &[GpuTarget]) -> Finding {
    let (kernel, function) = (list(chain.first().map(named)), list(chain.last().map(named)));
    let cause = format!("kernel {kernel} may use {limit} registers, and calls {function}, which takes {needed}");
    let kernel = chain.first().and_then(|kernel| kernel.from.clone());
    finding(Code::RegisterLimit, cause, Subject { kernel, call_chain: chain.to_vec(), ..Subject::default() }, targets)
        .fix(format!("compile {function} with -maxrregcount={limit}, or make it inline"))
        .fix("loosen the kernel's __launch_bounds__ or -maxrregcount")
}

pub(super) fn shared_memory(kernel: &Reference, limit: u64, shares: &[Share], targets: &[GpuTarget]) -> Finding {
    let total = Share::total(shares);
    let cause = format!(
        "kernel {} and its callees have {total} bytes of static shared memory, and the limit is {limit}",
        named(kernel)
    );
    let subject = Subject { kernel: kernel.from.clone(), shares: shares.to_vec(), ..Subject::default() };
    finding(Code::SharedMemoryLimit, cause, subject, targets)
        .fix(format!("save {} bytes, or use extern __shared__ memory, which is sized at the launch", total - limit))
}

pub(super) fn constant_memory(
    limit: u64,
    shares: &[Share],
    crashes_on: Option<&Reference>,
    targets: &[GpuTarget],
) -> Finding {
    let total = Share::total(shares);
    let cause = format!("the link has {total} bytes of __constant__ data, and the limit is {limit}");
    let crash = crashes_on.map(|variable| {
        format!(
            "this nvlink would drop the unused ones, but crashes at that because {} is static or a template",
            named(variable)
        )
    });
    finding(Code::ConstantMemoryLimit, cause, Subject { shares: shares.to_vec(), ..Subject::default() }, targets)
        .notes(crash)
        .fix(format!("save {} bytes: make a large table __device__ const, or split the link", total - limit))
}

fn finding(code: Code, cause: String, subject: Subject, targets: &[GpuTarget]) -> Finding {
    Finding::new(code, Stage::DeviceLink, cause, vec![Subject { targets: targets.to_vec(), ..subject }])
}
