create type subscription_row as (
    id uuid, owner_id text, revision bigint, hook jsonb, description text, event_types text[], active boolean,
    disabled_reason text, deleted boolean, controls text, paused boolean, timeout_seconds integer, target bytea,
    key_id text
);

-- Makes every replica's cached subscriptions of these owners stale.
create function touch_owners(ids text[]) returns void language plpgsql as $$
begin
    insert into owners (id) select distinct unnest(ids) order by 1
    on conflict (id) do update set version = excluded.version;
end $$;

-- Returns no row when the owner has no room, or the hook's id is taken.
create function create_subscription(s subscription_row, most integer) returns setof subscriptions
language plpgsql as $$
declare
    created subscriptions;
begin
    perform touch_owners(array[s.owner_id]);
    if (select count(*) from subscriptions where owner_id = s.owner_id collate "C" and not deleted) >= most then
        return;
    end if;
    insert into subscriptions (
        id, owner_id, hook, description, event_types, active, controls, paused, timeout_seconds, target, key_id
    )
    values (
        s.id, s.owner_id, s.hook, s.description, s.event_types, s.active, s.controls, s.paused, s.timeout_seconds,
        s.target, s.key_id
    )
    on conflict do nothing
    returning * into created;
    if found then
        insert into lanes (subscription) values (created.number);
        insert into leases (subscription) values (created.number);
        return next created;
    end if;
end $$;

-- Returns null when somebody else has changed the subscription since it was read.
create function update_subscription(s subscription_row) returns lanes[] language plpgsql as $$
declare
    earlier subscriptions;
    woken lanes[];
begin
    select * into earlier from subscriptions where id = s.id and revision = s.revision for no key update;
    if not found then
        return null;
    end if;
    update subscriptions
    set revision = revision + 1, hook = s.hook, description = s.description, event_types = s.event_types,
        active = s.active, disabled_reason = s.disabled_reason, deleted = s.deleted, controls = s.controls,
        paused = s.paused, timeout_seconds = s.timeout_seconds, target = s.target, key_id = s.key_id,
        updated_at = now()
    where id = s.id;
    perform touch_owners(array[s.owner_id]);
    woken := revise(array[earlier.number]);
    if s.active and not earlier.active then
        update leases
        set health_epoch = health_epoch + 1, failures = 0, failing_since = null, breaker_open = false,
            announced = false, next_start_at = null
        where subscription = earlier.number;
    end if;
    return woken;
end $$;

-- Cancels a chunk of a deleted subscription's waiting deliveries. Its lane's holder cancels any that this misses.
create function cancel_waiting(lane integer, most integer) returns integer language plpgsql as $$
declare
    ids uuid[];
begin
    with removed as (
        delete from queue
        where ctid = any (array(select ctid from queue where subscription = lane limit most for update skip locked))
        returning delivery
    )
    select coalesce(array_agg(delivery), '{}') into ids from removed;
    update deliveries set status = 'cancelled', irregular = true, updated_at = now(), next_attempt_at = null
    where id = any (ids);
    return cardinality(ids);
end $$;

-- Frees a chunk of what waits for its turn in a subscription that is no longer ordered, unless it was edited again.
create function drop_order(lane integer, as_of bigint, most integer, out count integer, out woken lanes[])
language plpgsql as $$
begin
    count := 0;
    woken := '{}';
    perform from subscriptions where number = lane and revision = as_of for share;
    if not found then
        return;
    end if;
    woken := wake(array[lane]);
    update queue
    set due_at = woken[1].stamp, ordering_key = null
    where ctid = any (array(
        select ctid from queue where subscription = lane and bulk in (false, true) and due_at = 'infinity' limit most
    ));
    get diagnostics count = row_count;
end $$;
