//! Lanes waiting for something, first come first served, each at most once.

use std::collections::{HashSet, VecDeque};

#[derive(Default)]
pub struct Turns {
    order: VecDeque<i32>,
    members: HashSet<i32>,
}

impl Turns {
    pub fn join(&mut self, lane: i32) {
        if self.members.insert(lane) {
            self.order.push_back(lane);
        }
    }

    pub fn has(&self, lane: i32) -> bool {
        self.members.contains(&lane)
    }

    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    pub fn next(&mut self) -> Option<i32> {
        self.order.pop_front().inspect(|lane| _ = self.members.remove(lane))
    }

    pub fn take(&mut self, most: usize) -> Vec<i32> {
        std::iter::from_fn(|| self.next()).take(most).collect()
    }
}
