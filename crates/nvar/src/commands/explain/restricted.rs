//! Restricts which programs `nvar explain` runs. The commands that it checks come from a log, or from a build tree that
//! the log mentions, and whoever wrote those must not be able to choose what nvar runs.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bstr::BString;
use nvar_input::{Bytes, DirectoryEntry, FileId, FileSystem, System, Variables};

use crate::disk::Disk;

/// The real system, except that only installed programs are probed, and only with harmless options.
pub(super) struct RestrictedDrivers;

impl System for RestrictedDrivers {
    fn variable(&self, name: &str) -> Option<OsString> {
        Disk.variable(name)
    }

    /// Probes a program only if it is on `PATH`, and only with options that cannot make it run or load another.
    fn probe_in(&self, directory: &Path, program: &Path, args: &[BString], _: &Variables) -> Option<BString> {
        if !args.iter().all(|arg| is_inert(arg)) {
            return None;
        }
        let (identity, name) = (Disk.identity(&directory.join(program)).ok()?, program.file_name()?);
        let path = Disk.variable("PATH")?;
        let mut on_path = std::env::split_paths(&path).filter(|each| each.is_absolute()).map(|each| each.join(name));
        let installed = on_path.find(|each| Disk.identity(each).is_ok_and(|found| found == identity))?;
        // The probe runs in `/`: the log also chose `directory`, and an empty element of a search path means the
        // working directory.
        Disk.probe_in(Path::new("/"), &installed, args, &[])
    }
}

/// The options that are known not to make a compiler driver or linker run or load anything else. A `*` matches any
/// suffix.
const INERT_OPTIONS: &str = "\
    -### --version --verbose -v -lnvar-* -Lnvar-* nvar-sample.o -w -pipe -pthread -shared* -static* -rdynamic -pie \
    -no-pie -r -s -g* -O* -D* -U* -I* -W* -std=* -stdlib=* -pedantic* -nostd* -nodefaultlibs -nostartfiles -nogpulib \
    -nogpuinc -no-hip-rt -m32 -m64 -march=* -mtune=* -mcpu=* -mcmodel=* -msse* -mavx* -mfma -mno-* -p -pg --coverage \
    -fno-* -fPIC -fpic -fPIE -fpie -flto* -ffat-lto-objects -fuse-linker-plugin -fuse-ld=bfd -fuse-ld=gold \
    -fuse-ld=lld -fuse-ld=mold -fopenmp -fopenmp-simd -fopenacc -fvisibility* -fsanitize=* -fstack-* -fcf-protection* \
    -ffunction-sections -fdata-sections -ffast-math -fexceptions -fasynchronous-unwind-tables -fdiagnostics-* \
    -fmessage-length=* -ffile-prefix-map=* -fdebug-prefix-map=* -ftree-* -felide-constructors -fipa-* -fabi-version=* \
    -funroll-loops -fwrapv -fprofile-arcs -ftest-coverage -fgpu-rdc --hip-link --offload-link --offload-new-driver \
    --no-offload-new-driver --offload-compress --offload-arch=gfx* --offload-arch=sm_* --amdgpu-target=gfx* \
    -foffload=* -foffload-options=* -foffload-lto* -fopenmp=libomp -fopenmp-version=* \
    --emit-static-lib --rtlib=* -rtlib=* --unwindlib=* -unwindlib=* -isystem -z -u -e";

/// Tells whether an argument is safe to pass. hipcc passes its arguments through a shell, so shell metacharacters are
/// rejected.
fn is_inert(arg: &[u8]) -> bool {
    let matches = |option: &str| {
        option.strip_suffix('*').map_or(arg == option.as_bytes(), |start| arg.starts_with(start.as_bytes()))
    };
    // An argument that is not an option is the value of the preceding option, which was checked separately.
    let is_value = !arg.starts_with(b"-");
    let is_forwarded = [&b"-Wa,"[..], b"-Wp,", b"-gcc-"].iter().any(|start| arg.starts_with(start));
    arg.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_=+,./:#".contains(byte))
        && (is_value || INERT_OPTIONS.split_whitespace().any(matches) && !is_forwarded)
}

impl FileSystem for RestrictedDrivers {
    fn read(&self, path: &Path) -> io::Result<Bytes> {
        Disk.read(path)
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<DirectoryEntry>> {
        Disk.list(directory)
    }

    fn real_path(&self, path: &Path) -> io::Result<PathBuf> {
        Disk.real_path(path)
    }

    fn link_target(&self, path: &Path) -> io::Result<PathBuf> {
        Disk.link_target(path)
    }

    fn identity(&self, path: &Path) -> io::Result<FileId> {
        Disk.identity(path)
    }

    fn modified(&self, path: &Path) -> io::Result<SystemTime> {
        Disk.modified(path)
    }
}
