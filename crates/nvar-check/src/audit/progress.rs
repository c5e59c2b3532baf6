//! Long work, on all cores, of which the user is kept informed.

use nvar_input::map_in_order;

pub trait Progress: Sync {
    fn start(&self, work: &'static str, count: usize);
    fn advance(&self);
}

pub(crate) fn in_turn<'i, T: Sync, R: Send>(
    progress: &dyn Progress,
    name: &'static str,
    items: &'i [T],
    work: impl Fn(&'i T) -> R + Sync + Send,
) -> Vec<R> {
    progress.start(name, items.len());
    map_in_order(items, |item| {
        let result = work(item);
        progress.advance();
        result
    })
}
