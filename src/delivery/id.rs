//! A stored event's id is a version 7 UUID whose last 32 bits are zero. Its delivery to a subscription has that
//! subscription's number there instead. So one primary key finds a delivery, finds an event's deliveries, keeps them
//! in time order, and makes a second delivery for the same pair impossible.

use jiff::Timestamp;
use uuid::Uuid;

const SUBSCRIPTION_BITS: u128 = u32::MAX as u128;
const BITS_AFTER_TIME: u32 = 80;

pub fn of_event(version_7: Uuid) -> Uuid {
    Uuid::from_u128(version_7.as_u128() & !SUBSCRIPTION_BITS)
}

pub fn of_delivery(event: Uuid, subscription: i32) -> Uuid {
    Uuid::from_u128(event.as_u128() | u128::from(subscription.cast_unsigned()))
}

pub fn subscription_of(delivery: Uuid) -> i32 {
    (delivery.as_u128() & SUBSCRIPTION_BITS) as i32
}

/// When the id was made, to the millisecond.
pub fn time_of(id: Uuid) -> Timestamp {
    Timestamp::from_millisecond((id.as_u128() >> BITS_AFTER_TIME) as i64).unwrap_or(Timestamp::MAX)
}

/// Sorts before every id made in or after that millisecond, and after all earlier ones.
pub fn first_at(time: Timestamp) -> Uuid {
    Uuid::from_u128(u128::try_from(time.as_millisecond()).unwrap_or(0) << BITS_AFTER_TIME)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delivery_leads_back_to_its_event_and_subscription() {
        let event = of_event(Uuid::now_v7());
        let delivery = of_delivery(event, i32::MAX);
        assert_eq!((of_event(delivery), subscription_of(delivery)), (event, i32::MAX));
        assert!(first_at(time_of(event)) <= event);
    }

    #[test]
    fn event_ids_rise_within_a_process() {
        let ids: Vec<_> = (0..10_000).map(|_| of_event(Uuid::now_v7())).collect();
        assert!(ids.is_sorted_by(|a, b| a < b));
    }
}
