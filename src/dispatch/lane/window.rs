//! How many requests a lane may have in flight. It must earn them, so dead endpoints cannot fill the slots.

use crate::delivery::outcome::Reply;

/// With two, one hanging request does not stop the lane.
const SMALLEST: usize = 2;

pub struct Window {
    earned: usize,
}

impl Window {
    pub fn new() -> Self {
        Self { earned: SMALLEST }
    }

    pub fn size(&self, max_concurrency: u32) -> usize {
        self.earned.min(max_concurrency as usize)
    }

    /// Whether the endpoint has been answering.
    pub fn has_grown(&self) -> bool {
        self.earned > SMALLEST
    }

    /// One more for each answer doubles it every round trip. One that is mostly unused stays as it is, since events
    /// are loaded to fill it. `in_flight` counts the request that has ended.
    pub fn observe(&mut self, reply: &Reply, in_flight: usize, max_concurrency: u32) {
        let size = self.size(max_concurrency);
        self.earned = match reply {
            Reply::Answered { .. } if 2 * in_flight < size => self.earned,
            Reply::Answered { .. } => size + 1,
            Reply::TimedOut | Reply::Failed(_) => self.earned / 2,
        }
        .max(SMALLEST);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::delivery::outcome::tests::answer;

    #[test]
    fn grows_with_answers_while_it_is_used_up_to_the_limit_and_falls_on_a_time_out() {
        let mut window = Window::new();
        assert_eq!([window.size(32), window.size(1)], [2, 1]);
        (0..100).for_each(|_| window.observe(&answer(200), 3, 32));
        assert_eq!(window.size(32), 7);
        (0..100).for_each(|_| window.observe(&answer(200), window.size(32), 32));
        assert_eq!(window.size(32), 32);
        window.observe(&Reply::TimedOut, 1, 32);
        assert_eq!(window.size(32), 16);
    }
}
