//! The code objects of one file, and which of them a GPU would get.

use bstr::BString;
use indexmap::IndexSet;
use nvar_formats::hip::{CodeObject, StoredBundle, TargetId};
use nvar_formats::{Error, Result};

use crate::gpu::images;
use crate::launch::outcome::{Harm, HipFault};
use crate::{Breadth, Symbol};

/// What one compilation or one device link left.
#[derive(Default)]
pub(super) struct Bundle {
    /// Each with whether it has a kernel.
    pub(super) objects: Vec<(TargetId, bool)>,
    pub(super) kernels: IndexSet<Symbol>,
    /// The labels of its other entries, such as SPIR-V.
    pub(super) unread: Vec<BString>,
}

impl Bundle {
    pub(super) fn read(stored: StoredBundle) -> Result<Self> {
        let (mut this, bundle) = (Self::default(), stored.open()?);
        for entry in bundle.entries()?.into_iter().filter(|entry| entry.host_triple().is_none()) {
            match TargetId::of_entry(entry.id).filter(|_| CodeObject::is_one(entry.code)) {
                Some(target) => this.add(target, &CodeObject::parse(entry.code)?),
                None => this.unread.push(entry.id.into()),
            }
        }
        Ok(this)
    }

    pub(super) fn of_code_object(data: &[u8]) -> Result<Self> {
        let (mut this, object) = (Self::default(), CodeObject::parse(data)?);
        this.add(
            object.target.ok_or_else(|| Error::unsupported("it is for a processor that nvar does not know"))?,
            &object,
        );
        Ok(this)
    }

    /// Of a device link that has yet to run.
    pub(super) fn planned(targets: impl Iterator<Item = TargetId>) -> Self {
        Self { objects: targets.map(|target| (target, true)).collect(), ..Self::default() }
    }

    fn add(&mut self, target: TargetId, object: &CodeObject) {
        self.objects.push((target, !object.kernels.is_empty()));
        self.kernels.extend(object.kernels.iter().map(|name| Symbol::new(name)));
    }

    pub(super) fn has_kernels(&self) -> bool {
        self.objects.iter().any(|&(_, has_kernels)| has_kernels)
    }

    pub(super) fn fault_on(&self, gpu: TargetId) -> Option<HipFault> {
        let taken = images::for_amd_gpu(&Vec::from_iter(self.objects.iter().map(|&(own, _)| own)), gpu);
        let taken = Vec::from_iter(taken.into_iter().map(|position| position.map(|at| &self.objects[at])));
        let mut found = taken.iter().flatten();
        match (found.clone().find(|(_, has_kernels)| *has_kernels), found.next()) {
            (_, None) => Some(HipFault::NoCode(self.objects.iter().map(|&(own, _)| own).collect())),
            (None, Some(&&(own, _))) => Some(HipFault::NoKernels(own)),
            (Some(&&(own, _)), _) => {
                taken.iter().any(|each| !matches!(each, Some((_, true)))).then_some(HipFault::NeedsSetting(own))
            }
        }
    }

    pub(super) fn is_general(&self) -> bool {
        Breadth::of(self.objects.iter().map(|&(own, _)| own.into())).is_general()
    }

    /// `has_general` says that another bundle of its file is general, and fits the GPU.
    pub(super) fn harm(&self, fault: &HipFault, has_general: bool) -> Harm {
        let is_special = has_general && !self.is_general();
        if is_special || matches!(fault, HipFault::NeedsSetting(_)) { Harm::Possible } else { Harm::Certain }
    }
}
