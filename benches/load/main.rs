//! `make bench`: the release binary under load, against a real Postgres.

fn main() -> anyhow::Result<()> {
    anyhow::bail!("the benchmark has no scenarios yet")
}
