//! Where the stages keep their own state, without anything else knowing its types.

use std::sync::Arc;

use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct StageState(Mutex<http::Extensions>);

impl StageState {
    /// The one value of type `T`, which is made at its first use.
    pub(crate) fn get<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        self.0.lock().get_or_insert_default::<Arc<T>>().clone()
    }
}
