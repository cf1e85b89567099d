//! From a delivery to the receiver, and what each reply leads to.

mod dlq;
mod outcomes;
mod request;
mod retries;
mod signatures;
