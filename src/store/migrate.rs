//! Bringing the schema up to date, and checking that this binary and its keys fit it.

use anyhow::{Context, bail, ensure};

use super::{Store, StoreError, int};

/// Append only: a released migration is never edited.
const MIGRATIONS: &[&str] = &[
    include_str!("migrations/0001_tables.sql"),
    include_str!("migrations/0002_queueing.sql"),
    include_str!("migrations/0003_subscriptions.sql"),
    include_str!("migrations/0004_dispatch.sql"),
    include_str!("migrations/0005_upkeep.sql"),
];

impl Store {
    /// Applies what is missing and readies the store for use. Returns how many migrations that took.
    pub async fn migrate(&self) -> anyhow::Result<usize> {
        let pending = self.pending_migrations().await?;
        for (index, sql) in MIGRATIONS.iter().enumerate().skip(MIGRATIONS.len() - pending) {
            self.apply(int(index + 1), sql).await.with_context(|| format!("migration {} failed", index + 1))?;
        }
        self.open().await?;
        Ok(pending)
    }

    /// Readies a store whose schema is current, changing nothing.
    pub async fn open(&self) -> anyhow::Result<()> {
        ensure!(self.pending_migrations().await? == 0, "the database's schema is behind: run `fanhook migrate`");
        let secret = self.value("select repeat_secret from installation", &[]).await?;
        self.shared.repeat_secret.get_or_init(|| secret);

        let in_use: Vec<String> =
            self.value("select array(select distinct key_id from subscriptions where key_id is not null)", &[]).await?;
        if let Some(missing) = in_use.iter().find(|id| !self.shared.keyring.has(id)) {
            bail!("SECRETS_KEY lacks the key (fingerprint {missing}) that stored subscriptions are encrypted with");
        }
        Ok(())
    }

    pub async fn pending_migrations(&self) -> anyhow::Result<usize> {
        let exists: bool = self.value("select to_regclass('schema_migrations') is not null", &[]).await?;
        let version = "select coalesce(max(version), 0) from schema_migrations";
        let applied: i32 = if exists { self.value(version, &[]).await? } else { 0 };
        MIGRATIONS.len().checked_sub(applied.try_into()?).with_context(|| {
            let known = MIGRATIONS.len();
            format!("the database's schema (version {applied}) is newer than this fanhook's ({known}): upgrade fanhook")
        })
    }

    /// Has no timeout, since a migration may rewrite a large table.
    async fn apply(&self, version: i32, sql: &str) -> Result<(), StoreError> {
        let mut connection = self.pool.get().await?;
        let transaction = connection.transaction().await?;
        let prelude = "
            set local client_min_messages = warning;
            set local idle_in_transaction_session_timeout = '10s';
            select pg_advisory_xact_lock(8092, 0);
            create table if not exists schema_migrations (
                version integer primary key,
                applied_at timestamptz not null default now()
            )";
        transaction.batch_execute(prelude).await?;
        let record = "insert into schema_migrations (version) values ($1) on conflict do nothing";
        if transaction.execute(record, &[&version]).await? == 1 {
            transaction.batch_execute(sql).await?;
        }
        Ok(transaction.commit().await?)
    }
}
