-- The busy tables have no foreign keys: the functions of the next migrations keep them whole for less CPU.

create table installation (
    only_row boolean primary key default true check (only_row),
    -- Keys the HMAC that recognises a repeated event, so that nobody can compute or occupy another's.
    repeat_secret bytea not null
);
insert into installation (repeat_secret) values (uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()));

-- A version is never given twice, so a cache cannot mistake an erased and recreated owner for the one it knew.
create sequence owner_versions;

-- Everyone who has had a subscription. The empty id is the operator, who owns the hooks.
create table owners (
    id text collate "C" primary key,
    version bigint not null default nextval('owner_versions')
);

create table owner_event_types (
    owner_id text collate "C",
    event_type text collate "C",
    primary key (owner_id, event_type)
);

create table subscriptions (
    number integer generated always as identity primary key,
    id uuid not null unique,
    owner_id text collate "C" not null,
    revision bigint not null default 1,
    hook jsonb,
    description text not null,
    event_types text[] not null,
    active boolean not null,
    disabled_reason text,
    deleted boolean not null default false,
    -- JSON, kept as text because jsonb refuses \u0000. The next two repeat what SQL needs of it.
    controls text not null,
    paused boolean not null,
    timeout_seconds integer,
    -- The URL, secrets and headers: sealed under the key that key_id names, or plain JSON when it is null.
    target bytea,
    key_id text,
    created_at timestamptz not null default now(),
    updated_at timestamptz not null default now()
);
create index subscriptions_by_owner on subscriptions (owner_id, number);
create unique index subscriptions_by_hook on subscriptions ((hook ->> 'id')) where hook is not null and not deleted;

-- Which replica's hooks file lists which hook. A hook lasts while any does.
create table hook_listings (
    replica uuid primary key,
    hook_ids text[] not null,
    seen_at timestamptz not null
);

create table events (
    -- Version 7, so it tells when the event was received. Its last 32 bits are zero.
    id uuid primary key,
    -- HMACs: of the producer's id, to find the event, and of all that makes it a repeat.
    id_digest bigint not null,
    repeat_key uuid not null,
    occurred_at timestamptz not null,
    size integer not null,
    owner_id text collate "C" not null,
    event_type text collate "C" not null,
    event_id text collate "C" not null,
    source text not null,
    fifo_group text,
    data bytea not null,
    -- The producer's whole message, kept only when a hook receives the event.
    message bytea,
    unique (id_digest, repeat_key)
);
create index events_by_owner on events (owner_id, id, event_type);

-- The delivery log. Half of each page is left free, so that recording an outcome touches no index.
create table deliveries (
    -- Its event's id, with its subscription's number in the last 32 bits.
    id uuid primary key,
    created_at timestamptz not null default now(),
    updated_at timestamptz not null default now(),
    subscription integer not null,
    attempts integer not null default 0,
    max_attempts integer not null,
    last_status_code integer,
    -- Whether anything but a first, successful attempt has happened to it. Few are, so they have an index.
    irregular boolean not null default false,
    status text collate "C" not null default 'pending',
    owner_id text collate "C" not null,
    event_type text collate "C" not null,
    ordering_key bigint,
    next_attempt_at timestamptz,
    last_error text,
    reason text collate "C",
    dead_letter_id uuid,
    dead_at timestamptz
) with (fillfactor = 48);
create index deliveries_by_time on deliveries (created_at);
create index deliveries_by_owner on deliveries (owner_id, created_at, subscription, event_type);
create index irregular_by_owner on deliveries (owner_id, created_at) where irregular;
create index dead_letters_by_owner on deliveries (owner_id, created_at) where dead_at is not null;

create table attempts (
    delivery uuid,
    number integer,
    duration_ms integer not null,
    attempted_at timestamptz not null,
    status_code integer,
    error text,
    response_body bytea,
    primary key (delivery, number)
);

-- Waiting work, and the only source of it. A row goes when its delivery ends.
create table queue (
    delivery uuid not null,
    -- Infinity while an earlier delivery of the same ordering key is waiting.
    due_at timestamptz not null,
    queued_at timestamptz not null,
    expires_at timestamptz not null,
    subscription integer not null,
    attempts integer not null,
    budget integer not null,
    failures integer not null default 0,
    size integer not null,
    -- Bulk replays and backfills, which wait in a line of their own so that fresh events pass them.
    bulk boolean not null,
    bypasses_throttle boolean not null,
    ordering_key bigint,
    throttle_key bigint,
    primary key (subscription, bulk, due_at, delivery)
) with (autovacuum_vacuum_scale_factor = 0.05);
create index queue_by_expiry on queue (expires_at);
create index queue_by_ordering_key on queue (subscription, ordering_key, queued_at, delivery)
    where ordering_key is not null;

-- One row for each subscription, locked by whatever gives it work.
create table lanes (
    subscription integer primary key,
    -- Rises under the row's lock. New work is due at the new stamp, so a reader that has seen a stamp has seen all
    -- that was queued up to it.
    stamp timestamptz not null default now(),
    previous_stamp timestamptz not null default now(),
    -- When a replica should take the lane. It stays in the past for as long as one holds it.
    due_at timestamptz,
    -- Rises when the holder must reload the subscription and forget the rows that it has read.
    revision bigint not null default 1
) with (fillfactor = 50);
create index lanes_by_due_time on lanes (due_at) where due_at is not null;

-- A dispatcher's lease. Its row is its fence: once that is gone, the dispatcher can change nothing.
create table replicas (
    id uuid primary key,
    started_at timestamptz not null default now(),
    expires_at timestamptz not null,
    lanes integer not null default 0
);

-- Who holds each lane, and what its next holder must know. Apart from lanes, so that intake's locks do not block it.
create table leases (
    subscription integer primary key,
    holder uuid,
    timeout_seconds integer not null default 0,
    -- A dead holder's requests may be in flight until then.
    free_at timestamptz not null default '-infinity',
    -- Of the rows queued up to seen_stamp, none is due before first_due_at.
    seen_stamp timestamptz not null default now(),
    first_due_at timestamptz,
    next_start_at timestamptz,
    -- Rises when the health below is reset, so that the holder does not write the old one back.
    health_epoch integer not null default 0,
    failures integer not null default 0,
    failing_since timestamptz,
    last_success_at timestamptz,
    breaker_open boolean not null default false,
    announced boolean not null default false
) with (fillfactor = 50);

create table throttles (
    subscription integer,
    throttle_key bigint,
    quiet_until timestamptz not null,
    primary key (subscription, throttle_key)
);

-- Dead letters on their way to the DLQ.
create table outbox (
    delivery uuid primary key,
    dead_letter_id uuid not null default gen_random_uuid(),
    reason text not null,
    died_at timestamptz not null default now(),
    next_try_at timestamptz not null default now(),
    tries integer not null default 0
);
create index outbox_by_next_try on outbox (next_try_at);

-- webhook.subscription.* events on their way to intake.
create table notices (
    id uuid primary key,
    subscription integer not null,
    kind text not null,
    data text not null
);

create table rejected (
    id uuid primary key,
    -- An HMAC of the queue and the message's id there, so that a message received twice is stored once.
    repeat_key uuid not null unique,
    owner_id text collate "C",
    reason text not null,
    detail text not null,
    message bytea not null
);
create index rejected_by_owner on rejected (owner_id) where owner_id is not null;

create table queue_polls (
    url text primary key,
    polled_at timestamptz not null
);

create function event_of(delivery uuid) returns uuid language sql immutable parallel safe
as $$ select (left(delivery::text, 28) || '00000000')::uuid $$;

create function last_delivery_of(event uuid) returns uuid language sql immutable parallel safe
as $$ select (left(event::text, 28) || 'ffffffff')::uuid $$;

create function has_ended(status text) returns boolean language sql immutable parallel safe
as $$ select status not in ('pending', 'retrying') $$;
