use bstr::BString;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Format(#[from] nvar_formats::Error),
    #[error("a program or shared library; sections can be copied only from relocatable objects")]
    NotRelocatable,
    #[error("symbol `{symbol}' required but not present: section {section} refers to it, and it is in no kept section")]
    DroppedSymbol { symbol: BString, section: BString },
    #[error("section {0} is tied to a section that is not kept")]
    DroppedLink(BString),
    #[error("{0} is too large for its format")]
    TooLarge(String),
}
