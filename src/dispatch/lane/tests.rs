//! A lane against a model of its rows in Postgres, under any order of commits, reads, replies, time and lease loss.

use std::collections::{BTreeMap, HashSet, VecDeque};

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::delivery::id;
use crate::delivery::outcome::Reply;
use crate::delivery::outcome::tests::{POLICY, answer};
use crate::event::time::between;
use crate::store::lanes::{Front, Look};
use crate::store::{Handover, Wake};
use crate::subscription::health::tests::BREAKER;

#[derive(Clone, Debug)]
enum Happening {
    Commit { rows: u8, bulk: bool },
    HintArrives,
    HintIsLost,
    Poll,
    ReadBegins,
    ReadEnds,
    Load,
    Reply(Option<u16>),
    Settle,
    Wait { millis: u64 },
    Edit,
    Shed,
    LeaseIsLost,
}

struct World {
    subscription: Subscription,
    now: Timestamp,
    slots: Budget,
    bytes: Budget,

    queue: BTreeMap<Uuid, Ticket>,
    queued: u128,
    stamp: Timestamp,
    revision: i64,
    due_at: Option<Timestamp>,
    position: Position,
    stored: LaneReport,

    lane: Option<Lane>,
    hints: VecDeque<Wake>,
    reading: Vec<(Look, Front)>,
    flying: VecDeque<Job>,
    unsettled: Vec<Outcome>,
    starts: Vec<Timestamp>,
    ended: HashSet<Uuid>,
}

impl World {
    fn new(fields: serde_json::Value) -> Self {
        let now = Timestamp::constant(1_000_000, 0);
        Self {
            subscription: crate::subscription::tests::subscription(fields),
            now,
            slots: Budget::new(16),
            bytes: Budget::new(10_000),
            queue: BTreeMap::new(),
            queued: 0,
            stamp: now,
            revision: 1,
            due_at: None,
            position: Position { seen: now, first_due: None },
            stored: LaneReport::default(),
            lane: None,
            hints: VecDeque::new(),
            reading: Vec::new(),
            flying: VecDeque::new(),
            unsettled: Vec::new(),
            starts: Vec::new(),
            ended: HashSet::new(),
        }
    }

    fn undergo(&mut self, happening: Happening) {
        let now = self.now;
        match (happening, self.lane.as_mut()) {
            (Happening::Commit { rows, bulk }, _) => self.commit(rows, bulk),
            (Happening::HintArrives, Some(lane)) => {
                self.hints.pop_front().into_iter().for_each(|hint| lane.receive(hint, &self.bytes, now));
            }
            (Happening::HintIsLost, _) => _ = self.hints.pop_front(),
            (Happening::Wait { millis }, _) => self.now = after(now, Duration::from_millis(millis)),
            (Happening::Edit, _) => {
                self.revision += 1;
                self.wake();
            }
            (Happening::Reply(status), Some(lane)) => {
                if let Some(job) = self.flying.pop_front() {
                    let reply = status.map_or(Reply::TimedOut, answer);
                    let sent = Sent::Attempted { started_at: now, duration: Duration::ZERO, reply };
                    self.unsettled.extend(lane.finish(&job, sent, now, 0.5).0);
                }
            }
            (Happening::ReadEnds, Some(lane)) => {
                self.reading.drain(..).for_each(|(look, it)| lane.read(&look, it, now))
            }
            (Happening::Shed, Some(lane)) => lane.draining = true,
            (Happening::LeaseIsLost, Some(_)) => self.evict(),
            // The clerk does one thing at a time.
            _ if !self.reading.is_empty() => {}
            (Happening::Poll, _) => self.poll(),
            (Happening::ReadBegins, Some(_)) => self.begin_read(),
            (Happening::Load, Some(lane)) if lane.wants_events() => {
                let mut wanted = Vec::new();
                lane.reserve(&self.bytes, &mut wanted);
                lane.load(&wanted.into_iter().map(|id| (id, event())).collect());
            }
            (Happening::Settle, Some(_)) => self.settle(),
            _ => {}
        }
        self.launch();
    }

    fn row(&self) -> Wake {
        Wake { subscription: 0, stamp: self.stamp, revision: self.revision, handover: None }
    }

    fn wake(&mut self) {
        self.stamp = self.now.max(after(self.stamp, Duration::from_micros(1)));
        self.due_at = Some(self.due_at.map_or(self.now, |due| due.min(self.now)));
    }

    fn commit(&mut self, rows: u8, bulk: bool) {
        let previous_stamp = self.stamp;
        self.wake();
        let mut work = Vec::new();
        for _ in 0..rows {
            self.queued += 1;
            let delivery = id::of_delivery(Uuid::from_u128(self.queued << 32), 0);
            let (due_at, expires_at, budget) = (self.stamp, Timestamp::MAX, POLICY.max_attempts);
            let ticket = Ticket { delivery, bulk, due_at, expires_at, budget, size: 100, ..Ticket::default() };
            self.queue.insert(delivery, ticket);
            work.push((ticket, event()));
        }
        self.hints.push_back(Wake { handover: (!bulk).then_some(Handover { previous_stamp, work }), ..self.row() });
    }

    fn poll(&mut self) {
        let health = Health {
            failures: self.stored.failures.unsigned_abs(),
            failing_since: self.stored.failing_since,
            breaker_open: self.stored.breaker_open,
            ..Health::default()
        };
        let (subscription, position, next_start_at) =
            (self.subscription.clone(), self.position, self.stored.next_start_at);
        let claim = Claim { subscription, lane: self.row(), position, next_start_at, health, health_epoch: 0 };
        let breaker = Breaker { disable_after: Duration::MAX, ..BREAKER };
        match self.lane.take() {
            None if self.due_at.is_some_and(|due| due <= self.now) => {
                self.lane = Some(Lane::new(claim, &POLICY, breaker, self.now));
            }
            None => {}
            Some(lane) if lane.should_release(self.now) => {
                let report = lane.release(self.now);
                self.position = Position { seen: report.seen_stamp.unwrap(), first_due: report.first_due_at };
                self.due_at = if report.known_stamp == Some(self.stamp) { report.due_at } else { self.due_at };
                self.stored = report;
            }
            Some(mut lane) => {
                lane.hear(&claim.lane, self.now);
                lane.wants_hastening = false;
                if lane.is_stale() {
                    lane.reload(claim, &POLICY, self.now);
                }
                self.lane = Some(lane);
            }
        }
    }

    fn begin_read(&mut self) {
        let lane = self.lane.as_ref().unwrap();
        let known: HashSet<_> = lane.known().collect();
        let front = |look: Look| {
            let is_wanted =
                |it: &&Ticket| it.bulk == look.bulk && it.due_at >= look.since && !known.contains(&it.delivery);
            let mut tickets: Vec<_> = self.queue.values().filter(is_wanted).copied().collect();
            tickets.sort_by_key(|ticket| ticket.due_at);
            tickets.truncate(look.most as usize);
            (look, Front { lane: self.row(), tickets })
        };
        self.reading = lane.looks(self.now).map(front).collect();
    }

    fn settle(&mut self) {
        let lane = self.lane.as_mut().unwrap();
        for outcome in self.unsettled.drain(..) {
            let row = self.queue.remove(&outcome.ticket.delivery).unwrap();
            assert_eq!(row, outcome.ticket, "an outcome names its row as it is stored");
            if let Fate::RetryAt(due_at) = outcome.fate {
                let failures = row.failures + u32::from(!outcome.attempt.as_ref().unwrap().is_probe);
                assert!(due_at > row.due_at && failures < row.budget);
                self.queue.insert(row.delivery, Ticket { due_at, failures, attempts: row.attempts + 1, ..row });
            } else {
                self.ended.insert(row.delivery);
            }
            lane.settled(&outcome);
        }
        self.stored = lane.report().unwrap_or(self.stored.clone());
    }

    fn evict(&mut self) {
        (self.lane, self.reading, self.flying, self.unsettled) = Default::default();
        self.position.first_due =
            Some(self.position.first_due.map_or(self.position.seen, |due| due.min(self.position.seen)));
        self.now = after(self.now, Duration::from_secs(20));
    }

    fn launch(&mut self) {
        while let Some(Step::Send(job)) = self.lane.as_mut().map(|lane| lane.step(&self.slots, self.now)) {
            let under_way = self.flying.iter().map(|it| it.ticket).chain(self.unsettled.iter().map(|it| it.ticket));
            assert!(under_way.into_iter().all(|it| it.delivery != job.ticket.delivery), "sent twice at once");
            assert_eq!(self.queue.get(&job.ticket.delivery), Some(&job.ticket), "sent after it ended or moved");
            assert!(job.ticket.due_at <= self.now.max(self.stamp), "sent before it was due");
            assert!(!job.is_probe || self.flying.is_empty(), "probes go one at a time");
            self.flying.push_back(job);
            self.starts.push(self.now);
            assert!(self.flying.len() <= self.subscription.controls.max_concurrency as usize);
        }
    }

    /// From now on all goes well, and no hint is needed.
    fn heal(&mut self) {
        use Happening::*;
        for _ in 0..4 * self.queue.len() + 20 {
            let round = [ReadEnds, Poll, ReadBegins, ReadEnds, Load, Reply(Some(200)), Settle, Wait { millis: 15_000 }];
            round.into_iter().for_each(|happening| self.undergo(happening));
        }
    }
}

fn event() -> Arc<Event> {
    Arc::new(Event::own(Some("alice".into()), "t", "e".into(), Timestamp::UNIX_EPOCH, "1".into()))
}

fn happening() -> impl Strategy<Value = Happening> {
    use Happening::*;
    let status = prop::sample::select(vec![Some(200), Some(200), Some(500), Some(500), Some(429), Some(404), None]);
    prop_oneof![
        4 => (1..12_u8, prop::bool::weighted(0.2)).prop_map(|(rows, bulk)| Commit { rows, bulk }),
        20 => prop::sample::select(vec![HintArrives, Poll, ReadBegins, ReadEnds, Load, Settle]),
        10 => status.prop_map(Reply),
        4 => prop_oneof![0..100_u64, 0..40_000_u64].prop_map(|millis| Wait { millis }),
        2 => prop::sample::select(vec![HintIsLost, Edit, Shed, LeaseIsLost]),
    ]
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn loses_nothing_repeats_nothing_and_keeps_its_limits(
        max_concurrency in 1..6_u32,
        rate_limit in prop::option::of(1..30_u32),
        story in prop::collection::vec(happening(), 0..250),
    ) {
        let mut world = World::new(json!({"maxConcurrency": max_concurrency, "rateLimit": rate_limit}));
        story.into_iter().for_each(|happening| world.undergo(happening));
        world.heal();

        prop_assert_eq!(world.ended.len() as u128, world.queued);
        prop_assert!(world.lane.is_none() && world.due_at.is_none(), "an idle lane is released, and is not due");
        prop_assert_eq!((world.slots.used(), world.bytes.used()), (0, 0));
        if let Some(rate) = rate_limit {
            let spans = world.starts.windows(rate as usize + 2).map(|run| between(run[0], run[run.len() - 1]));
            prop_assert!(spans.into_iter().all(|span| span > Duration::from_secs(1)));
        }
    }
}

#[test]
fn a_fresh_delivery_passes_a_bulk_replay() {
    use Happening::*;
    let mut world = World::new(json!({"maxConcurrency": 1}));
    let story = [Commit { rows: 100, bulk: true }, Poll, ReadBegins, ReadEnds, Load, Load];
    let then = [HintArrives, Commit { rows: 1, bulk: false }, HintArrives, Reply(Some(200))];
    story.into_iter().chain(then).for_each(|happening| world.undergo(happening));
    assert_eq!(world.flying.iter().map(|job| job.ticket.bulk).collect::<Vec<_>>(), [false]);
}
