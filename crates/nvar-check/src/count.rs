//! The kinds of things that a report counts.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Count {
    SharedObjects,
    Programs,
    DeviceArchives,
    DeviceLinks,
    HostLinks,
    Archives,
    Loads,
    Files,
    Gpus,
    LogLines,
    UncheckedSteps,
    DistinctErrors,
    FurtherErrors,
    FollowOnLines,
    AcceptedFindings,
}

impl Count {
    /// Its key in the JSON report, which is stable, and the noun for one of them, which is not.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::SharedObjects => ("shared_objects", "shared object"),
            Self::Programs => ("programs", "program"),
            Self::DeviceArchives => ("device_archives", "device archive"),
            Self::DeviceLinks => ("device_links", "device link"),
            Self::HostLinks => ("host_links", "host link"),
            Self::Archives => ("archives", "archive"),
            Self::Loads => ("loads", "load"),
            Self::Files => ("files", "file"),
            Self::Gpus => ("gpus", "GPU"),
            Self::LogLines => ("log_lines", "log line"),
            Self::UncheckedSteps => ("unchecked_steps", "unchecked step"),
            Self::DistinctErrors => ("distinct_errors", "distinct error"),
            Self::FurtherErrors => ("further_errors", "further error"),
            Self::FollowOnLines => ("follow_on_lines", "follow-on line"),
            Self::AcceptedFindings => ("accepted_findings", "accepted finding"),
        }
    }

    pub fn key(self) -> &'static str {
        self.names().0
    }

    pub fn noun(self) -> &'static str {
        self.names().1
    }
}
