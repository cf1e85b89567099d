-- The DLQ's outbox, retention and erasure, each in bounded chunks.

-- Hides a chunk of the outbox from other relays for a while, and returns it.
create function take_outbox(most integer, hold_ms integer) returns setof outbox language plpgsql as $$
begin
    return query
    update outbox
    set next_try_at = now() + hold_ms * interval '1 millisecond', tries = tries + 1
    where delivery = any (array(
        select delivery from outbox where next_try_at <= now() order by next_try_at limit most for update skip locked
    ))
    returning *;
end $$;

create function mark_dead(ids uuid[], dead_letter_ids uuid[]) returns integer language plpgsql as $$
declare
    count integer;
begin
    with published as (
        delete from outbox o
        using unnest(ids, dead_letter_ids) p (delivery, dead_letter_id)
        where o.delivery = p.delivery and o.dead_letter_id = p.dead_letter_id
        returning o.*
    )
    update deliveries d
    set status = 'dead_letter', reason = p.reason, dead_at = p.died_at, updated_at = now()
    from published p
    where d.id = p.delivery;
    get diagnostics count = row_count;
    return count;
end $$;

-- Walks one chunk of the deliveries between two ids, deleting those that ended before the cutoff. Returns where it
-- stopped, or null at the end. A replay locks the row, so it either comes first or finds nothing.
create function purge_deliveries(after uuid, before uuid, cutoff timestamptz, most integer) returns uuid
language plpgsql as $$
declare
    chunk uuid[] := array(select id from deliveries where id > after and id < before order by id limit most);
    old uuid[];
begin
    old := array(
        select id from deliveries where id = any (chunk) and has_ended(status) and updated_at < cutoff
        for update skip locked
    );
    delete from deliveries where id = any (old);
    delete from attempts where delivery = any (old);
    return chunk[most];
end $$;

-- The same walk over events. One goes only when nothing refers to it, judged after it is locked.
create function purge_events(after uuid, before uuid, most integer) returns uuid language plpgsql as $$
declare
    chunk uuid[] := array(select id from events where id > after and id < before order by id limit most);
    locked uuid[];
begin
    locked := array(
        select id from events e
        where id = any (chunk) and not exists (select from deliveries d where d.id between e.id and last_delivery_of(e.id))
        for update skip locked
    );
    delete from events e
    where id = any (locked) and not exists (select from deliveries d where d.id between e.id and last_delivery_of(e.id));
    return chunk[most];
end $$;

-- Deletes a chunk of these events' deliveries wherever they are, and the events once none is left.
create function erase_events(
    ids uuid[], most integer, out events integer, out deliveries integer, out attempts integer, out woken lanes[]
) language plpgsql as $$
declare
    doomed uuid[];
    numbers integer[];
    keys ordering_key[];
begin
    perform from events where id = any (ids) for update;
    select coalesce(array_agg(id), '{}'), array_agg(distinct subscription) filter (where not has_ended(status))
    into doomed, numbers
    from (
        select d.id, d.subscription, d.status from unnest(ids) e (id)
        join deliveries d on d.id between e.id and last_delivery_of(e.id)
        limit most
    ) chunk;

    woken := revise(numbers);
    with removed as (
        delete from queue where subscription = any (numbers) and delivery in (select unnest(doomed))
        returning subscription, ordering_key
    )
    select array_agg((subscription, ordering_key)::ordering_key) into keys from removed where ordering_key is not null;
    perform promote(keys);
    delete from outbox where delivery = any (doomed);
    delete from deliveries where id = any (doomed);
    get diagnostics deliveries = row_count;
    delete from attempts where delivery = any (doomed);
    get diagnostics attempts = row_count;
    delete from events where id = any (ids) and cardinality(doomed) < most;
    get diagnostics events = row_count;
end $$;

-- The last step of erasing an owner, once its subscriptions are deleted and its events gone.
create function erase_owner(owner text, out subscriptions integer, out rejected integer) language plpgsql as $$
declare
    numbers integer[];
begin
    with removed as (delete from subscriptions where owner_id = owner collate "C" and deleted returning number)
    select coalesce(array_agg(number), '{}') into numbers from removed;
    subscriptions := cardinality(numbers);
    perform touch_owners(array[owner]);
    delete from owners o where id = owner collate "C" and not exists (select from subscriptions where owner_id = o.id);
    delete from lanes where subscription = any (numbers);
    delete from queue where subscription = any (numbers);
    delete from leases where subscription = any (numbers);
    delete from throttles where subscription = any (numbers);
    delete from notices where subscription = any (numbers);
    delete from owner_event_types where owner_id = owner collate "C";
    delete from rejected where owner_id = owner collate "C";
    get diagnostics rejected = row_count;
end $$;

-- The queue is empty one second and holds a million rows the next, so statistics mislead the planner, and a plan made
-- for an empty table would be kept. These entry points, and all that they call, always go by index.
do $$
declare
    entry_point text;
begin
    foreach entry_point in array array[
        'admit', 'backfill', 'replay', 'update_subscription', 'cancel_waiting', 'drop_order', 'due_lanes', 'claim',
        'peek', 'load_events', 'settle', 'expire', 'hasten', 'take_outbox', 'mark_dead', 'purge_deliveries',
        'purge_events', 'erase_events'
    ] loop
        execute format(
            'alter function %I set enable_seqscan = off set enable_bitmapscan = off set enable_mergejoin = off '
            'set enable_hashjoin = off set jit = off set plan_cache_mode = force_generic_plan set work_mem = ''32MB''',
            entry_point
        );
    end loop;
end $$;
