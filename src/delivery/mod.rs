//! One delivery: its id, body, signatures, outcome and backoff. Pure: no socket, no clock, no SQL.

pub mod backoff;
pub mod envelope;
pub mod id;
pub mod outcome;
pub mod signature;

named! {
    #[schema(as = DeliveryStatus)]
    pub enum Status {
        Pending = "pending",
        Retrying = "retrying",
        Delivered = "delivered",
        DeadLetter = "dead_letter",
        Suppressed = "suppressed",
        Cancelled = "cancelled",
    }
}

named! {
    /// Why a delivery became a dead letter.
    pub enum DeathReason {
        Exhausted = "exhausted",
        Refused = "refused",
        Gone = "gone",
        Expired = "expired",
        Unrenderable = "unrenderable",
    }
}
