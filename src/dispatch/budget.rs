//! Request slots and body bytes, shared so that no owner can take them all.
//!
//! An owner may take more only if it then holds no more than is free. So one busy owner stops at half, `n` of them
//! at `1/(n+1)` each, and some is always left for the next, with no count of owners or queue of turns to keep.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

#[derive(Clone)]
pub struct Budget(Arc<Mutex<Ledger>>);

struct Ledger {
    capacity: usize,
    free: usize,
    held: HashMap<Arc<str>, usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// The lane cannot move without it. It may go past the owner's half, so that an owner's hanging endpoints do not
    /// block its healthy one.
    First,
    More,
    /// It is worth having only while the budget is mostly unused.
    Spare,
}

/// Given back when it is dropped.
pub struct Share {
    budget: Budget,
    owner: Arc<str>,
    amount: usize,
}

impl Budget {
    pub fn new(capacity: usize) -> Self {
        Self(Arc::new(Mutex::new(Ledger { capacity, free: capacity, held: HashMap::new() })))
    }

    pub fn take(&self, owner: &Arc<str>, amount: usize, need: Need) -> Option<Share> {
        let mut ledger = self.0.lock();
        let Ledger { capacity, free, .. } = *ledger;
        // Otherwise something too large for the budget would wait for ever.
        let amount = amount.min(capacity.div_ceil(2));
        let held = ledger.held.get(owner).copied().unwrap_or(0);
        // Judged by what would be left, or one large event could take all that is meant for the next owner.
        let (holding, left) = (held + amount, free.saturating_sub(amount));
        let is_fair = match need {
            Need::First => held == 0 || holding <= 3 * left,
            Need::More => held == 0 || holding <= left,
            Need::Spare => capacity - free + amount <= capacity / 8,
        };
        (is_fair && amount <= free).then(|| {
            ledger.free -= amount;
            *ledger.held.entry(owner.clone()).or_default() += amount;
            Share { budget: self.clone(), owner: owner.clone(), amount }
        })
    }

    pub fn used(&self) -> usize {
        let ledger = self.0.lock();
        ledger.capacity - ledger.free
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut ledger = self.budget.0.lock();
        ledger.free += self.amount;
        match ledger.held.get_mut(&self.owner) {
            Some(held) if *held > self.amount => *held -= self.amount,
            _ => _ = ledger.held.remove(&self.owner),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_all(budget: &Budget, owner: &str, need: Need) -> Vec<Share> {
        std::iter::from_fn(|| budget.take(&owner.into(), 1, need)).collect()
    }

    #[test]
    fn a_greedy_owner_always_leaves_room() {
        let budget = Budget::new(100);
        let more = take_all(&budget, "alice", Need::More);
        let first = take_all(&budget, "alice", Need::First);
        let others = take_all(&budget, "bob", Need::More);
        assert_eq!([more.len(), first.len(), others.len()], [50, 25, 12]);
        drop((more, first, others));
        assert_eq!((budget.used(), budget.0.lock().held.len()), (0, 0));
    }
}
