//! The linked code needs more registers or memory than it may have.

use nvar_formats::GpuTarget;
use nvar_link::{Fault, Share, Stage};

use crate::wording::named;
use crate::{Code, Finding, Subject};

pub(super) fn explain(fault: &Fault, targets: &[GpuTarget]) -> Option<Finding> {
    let blank = Subject { targets: targets.to_vec(), ..Subject::default() };
    let finding = |code, cause, subject| Finding::new(code, Stage::DeviceLink, cause, vec![subject]);
    Some(match fault {
        Fault::Registers { chain, limit, needed } => {
            let (kernel, function) = (chain.first()?, named(chain.last()?));
            let cause = format!(
                "kernel {} may use {limit} registers, and calls {function}, which takes {needed}",
                named(kernel)
            );
            finding(
                Code::RegisterLimit,
                cause,
                Subject { kernel: kernel.from.clone(), call_chain: chain.clone(), ..blank },
            )
            .fix(format!("compile {function} with -maxrregcount={limit}, or make it inline"))
            .fix("loosen the kernel's __launch_bounds__ or -maxrregcount")
        }
        Fault::SharedMemory { kernel, limit, shares } => {
            let cause = format!(
                "kernel {} and its callees have {} bytes of static shared memory, and the limit is {limit}",
                named(kernel),
                Share::total(shares)
            );
            finding(
                Code::SharedMemoryLimit,
                cause,
                Subject { kernel: kernel.from.clone(), shares: shares.clone(), ..blank },
            )
            .fix(format!(
                "save {} bytes, or use extern __shared__ memory, which is sized at the launch",
                Share::total(shares) - limit
            ))
        }
        Fault::ConstantMemory { limit, shares, crashes_on } => {
            let cause =
                format!("the link has {} bytes of __constant__ data, and the limit is {limit}", Share::total(shares));
            let crash = crashes_on.iter().map(|variable| {
                format!(
                    "this nvlink would drop the unused ones, but crashes at that because {} is static or a template",
                    named(variable)
                )
            });
            finding(Code::ConstantMemoryLimit, cause, Subject { shares: shares.clone(), ..blank }).notes(crash).fix(
                format!(
                    "save {} bytes: make a large table __device__ const, or split the link",
                    Share::total(shares) - limit
                ),
            )
        }
        _ => return None,
    })
}
