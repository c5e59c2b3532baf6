//! Learns from a compiler driver which line it would give the linker.
//!
//! With `-###` a driver prints its plan and runs nothing. It is shown only its own options, and a marker for each
//! run of inputs, so one answer serves all the commands that a fix tries.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use bstr::{BStr, BString, ByteSlice};
use hashbrown::HashMap;
use nvar_formats::archive::base_name;

use super::ld_options::find;
use super::{Line, Named, Source, Word};
use crate::command::arguments::Arguments;
use crate::command::launchers::Environment;
use crate::files::{as_path, as_word};
use crate::{HostDoubt, HostFault, Obstacle, System};

const INPUTS_MARKER: &str = "-lnvar-inputs-";
const FOLDERS_MARKER: &str = "-Lnvar-folders";

/// GCC's and clang's options whose value is the next word.
const VALUED: &str = "\
    -B -D -I -MF -MQ -MT -T -U -Xassembler -Xclang -Xpreprocessor -arch -e -idirafter -imacros -include -iprefix -iquote \
    -isysroot -isystem -mllvm -rpath -specs -target -u -z --param --specs --sysroot \
    -Xarch_device -Xarch_host -Xoffload-linker";
/// With these the driver does not link, compiles first, or runs something other than what it prints.
const UNMODELLED: &str = "-c -S -E -M -MM -x -fsyntax-only -wrapper -### --help --version";
const SOURCE_EXTENSIONS: &str = "c cc cp cpp cxx c++ C CPP i ii s S sx cu hip f F f90 F90 for m mm h hh hpp ll bc";

/// A driver's answers, by question.
#[derive(Default)]
pub(crate) struct Plans(RefCell<HashMap<Vec<BString>, Option<BString>>>);

/// A driver's line, parted into the question and what the markers stand for.
#[derive(Default)]
pub(crate) struct Sorted {
    pub(crate) question: Vec<BString>,
    runs: Vec<Vec<Word>>,
    /// The inputs that the driver itself sees, unlike those behind `-Wl,` and `-Xlinker`.
    pub(crate) direct: Vec<Named<Source>>,
    /// The first word of each of those, which a HIP driver tries to open all the same.
    pub(crate) leading: Vec<PathBuf>,
    pub(crate) folders: Vec<Word>,
    output: Vec<Word>,
    /// Reads the response files behind `-Wl,` and `-Xlinker`.
    passed_on: Arguments,
}

pub(crate) struct Answer {
    pub(crate) text: BString,
}

/// The program of the result is a path.
pub(crate) fn linker_line(
    line: &Line,
    environment: &Environment,
    system: &dyn System,
    plans: &Plans,
) -> Result<Line, Obstacle> {
    let sorted = Sorted::of(&line.words, system)?;
    let no_plan = || HostDoubt::NoPlan(line.program.clone());
    let answer = plans.ask(&line.program, &sorted.question, environment, system).ok_or_else(no_plan)?;
    if answer.error().is_some() {
        return Err(answer.refusal().map_or_else(|| no_plan().into(), |cause| HostFault::Rejected(cause).into()));
    }
    let jobs = answer.jobs();
    let Some([job]) = jobs.as_deref() else { return Err(no_plan().into()) };
    let (program, planned) = job.split_first().ok_or_else(no_plan)?;
    let words = sorted.fill(planned).ok_or_else(no_plan)?;
    let program = match base_name(program) {
        b"collect2" => {
            let chosen = planned.iter().rev().find_map(|word| word.strip_prefix(b"-fuse-ld="));
            as_word(&run_by_collect2(chosen, &answer.text, environment, system)?).into()
        }
        _ => program.clone(),
    };
    Ok(Line { program, words })
}

impl Plans {
    /// `None` if the driver is not there, or does not run.
    pub(crate) fn ask(
        &self,
        program: &[u8],
        question: &[BString],
        environment: &Environment,
        system: &dyn System,
    ) -> Option<Answer> {
        let driver = environment.programs(system, program).into_iter().next()?;
        let ask = |question: &Vec<BString>| system.ask(&driver, question, &environment.variables(system));
        let text = self.0.borrow_mut().entry(question.to_vec()).or_insert_with_key(ask).clone()?;
        Some(Answer { text })
    }
}

impl Answer {
    pub(crate) fn error(&self) -> Option<&BStr> {
        self.text.lines().find_map(|line| Some(line.split_once_str(" error: ")?.1.as_bstr()))
    }

    /// An error that the real command would meet too, whatever its inputs.
    pub(crate) fn refusal(&self) -> Option<String> {
        let refusals = ["unrecognized command", "unknown argument", "unsupported option '", "invalid linker name"];
        self.error().filter(|error| refusals.iter().any(|start| error.starts_with_str(start))).map(BStr::to_string)
    }

    /// Each a program and its arguments. clang quotes its own, unlike the scripts that may run before it.
    pub(crate) fn jobs(&self) -> Option<Vec<Vec<BString>>> {
        let start = if self.text.contains_str("clang version ") { " \"" } else { " " };
        let jobs = self.text.lines().filter(|line| line.starts_with_str(start) && !line.starts_with(b" ("));
        jobs.map(|job| Some(shlex::bytes::split(job)?.into_iter().map(BString::from).collect())).collect()
    }
}

fn is_source(file: &[u8]) -> bool {
    file.rsplit_once_str(".").is_some_and(|(_, ending)| find(SOURCE_EXTENSIONS, ending).is_some())
}

/// Whether this argument has a driver compile, or do no work at all.
pub(crate) fn compiles(word: &[u8]) -> bool {
    if word.starts_with(b"-") { find(UNMODELLED, word).is_some() } else { is_source(word) }
}

fn run_by_collect2(
    chosen: Option<&[u8]>,
    plan: &[u8],
    environment: &Environment,
    system: &dyn System,
) -> Result<PathBuf, Obstacle> {
    let name = BString::from(chosen.map_or(b"ld".to_vec(), |chosen| [b"ld.", chosen].concat()));
    let own_folders = plan.lines().find_map(|line| line.strip_prefix(b"COMPILER_PATH=")).unwrap_or_default();
    let own = own_folders.split_str(":").map(|folder| as_path(folder).join(as_path(&name)));
    let exists = |path: &Path| system.identity(path).is_ok();
    own.filter(|path| exists(path)).chain(environment.programs(system, &name)).next().ok_or_else(|| match chosen {
        Some(_) => HostFault::Rejected(format!("{name} is not on the PATH")).into(),
        // GCC can be built to run a linker from anywhere.
        None => HostDoubt::Linker(name).into(),
    })
}

impl Sorted {
    pub(crate) fn of(mut words: &[Word], system: &dyn System) -> Result<Self, Obstacle> {
        let mut sorted = Self { question: vec!["-###".into(), FOLDERS_MARKER.into()], ..Self::default() };
        while let [word, rest @ ..] = words {
            let text = word.value.as_slice();
            let takes_value = matches!(text, b"-o" | b"-l" | b"-L" | b"-Xlinker") || find(VALUED, text).is_some();
            let Some((typed, after)) = words.split_at_checked(1 + usize::from(takes_value)) else {
                return Err(HostFault::Rejected(format!("{} needs a value", word.value)).into());
            };
            let both = || typed.iter().map(|word| Word::fixed(word.value.clone()));
            match text {
                // GCC hands an empty word on, and clang drops it.
                _ if text.is_empty() || text.starts_with(b"-Wl,") && text.split_str(",").any(<[u8]>::is_empty) => {
                    return Err(HostDoubt::Option(format!("'{}'", word.value).into()).into());
                }
                _ if find(UNMODELLED, text).is_some() || text.starts_with(b"-x") => {
                    return Err(HostDoubt::Option(word.value.clone()).into());
                }
                [b'-', b'o', ..] => sorted.output = both().collect(),
                [b'-', b'L', ..] => sorted.folders.extend_from_slice(typed),
                b"-l" => {
                    sorted.direct.push(Named { value: Source::Library(rest[0].value.clone()), argument: None });
                    sorted.add_inputs(both());
                }
                b"-Xlinker" => sorted.add_passed(vec![rest[0].value.clone()], system)?,
                _ if let Some(list) = text.strip_prefix(b"-Wl,") => {
                    sorted.add_passed(list.split_str(",").map(BString::from).collect(), system)?;
                }
                [b'-', b'l', name @ ..] => sorted.add_direct(word, Source::Library(name.into())),
                [b'-', ..] => sorted.question.extend(both().map(|word| word.value)),
                _ if is_source(text) => {
                    return Err(HostDoubt::Source(as_path(text).into()).into());
                }
                _ => sorted.add_direct(word, Source::File(as_path(text).into())),
            }
            words = after;
        }
        if sorted.runs.is_empty() {
            return Err(HostFault::Rejected("there are no input files".into()).into());
        }
        Ok(sorted)
    }

    /// What the linker gets from the command itself.
    pub(crate) fn typed(&self) -> Vec<Word> {
        self.folders.iter().chain(self.runs.iter().flatten()).cloned().collect()
    }

    /// A planned linker's arguments with the markers replaced. `None` if an option that is not known here has taken
    /// a marker for its value.
    pub(crate) fn fill(&self, planned: &[BString]) -> Option<Vec<Word>> {
        let (mut runs, mut folders) = (self.runs.clone(), self.folders.clone());
        let mut words = Vec::new();
        for word in planned {
            let number =
                word.strip_prefix(INPUTS_MARKER.as_bytes()).and_then(|number| number.to_str().ok()?.parse().ok());
            match number.and_then(|number: usize| runs.get_mut(number)) {
                Some(run) => words.append(run),
                None if word == FOLDERS_MARKER => words.append(&mut folders),
                // These are for collect2.
                None if word.starts_with(b"-fuse-ld=") || word.starts_with(b"-flto") || word == "-fno-lto" => {}
                None => words.push(Word::fixed(word.clone())),
            }
        }
        words.extend_from_slice(&self.output);
        runs.iter().chain([&folders]).all(Vec::is_empty).then_some(words)
    }

    /// The linker reads `@FILE` too.
    fn add_passed(&mut self, words: Vec<BString>, system: &dyn System) -> Result<(), Obstacle> {
        self.leading.extend(words.first().map(|first| as_path(first).into()));
        let words = self.passed_on.spell_out(&words, system)?;
        self.add_inputs(words.into_iter().map(|word| Word::fixed(word.value)));
        Ok(())
    }

    fn add_direct(&mut self, word: &Word, value: Source) {
        self.direct.push(Named { value, argument: word.argument });
        self.add_inputs([word.clone()]);
    }

    fn add_inputs(&mut self, words: impl IntoIterator<Item = Word>) {
        if !self.question.last().is_some_and(|last| last.starts_with_str(INPUTS_MARKER)) {
            self.question.push(format!("{INPUTS_MARKER}{}", self.runs.len()).into());
            self.runs.push(Vec::new());
        }
        if let Some(run) = self.runs.last_mut() {
            run.extend(words);
        }
    }
}
