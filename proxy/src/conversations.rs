//! The latest large bodies that were scanned, from which the scan of a conversation's next turn goes on.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use egressd_payload::{BodyScanner, FlatBody, Head, Stop};
use parking_lot::Mutex;

use crate::budget::{Budget, Resource};
use crate::limits;

/// One client under one set of rules. Nothing is shared between two, not even time saved.
pub(crate) type Owner = Weak<dyn Send + Sync>;

/// The oldest first.
#[derive(Default)]
pub(crate) struct Conversations(Mutex<VecDeque<(Owner, Arc<FlatBody>)>>);

impl Conversations {
    /// As [`BodyScanner::scan_flat`]. An owner must always bring the same scanner.
    pub(crate) fn scan(
        &self,
        (owner, scanner): (Owner, &BodyScanner),
        head: &Head<'_>,
        body: &Bytes,
        budget: &Budget,
    ) -> Result<Option<Arc<FlatBody>>, Stop> {
        let own: Vec<_> = (self.0.lock().iter())
            .filter(|(other, _)| other.ptr_eq(&owner))
            .map(|(_, earlier)| earlier.clone())
            .collect();
        let closest = (own.iter())
            .map(|earlier| (earlier, earlier.shared_with(body)))
            .max_by_key(|&(_, shared)| shared);
        let earlier = closest.map(|(earlier, _)| &**earlier);
        let Some(scanned) = scanner.scan_flat(head, body, earlier)?.map(Arc::new) else {
            return Ok(None);
        };
        // Two conversations may share a long prompt, and must not take turns at replacing each other.
        let outdated = match closest {
            Some((earlier, shared)) if shared > earlier.size() / 4 * 3 => Some(earlier),
            _ => own
                .first()
                .filter(|_| own.len() >= limits::CONVERSATIONS_A_CLIENT),
        };
        let mut kept = self.0.lock();
        kept.retain(|(owner, body)| {
            owner.strong_count() > 0 && outdated.is_none_or(|old| !Arc::ptr_eq(old, body))
        });
        kept.push_back((owner, scanned.clone()));
        let room = budget.limit(Resource::Memory) / limits::CONVERSATIONS_PART;
        let size = |body: &FlatBody| body.size() + limits::SCANNER_BYTES;
        let mut held: usize = kept.iter().map(|(_, body)| size(body)).sum();
        while let Some((_, oldest)) = kept.pop_front_if(|_| held > room) {
            held -= size(&oldest);
        }
        Ok(Some(scanned))
    }
}
