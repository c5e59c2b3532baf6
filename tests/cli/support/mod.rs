//! Runs nvar and other programs in a scratch directory.

pub(crate) mod synthetic;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) const NVAR: &str = env!("CARGO_BIN_EXE_nvar");
pub(crate) const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// A prefix for a command that must obey file modes, which root ignores unless it drops CAP_DAC_OVERRIDE.
pub(crate) const OBEYING_MODES: &str =
    "$([ $(id -u) != 0 ] || echo setpriv --bounding-set -dac_override --inh-caps -dac_override)";

pub(crate) fn testdata(path: &str) -> PathBuf {
    Path::new(ROOT).join("testdata").join(path)
}

pub(crate) fn fixture(path: &str) -> Vec<u8> {
    fs::read(testdata("fixtures").join(path)).unwrap()
}

pub(crate) fn is_hip_case(case: &Path) -> bool {
    case.file_name().unwrap().to_string_lossy().starts_with("hip-")
}

/// Whether nvcc, rather than clang or GCC, compiles the case's device code.
pub(crate) fn is_nvcc_case(case: &Path) -> bool {
    let name = case.file_name().unwrap().to_string_lossy();
    !["hip-", "clang-", "omp-", "gcc-"].iter().any(|prefix| name.starts_with(prefix))
}

/// A temporary working directory. Scripts find `nvar` on the PATH, and the fixtures under `$F`.
pub(crate) struct Scratch {
    root: TempDir,
    prelude: String,
}

/// The exit status and the output of a script.
pub(crate) struct Ran {
    script: String,
    pub(crate) status: Option<i32>,
    /// Standard output, before it is decoded.
    pub(crate) bytes: Vec<u8>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Scratch {
    /// Creates the directory, with copies of the contents of these directories of testdata/.
    pub(crate) fn with(directories: &[&str]) -> Self {
        let scratch = Self { root: TempDir::new().unwrap(), prelude: String::new() };
        fs::create_dir(scratch.path("")).unwrap();
        fs::create_dir(scratch.root.path().join("bin")).unwrap();
        scratch.link_nvar_as(&["nvar", "nvar-ar", "nvar-objcopy", "nvar-ranlib"]);
        for directory in directories {
            copy_tree(&testdata(directory), &scratch.path(""));
        }
        scratch
    }

    /// Selects a real toolchain for all scripts, and installs it on first use.
    pub(crate) fn using(mut self, toolchain: &str) -> Self {
        static INSTALLER: Mutex<()> = Mutex::new(());
        let _one_at_a_time = INSTALLER.lock();
        let output = Command::new(Path::new(ROOT).join("tools/toolchain")).arg(toolchain).output().unwrap();
        assert!(output.status.success(), "cannot install {toolchain}: {}", String::from_utf8_lossy(&output.stderr));
        self.prelude += &String::from_utf8(output.stdout).unwrap();
        self
    }

    /// Limits each process of a script to 1 GB of address space and 10 s of processor time.
    pub(crate) fn capped(self) -> Self {
        self.with_prelude("ulimit -v 976562; ulimit -t 10; ulimit -c 0\n")
    }

    /// Adds lines to the start of every script.
    pub(crate) fn with_prelude(mut self, lines: &str) -> Self {
        self.prelude += lines;
        self
    }

    pub(crate) fn link_nvar_as(&self, names: &[&str]) {
        names.iter().for_each(|name| self.link_as(name, NVAR));
    }

    /// Puts a program on the PATH.
    pub(crate) fn link_as(&self, name: &str, program: &str) {
        symlink(program, self.root.path().join("bin").join(name)).unwrap();
    }

    pub(crate) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.path().join("work").join(name)
    }

    pub(crate) fn read(&self, name: impl AsRef<Path>) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub(crate) fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub(crate) fn names(&self) -> Vec<OsString> {
        let mut names: Vec<_> = fs::read_dir(self.path("")).unwrap().map(|entry| entry.unwrap().file_name()).collect();
        names.sort();
        names
    }

    pub(crate) fn sh(&self, script: &str) -> Ran {
        let path = std::env::var_os("PATH").unwrap_or_default();
        // With a full path, the standard library can spawn the shell without forking this process.
        let output = Command::new("/bin/sh")
            .args(["-ec", &format!("{}{script}", self.prelude)])
            .current_dir(self.path(""))
            .env_clear()
            .env("PATH", [self.root.path().join("bin").as_os_str(), &path].join(OsStr::new(":")))
            .env("F", testdata("fixtures"))
            .envs([("LC_ALL", "C"), ("TZ", "UTC")])
            .stdin(Stdio::null())
            .output()
            .unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ran {
            script: script.into(),
            status: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
            bytes: output.stdout,
        }
    }

    /// Prepares `tools/run NAME`. It does not go through `sh`, whose empty environment would hide where the toolchains are.
    pub(crate) fn script(&self, name: &str) -> Command {
        let mut command = Command::new(Path::new(ROOT).join("tools/run"));
        command.arg(name).current_dir(self.path("")).env("NVAR_ORACLE_CACHE", self.path("cache"));
        command
    }

    /// Runs a script that must succeed.
    #[track_caller]
    pub(crate) fn ok(&self, script: &str) -> Ran {
        self.sh(script).exits(0)
    }

    /// Appends `--format json` to a script and parses its output, whatever its exit status.
    #[track_caller]
    pub(crate) fn json(&self, script: &str) -> Value {
        let ran = self.sh(&format!("{script} --format json"));
        serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{script}: no JSON: {}", ran.stderr))
    }

    /// Returns these fields of each image that `nvar list` shows. `|` separates the modules, and commas their images.
    #[track_caller]
    pub(crate) fn listed(&self, arguments: &str, fields: &str) -> String {
        let list = self.json(&format!("nvar list {arguments}"));
        let module =
            |module: &Value| Vec::from_iter(items(&module["images"]).map(|image| row(image, fields))).join(", ");
        Vec::from_iter(items(&list["files"][0]["modules"]).map(module)).join(" | ")
    }

    /// Runs `nvar check` on a command in a directory of the fixtures, with no toolkit on the PATH.
    #[track_caller]
    pub(crate) fn check(&self, directory: &str, options: &str, command: &str) -> Report {
        self.report(&format!("cd $F/{directory}; PATH= '{NVAR}' check FORMAT {options} -- {command}"))
    }

    /// Runs a script that ends in a reporting command, and asserts that its exit status matches its verdict. `--format
    /// json` replaces the arg `FORMAT`, or else is appended.
    #[track_caller]
    pub(crate) fn report(&self, script: &str) -> Report {
        let (before, after) = script.split_once("FORMAT").unwrap_or((script, ""));
        let ran = self.sh(&format!("{before} --format json{after}"));
        let report =
            Report(serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{script}: no report: {}", ran.stderr)));
        ran.exits((report.verdict() == "fail").into());
        report
    }

    /// Checks a link command with an empty PATH, so that nvar knows each compiler and linker by its name alone.
    #[track_caller]
    pub(crate) fn check_without_tools(&self, command: &str) -> Report {
        self.report(&format!("PATH= '{NVAR}' check FORMAT -- {command}"))
    }
}

impl Ran {
    #[track_caller]
    pub(crate) fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}\n{}{}", self.script, self.stdout, self.stderr);
        self
    }

    /// Checks that each part is on standard output or standard error.
    #[track_caller]
    pub(crate) fn says(self, parts: &[&str]) -> Self {
        let all = format!("{}{}", self.stdout, self.stderr);
        for part in parts {
            assert!(all.contains(part), "{}\ndoes not say {part:?}:\n{all}", self.script);
        }
        self
    }

    /// Checks that each part is on standard error.
    #[track_caller]
    pub(crate) fn says_on_stderr(self, parts: &[&str]) -> Self {
        for part in parts {
            assert!(self.stderr.contains(part), "{}\ndoes not say {part:?} on stderr:\n{}", self.script, self.stderr);
        }
        self
    }
}

/// A JSON report of `check`, `why-undefined`, `audit`, `explain` or `libs`.
#[derive(Debug)]
pub(crate) struct Report(pub(crate) Value);

impl Report {
    pub(crate) fn verdict(&self) -> &str {
        self.0["verdict"].as_str().unwrap()
    }

    pub(crate) fn findings(&self) -> &[Value] {
        self.0["findings"].as_array().unwrap()
    }

    /// Returns the distinct strings at a JSON pointer in all findings, sorted.
    pub(crate) fn all(&self, pointer: &str) -> Vec<&str> {
        let mut values: Vec<_> =
            self.findings().iter().filter_map(|finding| finding.pointer(pointer)?.as_str()).collect();
        values.sort_unstable();
        values.dedup();
        values
    }

    /// Returns the distinct kernels that the findings of this severity list, sorted.
    pub(crate) fn kernels(&self, severity: &str) -> Vec<String> {
        let findings = self.findings().iter().filter(|finding| finding["severity"] == severity);
        let names = findings.flat_map(|finding| finding["kernels"].as_array().unwrap());
        Vec::from_iter(BTreeSet::from_iter(names.map(|name| name.as_str().unwrap().to_owned())))
    }

    /// Returns the first fix's corrected command, with its arguments joined by spaces.
    pub(crate) fn command(&self) -> Option<String> {
        let args = self.0.pointer("/findings/0/fixes/0/command")?.as_array()?;
        Some(Vec::from_iter(args.iter().map(|arg| arg.as_str().unwrap())).join(" "))
    }

    pub(crate) fn first_fixes(&self) -> Vec<&str> {
        self.all("/fixes/0/description")
    }
}

/// Runs a test on generated values, and shrinks the first value on which it panics. The seed is fixed and no file of
/// failures is written, so every run tries the same cases.
#[track_caller]
pub(crate) fn for_any<S: Strategy>(cases: u32, values: S, test: impl Fn(S::Value)) {
    let config = Config { cases, failure_persistence: None, max_shrink_iters: 500, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let result = runner.run(&values, |value| {
        test(value);
        Ok(())
    });
    if let Err(error) = result {
        panic!("{error}");
    }
}

#[track_caller]
pub(crate) fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

/// Returns the values of some fields. Spaces separate both the names in `fields` and the values.
pub(crate) fn row(object: &Value, fields: &str) -> String {
    let text = |field| object[field].as_str().map_or_else(|| object[field].to_string(), str::to_owned);
    Vec::from_iter(fields.split(' ').map(text)).join(" ")
}

/// Returns the paths, under `$F`, of fixtures with GPU code: at least one of each form and each toolchain.
pub(crate) fn gpu_fixtures() -> Vec<String> {
    let patterns = "cuda*/*.o cuda*/*.cubin clang-cuda/* hip*/field*.o hip-clang/switch_spirv.o hip-linked/b* \
                    hip-linked/lib[CGS]* chain/lib/* chain/static/* scenarios/arch-ptx-in-all/prog";
    let names = Scratch::with(&[]).ok(&format!("cd $F; ls {patterns}")).stdout;
    names.lines().filter(|name| !name.ends_with("track_host_lto.o")).map(|name| format!("$F/{name}")).collect()
}

fn copy_tree(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.file_type().unwrap().is_dir() {
            copy_tree(&entry.path(), &to.join(entry.file_name()));
        } else {
            fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

/// Returns an archive's members, as the `ar` crate reads them.
pub(crate) fn members(archive: &[u8]) -> Vec<(String, Vec<u8>)> {
    let mut archive = ar::Archive::new(archive);
    let mut members = Vec::new();
    while let Some(entry) = archive.next_entry() {
        let mut entry = entry.unwrap();
        let mut data = Vec::new();
        std::io::copy(&mut entry, &mut data).unwrap();
        members.push((String::from_utf8_lossy(entry.header().identifier()).into_owned(), data));
    }
    members
}

pub(crate) fn member_names(archive: &[u8]) -> Vec<String> {
    members(archive).into_iter().map(|(name, _)| name).collect()
}

/// Returns an object's sections of code and data, as goblin reads them.
pub(crate) fn sections(object: &[u8]) -> BTreeMap<String, Vec<u8>> {
    use goblin::elf::section_header::{SHT_NOBITS, SHT_NULL, SHT_RELA, SHT_STRTAB, SHT_SYMTAB};
    let elf = goblin::elf::Elf::parse(object).unwrap();
    let tables = [SHT_NULL, SHT_NOBITS, SHT_RELA, SHT_STRTAB, SHT_SYMTAB];
    let contents = elf.section_headers.iter().filter(|section| !tables.contains(&section.sh_type));
    contents
        .map(|section| (elf.shdr_strtab[section.sh_name].to_owned(), object[section.file_range().unwrap()].to_vec()))
        .collect()
}

/// Returns the file offset of a section's contents.
pub(crate) fn section_offset(object: &[u8], name: &str) -> usize {
    let elf = goblin::elf::Elf::parse(object).unwrap();
    let section = elf.section_headers.iter().find(|section| &elf.shdr_strtab[section.sh_name] == name);
    section.unwrap().file_range().unwrap().start
}
