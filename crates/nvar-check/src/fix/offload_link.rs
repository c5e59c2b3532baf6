//! Fixes a link that lacks the device link of clang or GCC, whether it fails for that or passes without its device code.

use bstr::BString;
use nvar_formats::{IndexSet, OffloadKind};
use nvar_input::{Location, System};
use nvar_link::{ClangSimulator, Command, DeviceLinker, Edit, Toolchain};

use crate::wording::{file_names, target_flags_for};
use crate::{FixAction, FixedCommand, Report, Verdict, shell_line};

/// With any of these options, the link does not run GCC's device link.
const WITHOUT_GCC_PLUGIN: [&str; 4] = ["-fuse-ld=lld", "-fuse-ld=mold", "-fno-lto", "-fno-use-linker-plugin"];

/// Returns the corrected command for `report`, which is the result for `command`. `check` checks any other command.
pub(crate) fn keeping_device_code(
    command: &Command,
    report: &mut Report,
    system: &dyn System,
    check: &dyn Fn(&Command) -> Report,
) -> Option<FixedCommand> {
    let relink = Relink { system, check };
    match report.fix.take() {
        None => relink.fix(command, report),
        Some(fix) if report.has_offload_code => {
            let next = check(&fix.command);
            // The inputs that the fix adds may bring a device link with them.
            if next.verdict() != Verdict::Pass {
                return relink.judged(fix.command, fix.description, next);
            }
            let further = relink.fix(&fix.command, &next);
            Some(if let Some(further) = further { joined(&fix.description, further) } else { fix })
        }
        fix => fix,
    }
}

fn joined(first_step: &str, fix: FixedCommand) -> FixedCommand {
    FixedCommand { description: format!("{first_step}; {}", fix.description), ..fix }
}

fn changes(report: &Report) -> impl Iterator<Item = &FixAction> {
    report.findings.iter().flat_map(|finding| &finding.changes)
}

/// Returns the kind of the code that no device link covers, and the objects that have it.
fn unlinked_code(report: &Report) -> Option<(OffloadKind, &[Location])> {
    changes(report).find_map(|change| match change {
        FixAction::AddOffloadLink(kind, locations) => Some((*kind, &locations[..])),
        _ => None,
    })
}

fn missing_options(report: &Report) -> impl Iterator<Item = &'static str> {
    changes(report).filter_map(|change| if let FixAction::AddOption(option) = change { Some(*option) } else { None })
}

struct Relink<'a> {
    system: &'a dyn System,
    check: &'a dyn Fn(&Command) -> Report,
}

impl Relink<'_> {
    fn fix(&self, command: &Command, report: &Report) -> Option<FixedCommand> {
        if changes(report).any(|change| matches!(change, FixAction::UseGccPlugin)) {
            return self.with_gcc_plugin(command);
        }
        let options = IndexSet::from_iter(missing_options(report).map(BString::from));
        if !options.is_empty() {
            let options = Vec::from_iter(options);
            let step = format!("add {}", shell_line(&options));
            return self.verified(command.edited(&[Edit::Insert(None, options)], self.system), step);
        }
        let (kind, locations) = unlinked_code(report)?;
        let (relink, step) = self.with_driver(command, kind)?;
        let has_driver = relink.args() == command.args();
        let with_driver = (!has_driver).then(|| (relink.clone(), step.clone()));
        let with_archives = self.with_archives(&relink, locations).into_iter();
        let with_archives =
            with_archives.map(|(own, more)| (own, if has_driver { more } else { format!("{step}; {more}") }));
        with_driver.into_iter().chain(with_archives).find_map(|(command, step)| self.verified(command, step))
    }

    /// Returns the command as a fix if it links and keeps the device code, with any further change that it needs.
    fn verified(&self, command: Command, description: String) -> Option<FixedCommand> {
        let next = (self.check)(&command);
        self.judged(command, description, next)
    }

    /// Works as `verified` does, for a command whose report is `next`.
    fn judged(&self, command: Command, description: String, next: Report) -> Option<FixedCommand> {
        let loses_code = |report: &Report| changes(report).any(FixAction::keeps_device_code);
        match next.verdict() {
            _ if loses_code(&next) => None,
            Verdict::Pass => Some(FixedCommand { description, command, flags: Vec::new(), added: IndexSet::default() }),
            _ => next.fix.filter(|fix| !loses_code(&(self.check)(&fix.command))).map(|fix| joined(&description, fix)),
        }
    }

    fn with_gcc_plugin(&self, command: &Command) -> Option<FixedCommand> {
        let (mut edits, mut names) = (Vec::new(), Vec::new());
        for option in WITHOUT_GCC_PLUGIN {
            let own = command.values_of(option).filter(|(_, rest)| rest.is_empty());
            edits.extend(own.map(|(argument, _)| Edit::Remove(argument)));
            names.extend(command.has_arg(option).then_some(option));
        }
        self.verified(command.edited(&edits, self.system), format!("remove {}", names.join(" ")))
    }

    /// Returns the command with the driver and the options for this kind of code, and a description of that.
    fn with_driver(&self, command: &Command, kind: OffloadKind) -> Option<(Command, String)> {
        let mut relink = command.with_device_link(kind, self.system)?;
        if kind != OffloadKind::Cuda && !relink.names_targets() {
            // The option makes the command one of the offload driver, whose inputs then tell the targets.
            let probed = relink.edited(&[Edit::Insert(None, vec!["--offload-link".into()])], self.system);
            let targets = ClangSimulator::from_inputs(self.system).common_targets(&probed);
            let flags = target_flags_for(Some(kind), Some(&targets).filter(|targets| !targets.is_empty())?);
            relink = relink.edited(&[Edit::Insert(None, flags.split(' ').map(BString::from).collect())], self.system);
        }
        let before = IndexSet::from_iter(command.tool_args());
        let added = Vec::from_iter(relink.tool_args().into_iter().skip(1).filter(|arg| !before.contains(arg)));
        let step = format!("link with {} {}", relink.program(), shell_line(&added));
        Some((relink, step))
    }

    /// Returns the ways to have the new driver link a target that only the members of archives have code for.
    fn with_archives(&self, command: &Command, locations: &[Location]) -> Vec<(Command, String)> {
        let archives =
            IndexSet::from_iter(locations.iter().filter(|each| each.member.is_some()).map(|each| &each.file));
        if archives.is_empty() {
            return Vec::new();
        }
        let simulator = ClangSimulator::new(self.system);
        let (link, targets) = (simulator.simulate(command), simulator.common_targets(command));
        let mut ways = Vec::new();
        if matches!(link.toolchain, Toolchain::Clang(clang) if clang.has_should_extract()) && !targets.is_empty() {
            let options =
                Vec::from_iter(targets.iter().map(|target| BString::from(format!("-Wl,--should-extract={target}"))));
            ways.push((format!("add {}", shell_line(&options)), vec![Edit::Insert(None, options)]));
        }
        let [start, end] =
            ["--whole-archive", "--no-whole-archive"].map(|option| command.for_linker(&[option.as_bytes()]));
        let arguments = archives.iter().filter_map(|archive| link.argument_of(archive));
        let edits =
            arguments.flat_map(|own| [Edit::InsertBefore(own, start.clone()), Edit::Insert(Some(own), end.clone())]);
        ways.push((format!("link {} with --whole-archive", file_names(archives.iter().copied())), edits.collect()));
        ways.into_iter().map(|(step, edits)| (command.edited(&edits, self.system), step)).collect()
    }
}
