//! Tests of what all reporting commands share: verdicts, output formats and baselines.

mod baselines;
mod ci_formats;
mod verdicts;
