//! What nvar knows about SCRAM, the build tool of CMS. Its users write no link command, so they need their fixes as lines of
//! a BuildFile.xml, or as packages to check out.
//!
//! `product` tells from a path what a link makes. `areas` finds the packages, products and tools of the release areas, and
//! `build_file` reads what a package declares. `fixes` restates the fixes of findings with those, and `leftovers` finds the
//! archive members whose sources are gone.

mod areas;
mod build_file;
mod fixes;
mod leftovers;
mod product;

pub(crate) use self::areas::Areas;
pub use self::build_file::BuildFile;
pub use self::product::WorkDirectory;
pub(crate) use self::product::name_of_product;
