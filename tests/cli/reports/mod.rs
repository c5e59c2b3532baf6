//! Tests of what all reporting commands share: verdicts, messages, output formats and baselines.

mod baselines;
mod ci_formats;
mod messages;
mod verdicts;
