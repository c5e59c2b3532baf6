//! The table of what differs between releases of nvcc and nvlink. Each row was found by running that release, and lists
//! only its differences from the row before.

use nvar_formats::cuda::{CudaVersion, Suffix, Target};

use crate::models;

/// The behaviour of one release of nvcc and nvlink.
pub struct Rules {
    pub version: CudaVersion,

    /// The numbers of the `sm_` targets that the release accepts.
    pub targets: &'static [u32],
    /// Whether the release accepts targets with a suffix, such as `sm_90a`.
    has_suffixes: bool,
    pub default_target: u32,
    /// Whether nvcc passes the `a` suffix on to nvlink. If not, it links `sm_90a` as `sm_90`.
    pub nvcc_passes_a_suffix: bool,
    /// The targets of embedded boards, whose cubins nvlink mixes with no others.
    pub isolated_targets: &'static [u32],
    /// Whether nvlink treats code for sm_101 as code for sm_110.
    renames_sm_101: bool,
    /// Whether the `a` and `f` suffixes affect the choice of an image. If not, an `a` cubin is accepted for the plain
    /// target too, and PTX is chosen by its number alone.
    pub honours_suffixes: bool,

    /// The options that later releases added to nvcc and to nvlink, by their short names.
    pub nvcc_lacks: &'static [&'static str],
    pub nvlink_lacks: &'static [&'static str],
    /// Whether `-arch` takes `all`, `all-major` and `native`.
    pub has_target_groups: bool,
    /// Whether the options of `-Xnvlink` come before nvcc's own `-L` and `-l`. If not, they come after.
    pub nvlink_options_lead: bool,

    /// Whether `-l` also searches `LIBRARY_PATH`.
    pub searches_library_path: bool,
    pub ignores_empty_files: bool,
    pub ignores_empty_archives: bool,
    /// A file of unknown content is fatal below this size, and is ignored at or above it.
    pub smallest_ignored_file: usize,
    pub reads_ptx_files: bool,
    pub reads_zstd: bool,
    pub groups: Groups,
    /// Whether nvlink fails on a truncated archive. If not, the archive just ends early.
    pub fails_on_truncated_archive: bool,
    /// Whether every module of an `ld -r` object is registered, and not only the first.
    pub registers_every_module: bool,

    /// Whether `libcudadevrt.a` may come before the first module in the link order.
    pub runtime_may_lead: bool,
    pub driver_supplies_graph_calls: bool,
    pub lto: LtoChecks,
    /// Whether a kernel that `--kernels-used` leaves out is still kept if its address is taken.
    pub keeps_address_taken_kernels: bool,
    /// From this target on, register counts play no part in the choice among copies of a weak function.
    pub weak_registers_compared_below: u32,
    /// From this target on, nvlink may hit an internal error when it replaces a weak copy that uses a variable.
    pub replacing_is_unsound_from: u32,
    /// Whether `-r` skips dead code removal and every check but that of constant memory. If not, `-r` has no effect on
    /// the verdict.
    pub links_relocatably: bool,
    /// Whether `-w` overrides `-Werror`.
    pub silence_beats_errors: bool,

    pub unused_constants: UnusedConstants,
    /// The limit on one kernel's static shared memory, in bytes.
    pub shared_limit: fn(Target) -> u64,
}

impl Rules {
    /// Returns the target that this release treats an image's target as.
    pub fn name_of(&self, target: Target) -> Target {
        if self.renames_sm_101 { models::current_name(target) } else { target }
    }
}

/// What nvlink does with the images that `nvcc --concat` compressed together.
#[derive(PartialEq)]
pub enum Groups {
    Fatal,
    Skipped,
    Read,
}

/// What nvlink demands of a link with LTO code. Each level includes those before it.
#[derive(PartialEq, PartialOrd)]
pub enum LtoChecks {
    /// nvlink skips LTO code without `-dlto`, and may accept two definitions of a symbol.
    None,
    /// nvlink needs `-dlto` and rejects duplicates. If all code is LTO code, none may follow `libcudadevrt.a`.
    Inputs,
    /// If all code is LTO code, the link must have `libcudadevrt.a`.
    Runtime,
}

/// What nvlink does with unused `__constant__` variables once the total is over the limit.
#[derive(PartialEq)]
pub enum UnusedConstants {
    Kept,
    /// Unused constants are dropped, but nvlink crashes if a static or a template constant remains.
    DroppedUnlessPrivateOnesStay,
    Dropped,
}

const V11_2: Rules = Rules {
    version: CudaVersion::new(11, 2),
    targets: &[35, 37, 50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86],
    has_suffixes: false,
    default_target: 52,
    nvcc_passes_a_suffix: false,
    isolated_targets: &[53, 62, 72, 87, 101],
    renames_sm_101: false,
    honours_suffixes: false,
    nvcc_lacks: &["dopt", "lto", "r"],
    nvlink_lacks: &["dlto", "ignore-host-info", "use-host-info", "variables-used"],
    has_target_groups: false,
    nvlink_options_lead: false,
    searches_library_path: false,
    ignores_empty_files: false,
    ignores_empty_archives: false,
    smallest_ignored_file: usize::MAX,
    reads_ptx_files: true,
    reads_zstd: false,
    groups: Groups::Fatal,
    fails_on_truncated_archive: true,
    registers_every_module: false,
    runtime_may_lead: false,
    driver_supplies_graph_calls: false,
    lto: LtoChecks::None,
    keeps_address_taken_kernels: false,
    weak_registers_compared_below: 90,
    replacing_is_unsound_from: 100,
    links_relocatably: false,
    silence_beats_errors: true,
    unused_constants: UnusedConstants::Kept,
    shared_limit: |_| 48 << 10,
};

const V11_8: Rules = Rules {
    version: CudaVersion::new(11, 8),
    targets: &[35, 37, 50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90],
    nvcc_lacks: &[],
    nvlink_lacks: &[],
    has_target_groups: true,
    nvlink_options_lead: true,
    ignores_empty_archives: true,
    smallest_ignored_file: 52,
    lto: LtoChecks::Inputs,
    keeps_address_taken_kernels: true,
    ..V11_2
};

const V12_1: Rules = Rules {
    version: CudaVersion::new(12, 1),
    targets: &[50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90],
    has_suffixes: true,
    fails_on_truncated_archive: false,
    lto: LtoChecks::Runtime,
    ..V11_8
};

const V12_4: Rules = Rules {
    version: CudaVersion::new(12, 4),
    searches_library_path: true,
    ignores_empty_files: true,
    driver_supplies_graph_calls: true,
    unused_constants: UnusedConstants::DroppedUnlessPrivateOnesStay,
    shared_limit: |target| match target.number {
        52 | 61 | 70 => 96 << 10,
        ..80 => 64 << 10,
        86 => 100 << 10,
        _ => 164 << 10,
    },
    ..V12_1
};

const V12_9: Rules = Rules {
    version: CudaVersion::new(12, 9),
    targets: &[50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 103, 120, 121],
    nvcc_passes_a_suffix: true,
    smallest_ignored_file: 56,
    reads_ptx_files: false,
    reads_zstd: true,
    groups: Groups::Skipped,
    runtime_may_lead: true,
    silence_beats_errors: false,
    shared_limit: V12_1.shared_limit,
    ..V12_4
};

const V13_2: Rules = Rules {
    version: CudaVersion::new(13, 2),
    targets: &[75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121],
    default_target: 75,
    isolated_targets: &[],
    renames_sm_101: true,
    honours_suffixes: true,
    groups: Groups::Read,
    registers_every_module: true,
    weak_registers_compared_below: u32::MAX,
    links_relocatably: true,
    shared_limit: |target| match (target.suffix, target.major()) {
        (Suffix::Architecture, 12) => 99 << 10,
        (Suffix::Architecture, _) => 227 << 10,
        _ => 48 << 10,
    },
    ..V12_9
};

const V13_5: Rules = Rules {
    version: CudaVersion::new(13, 5),
    targets: &[75, 80, 86, 87, 88, 89, 90, 100, 103, 107, 110, 120, 121],
    fails_on_truncated_archive: true,
    replacing_is_unsound_from: u32::MAX,
    unused_constants: UnusedConstants::Dropped,
    ..V13_2
};

/// The releases that were tested, oldest first.
pub static TESTED: [Rules; 7] = [V11_2, V11_8, V12_1, V12_4, V12_9, V13_2, V13_5];

/// The toolkit whose verdict is predicted.
#[derive(Clone, Copy)]
pub struct Release {
    pub version: CudaVersion,
    pub source: VersionSource,
    pub rules: &'static Rules,
}

/// How nvar learnt the toolkit's version.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum VersionSource {
    User,
    Compiler,
    /// The version is the newest that compiled one of the inputs, so the real toolkit may be newer.
    Inputs,
    /// Nothing gave a version, so the newest tested release is assumed.
    Nothing,
}

impl Release {
    /// A release that was not tested uses the rules of the nearest tested one, within its major version if possible.
    pub fn new(version: Option<(CudaVersion, VersionSource)>) -> Self {
        let newest = &TESTED[TESTED.len() - 1];
        let (version, source) = version.unwrap_or((newest.version, VersionSource::Nothing));
        let distance = |rules: &&Rules| {
            let tested = rules.version;
            (
                tested.major.abs_diff(version.major),
                if tested.major == version.major { tested.minor.abs_diff(version.minor) } else { 0 },
            )
        };
        let nearest = TESTED.iter().min_by_key(distance).filter(|_| version < newest.version);
        Self { version, source, rules: nearest.unwrap_or(newest) }
    }

    /// Returns the tested release whose rules are used as a fallback, if this one was not tested.
    pub fn fallback(&self) -> Option<CudaVersion> {
        Some(self.rules.version).filter(|&tested| tested != self.version)
    }

    /// Whether the version is known, and no newer than the newest tested release.
    pub fn is_trusted(&self) -> bool {
        self.is_known() && self.version <= TESTED[TESTED.len() - 1].version
    }

    pub fn is_known(&self) -> bool {
        matches!(self.source, VersionSource::User | VersionSource::Compiler)
    }

    /// Whether the release may accept a target. Targets come and go between minor releases, so only a tested release is
    /// held to its list.
    pub fn may_know(&self, target: Target) -> bool {
        let first_with_suffix = match target.suffix {
            Suffix::None => 0,
            Suffix::Architecture => 90,
            Suffix::Family => 100,
        };
        let is_listed =
            self.rules.targets.contains(&target.number) && (target.suffix == Suffix::None || self.rules.has_suffixes);
        target.number >= first_with_suffix && (!self.is_tested() || is_listed)
    }

    /// Whether the version is known, and has a row of its own.
    pub fn is_tested(&self) -> bool {
        self.is_known() && self.fallback().is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_untried_release_takes_its_nearest_neighbours_rules() {
        for (version, nearest) in [
            ("10.2", "11.2"),
            ("11.4", "11.2"),
            ("11.6", "11.8"),
            ("12.0", "12.1"),
            ("12.2", "12.1"),
            ("12.3", "12.4"),
            ("12.6", "12.4"),
            ("12.8", "12.9"),
            ("13.0", "13.2"),
            ("13.4", "13.5"),
            ("14.0", "13.5"),
        ] {
            let release = Release::new(Some((version.parse().unwrap(), VersionSource::User)));
            assert_eq!(release.fallback().unwrap().to_string(), nearest, "{version}");
        }
    }
}
