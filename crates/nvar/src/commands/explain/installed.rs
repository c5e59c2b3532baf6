//! The real system, for commands that come from a log or from a build tree that it names. Whoever wrote those must not
//! choose what nvar runs.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bstr::BString;
use nvar_input::{Bytes, Entry, FileId, FileSystem, System, Variables};

use crate::disk::Disk;

pub(super) struct RestrictedDrivers;

impl System for RestrictedDrivers {
    fn variable(&self, name: &str) -> Option<OsString> {
        Disk.variable(name)
    }

    /// Only a program of the PATH is asked, and with no option that has it run or load another.
    fn probe_in(&self, directory: &Path, driver: &Path, probe_args: &[BString], _: &Variables) -> Option<BString> {
        let (own, name) = (Disk.identity(&directory.join(driver)).ok()?, driver.file_name()?);
        let path = Disk.variable("PATH")?;
        let on_path = std::env::split_paths(&path).filter(|each| each.is_absolute()).map(|each| each.join(name));
        let installed = on_path.into_iter().find(|each| Disk.identity(each).is_ok_and(|found| found == own))?;
        // The log chose the directory too, and an empty element of a search path stands for the working directory.
        probe_args
            .iter()
            .all(|word| is_inert(word))
            .then(|| Disk.probe_in(Path::new("/"), &installed, probe_args, &[]))?
    }
}

/// The options that are known to have a driver run and load nothing else. A `*` stands for any ending.
const INERT_OPTIONS: &str = "\
    -### --version -lnvar-* -Lnvar-* nvar-sample.o -v -w -pipe -pthread -shared* -static* -rdynamic -pie -no-pie -r -s -g* \
    -O* -D* -U* -I* -W* -std=* -stdlib=* -pedantic* -nostd* -nodefaultlibs -nostartfiles -nogpulib -nogpuinc -no-hip-rt \
    -m32 -m64 -march=* -mtune=* -mcpu=* -mcmodel=* -msse* -mavx* -mfma -mno-* -p -pg --coverage -fno-* -fPIC -fpic -fPIE \
    -fpie -flto* -ffat-lto-objects -fuse-linker-plugin -fuse-ld=bfd -fuse-ld=gold -fuse-ld=lld -fuse-ld=mold -fopenmp \
    -fopenmp-simd -fopenacc -fvisibility* -fsanitize=* -fstack-* -fcf-protection* -ffunction-sections -fdata-sections \
    -ffast-math -fexceptions -fasynchronous-unwind-tables -fdiagnostics-* -fmessage-length=* -ffile-prefix-map=* \
    -fdebug-prefix-map=* -ftree-* -felide-constructors -fipa-* -fabi-version=* -funroll-loops -fwrapv -fprofile-arcs \
    -ftest-coverage -fgpu-rdc --hip-link --offload-link --offload-new-driver --no-offload-new-driver --offload-compress \
    --offload-arch=gfx* --offload-arch=sm_* --amdgpu-target=gfx* --emit-static-lib --rtlib=* -rtlib=* --unwindlib=* \
    -unwindlib=* -isystem -z -u -e";

/// hipcc hands its arguments to a shell, so a word may have only letters that mean nothing to one.
fn is_inert(word: &[u8]) -> bool {
    let matches = |option: &str| {
        option.strip_suffix('*').map_or(word == option.as_bytes(), |start| word.starts_with(start.as_bytes()))
    };
    // A word that is no option is the value of the option before it, which has been judged itself.
    let is_value = !word.starts_with(b"-");
    let is_passed_on = [&b"-Wa,"[..], b"-Wp,", b"-gcc-"].iter().any(|start| word.starts_with(start));
    word.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_=+,./:#".contains(byte))
        && (is_value || INERT_OPTIONS.split_whitespace().any(matches) && !is_passed_on)
}

impl FileSystem for RestrictedDrivers {
    fn read(&self, path: &Path) -> io::Result<Bytes> {
        Disk.read(path)
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<Entry>> {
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
