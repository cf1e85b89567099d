-- All that gives a lane work. Each function is one call and one transaction, so a frozen replica holds no lock.
-- Locks are taken in this order: subscriptions, owners, events, lanes, queue, leases.

create type new_event as (
    id uuid, id_digest bigint, repeat_key uuid, occurred_at timestamptz, size integer, owner_id text, event_type text,
    event_id text, source text, fifo_group text, data bytea, message bytea
);

create type entry as (
    delivery uuid, subscription integer, owner_id text, event_type text, attempts integer, budget integer,
    max_age_ms bigint, size integer, ordering_key bigint, throttle_key bigint, bypasses_throttle boolean
);

create type new_rejection as (id uuid, repeat_key uuid, owner_id text, reason text, detail text, message bytea);

create type owner_version as (id text, version bigint);

create type owner_event_type as (owner_id text, event_type text);

create type ordering_key as (subscription integer, key bigint);

-- Locks the lanes, raises their stamps and makes them due. The index scan takes them in order, which avoids deadlocks.
create function wake(numbers integer[]) returns lanes[] language plpgsql as $$
declare
    woken lanes[];
begin
    with updated as (
        update lanes l
        set previous_stamp = stamp,
            stamp = greatest(stamp + interval '1 microsecond', now()),
            due_at = least(due_at, now())
        where subscription = any (numbers)
        returning l
    )
    select coalesce(array_agg(l), '{}') into woken from updated;
    return woken;
end $$;

-- Wakes the lanes, and has their holders reload them.
create function revise(numbers integer[]) returns lanes[] language plpgsql as $$
begin
    update lanes set revision = revision + 1 where subscription = any (numbers);
    return wake(numbers);
end $$;

-- Makes the first waiting delivery of each key due. The caller has woken their lanes.
create function promote(keys ordering_key[]) returns void language plpgsql as $$
begin
    update queue q
    set due_at = (select stamp from lanes l where l.subscription = q.subscription)
    from (select distinct * from unnest(keys)) k,
        lateral (
            select bulk, due_at, delivery from queue
            where subscription = k.subscription and ordering_key = k.key
            order by queued_at, delivery
            limit 1
        ) head
    where head.due_at = 'infinity'
        and (q.subscription, q.bulk, q.due_at, q.delivery) = (k.subscription, head.bulk, head.due_at, head.delivery);
end $$;

-- The one way into the queue: first tries, tests, backfills and replays.
create function enqueue(entries entry[], in_bulk boolean) returns lanes[] language plpgsql as $$
declare
    numbers integer[];
    keys ordering_key[];
    woken lanes[];
begin
    select array_agg(subscription),
        array_agg((subscription, ordering_key)::ordering_key) filter (where ordering_key is not null)
    into numbers, keys
    from unnest(entries);
    woken := wake(numbers);

    insert into queue (
        delivery, due_at, queued_at, expires_at, subscription, attempts, budget, size, bulk, bypasses_throttle,
        ordering_key, throttle_key
    )
    select delivery, case when ordering_key is null then stamp else 'infinity' end, stamp,
        stamp + max_age_ms * interval '1 millisecond', subscription, attempts, budget, size, in_bulk,
        bypasses_throttle, ordering_key, throttle_key
    from unnest(entries) join lanes using (subscription);

    if keys is not null then
        perform promote(keys);
    end if;
    return woken;
end $$;

create function create_deliveries(entries entry[], in_bulk boolean) returns lanes[] language plpgsql as $$
begin
    insert into deliveries (id, subscription, max_attempts, owner_id, event_type, ordering_key)
    select delivery, subscription, budget, owner_id, event_type, ordering_key from unnest(entries);
    return enqueue(entries, in_bulk);
end $$;

-- Stores a batch of intake. If any owner's subscriptions have changed since it was routed, it stores nothing and
-- names those owners.
create function admit(
    versions owner_version[], arrivals new_event[], entries entry[], types owner_event_type[],
    rejections new_rejection[], out stale text[], out repeats uuid[], out woken lanes[]
) language plpgsql as $$
declare
    stored uuid[];
begin
    -- Erasure takes this lock to wait out the batches that were routed before it began.
    perform pg_advisory_xact_lock_shared(8092, 1);
    stale := array(
        select v.id from unnest(versions) v
        where v.version <> coalesce((select o.version from owners o where o.id = v.id collate "C"), 0)
    );
    repeats := '{}';
    woken := '{}';
    if stale <> '{}' then
        return;
    end if;

    -- In key order, or two replicas storing the same two events would deadlock.
    with inserted as (
        insert into events (
            id, id_digest, repeat_key, occurred_at, size, owner_id, event_type, event_id, source, fifo_group, data,
            message
        )
        select * from unnest(arrivals) order by id_digest, repeat_key, id
        on conflict (id_digest, repeat_key) do nothing
        returning id
    )
    select coalesce(array_agg(id), '{}') into stored from inserted;
    if cardinality(stored) < cardinality(arrivals) then
        repeats := array(select id from unnest(arrivals) except select unnest(stored));
        entries := array(select e from unnest(entries) e where event_of(e.delivery) in (select unnest(stored)));
    end if;

    if cardinality(types) > 0 then
        insert into owner_event_types select * from unnest(types) order by 1, 2 on conflict do nothing;
    end if;
    if cardinality(rejections) > 0 then
        insert into rejected (id, repeat_key, owner_id, reason, detail, message)
        select distinct on (repeat_key) * from unnest(rejections) order by repeat_key
        on conflict (repeat_key) do update set reason = excluded.reason, detail = excluded.detail;
    end if;
    if cardinality(entries) > 0 then
        woken := create_deliveries(entries, false);
    end if;
end $$;

-- Creates those of one subscription's deliveries that it never had.
create function backfill(entries entry[], out count integer, out woken lanes[]) language plpgsql as $$
declare
    kept uuid[];
begin
    -- Retention skips a locked event, and the lane's lock makes two backfills take turns.
    kept := array(
        select id from events where id = any (array(select event_of(delivery) from unnest(entries))) for key share
    );
    perform from lanes where subscription = entries[1].subscription for no key update;
    entries := array(
        select e from unnest(entries) e
        where event_of(e.delivery) = any (kept) and not exists (select from deliveries where id = e.delivery)
    );
    count := cardinality(entries);
    woken := create_deliveries(entries, true);
end $$;

-- Queues ended deliveries again. In bulk it takes only dead letters. An entry's ordering key stands in for a delivery
-- that has none, and is null when the subscription is not ordered.
create function replay(entries entry[], in_bulk boolean, out count integer, out woken lanes[]) language plpgsql as $$
begin
    with revived as (
        update deliveries d
        set status = 'pending', max_attempts = d.attempts + e.budget, updated_at = now(), next_attempt_at = null,
            reason = null, dead_letter_id = null, dead_at = null
        from (select * from unnest(entries) order by delivery) e
        where d.id = e.delivery and has_ended(d.status) and (d.status = 'dead_letter' or not in_bulk)
        returning (
            d.id, d.subscription, d.owner_id, d.event_type, d.attempts, e.budget, e.max_age_ms,
            coalesce((select size from events where id = event_of(d.id)), 0),
            case when e.ordering_key is not null then coalesce(d.ordering_key, e.ordering_key) end, null, false
        )::entry as queued
    )
    select coalesce(array_agg(queued), '{}') into entries from revived;
    count := cardinality(entries);
    woken := enqueue(entries, in_bulk);
end $$;
