//! Deleting an env, and nothing else that lies in its folder.

use std::path::PathBuf;

use torchup_core::env::Env;
use torchup_core::problem::Result;

use super::lock::{EnvLock, LOCK_FILE};
use super::record::Record;
use super::{activation, remembered, state_folder, transaction};
use crate::owned::tree::Scope;
use crate::owned::{self, Inventory, OwnedPath};
use crate::places;

/// Returns what stays because no installer wrote it, such as the checkouts in `src`.
pub fn remove(env: &Env, lock: EnvLock) -> Result<Vec<PathBuf>> {
    let (root, state) = (&env.root, state_folder(&env.root));
    // The snapshot of an unfinished change may hold the only copy of a file.
    transaction::recover(&lock)?;
    if let Some(record) = Record::read(root)? {
        let unproven = Record { inputs: String::new(), packages: String::new(), proof: None, ..record };
        // People remove an env because its disk is full. With no constraints, it is not taken for whole either.
        if unproven.write(root).is_err() {
            let constraints = OwnedPath::in_state_folder(root, &activation::constraints_path(root));
            constraints.map_or(Ok(()), OwnedPath::remove)?;
        }
    }
    Inventory::take(root, &Scope::of(root))?.remove_all()?;
    drop(lock);
    // The env is gone, and a pointer to none is passed over.
    let _ = remembered::forget(root);
    owned::remove_if_empty(root);
    let mut kept = places::entries(root);
    if places::entries(&state) == [state.join(LOCK_FILE)] {
        kept.retain(|path| *path != state);
    }
    Ok(kept)
}
