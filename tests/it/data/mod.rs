//! What the database holds, for how long, and how it is reached.

mod connection;
mod erasure;
mod retention;
mod secrets;

use crate::support::*;

/// The tables in which any row shows this text, as it is or inside a `bytea`.
async fn tables_holding(setup: &Setup, text: &str) -> Vec<String> {
    let database = setup.database().connect().await;
    let ours = "SELECT relid::regclass::text FROM pg_stat_user_tables";
    let tables: Vec<String> = database.query(ours, &[]).await.unwrap().iter().map(|row| row.get(0)).collect();
    assert!(!tables.is_empty());
    let mut holding = Vec::new();
    for table in tables {
        let search = format!("SELECT FROM {table} t WHERE strpos(t::text, $1) > 0 OR strpos(t::text, $2) > 0 LIMIT 1");
        if database.query_opt(&search, &[&text, &hex::encode(text)]).await.unwrap().is_some() {
            holding.push(table);
        }
    }
    holding
}

async fn assert_nowhere(setup: &Setup, text: &str) {
    assert_eq!(tables_holding(setup, text).await, [""; 0], "tables that hold {text}");
}

async fn assert_stored(setup: &Setup, text: &str) {
    assert!(!tables_holding(setup, text).await.is_empty(), "no table holds {text}");
}
