//! What a compiler driver says that it would run. With `-###` it prints its plan and runs nothing.

use std::cell::RefCell;

use bstr::{BStr, BString, ByteSlice};
use hashbrown::HashMap;
use nvar_input::System;

use crate::command::launchers::Environment;
use crate::problem::Refusal;

/// A driver's answers, by question.
#[derive(Default)]
pub(crate) struct Plans(RefCell<HashMap<Vec<BString>, Option<BString>>>);

pub(crate) struct Answer {
    pub(crate) text: BString,
}

impl Plans {
    /// `None` if the driver is not there, or does not run.
    pub(crate) fn probe(
        &self,
        program: &[u8],
        probe_args: &[BString],
        environment: &Environment,
        system: &dyn System,
    ) -> Option<Answer> {
        let driver = environment.programs(system, program).into_iter().next()?;
        let probe = |probe_args: &Vec<BString>| system.probe(&driver, probe_args, &environment.variables(system));
        let text = self.0.borrow_mut().entry(probe_args.to_vec()).or_insert_with_key(probe).clone()?;
        Some(Answer { text })
    }
}

impl Answer {
    pub(crate) fn error(&self) -> Option<&BStr> {
        self.text.lines().find_map(|line| Some(line.split_once_str(" error: ")?.1.as_bstr()))
    }

    /// An error that the real command would meet too, whatever its inputs.
    pub(crate) fn refusal(&self) -> Option<Refusal> {
        let refusals = ["unrecognized command", "unknown argument", "unsupported option '", "invalid linker name"];
        self.error()
            .filter(|error| refusals.iter().any(|start| error.starts_with_str(start)))
            .map(|error| Refusal::ByDriver(error.to_string()))
    }

    /// Each a program and its arguments. clang quotes its own, unlike the scripts that may run before it.
    pub(crate) fn jobs(&self) -> Option<Vec<Vec<BString>>> {
        let start = if self.text.contains_str("clang version ") { " \"" } else { " " };
        let jobs = self.text.lines().filter(|line| line.starts_with_str(start) && !line.starts_with(b" ("));
        jobs.map(|job| Some(shlex::bytes::split(job)?.into_iter().map(BString::from).collect())).collect()
    }
}
