-- What a dispatcher does with the lanes that it holds.

create type look as (subscription integer, bulk boolean, since timestamptz, most integer);

-- The first five fields name the queue row and the state that it is expected in.
create type outcome as (
    delivery uuid, subscription integer, bulk boolean, due_at timestamptz, attempts integer,
    status text, reason text, next_due_at timestamptz, is_probe boolean, ordering_key bigint, throttle_key bigint,
    quiet_until timestamptz, attempted_at timestamptz, duration_ms integer, status_code integer, error text,
    response_body bytea
);

-- seen_stamp is set only when the lane is released.
create type lane_report as (
    subscription integer, next_start_at timestamptz, health_epoch integer, failures integer,
    failing_since timestamptz, last_success_at timestamptz, breaker_open boolean, announced boolean,
    seen_stamp timestamptz, first_due_at timestamptz, known_stamp timestamptz, due_at timestamptz
);

-- One with a disabled_reason also turns the subscription off, unless it was edited after that revision.
create type new_notice as (id uuid, subscription integer, kind text, data text, disabled_reason text, revision bigint);

-- Holds the replica's row until the transaction ends, so that nobody takes its lanes meanwhile.
create function holds_lease(me uuid) returns boolean language plpgsql as $$
begin
    perform from replicas where id = me for key share;
    return found;
end $$;

-- Frees a replica's lanes, for others to take once the requests that it may have in flight have timed out.
create function evict(replica uuid, last_start timestamptz) returns void language plpgsql as $$
begin
    delete from replicas where id = replica;
    update leases
    set holder = null, free_at = last_start + timeout_seconds * interval '1 second',
        first_due_at = least(first_due_at, seen_stamp)
    where holder = replica;
end $$;

create function renew_lease(
    me uuid, held integer, lease_ms integer, may_evict boolean,
    out renewed boolean, out clock timestamptz, out replicas integer, out lanes integer
) language plpgsql as $$
begin
    update replicas set expires_at = now() + lease_ms * interval '1 millisecond', lanes = held where id = me;
    renewed := found;
    if renewed and may_evict then
        perform evict(id, expires_at)
        from (select id, expires_at from replicas where expires_at < now() for update skip locked) lapsed;
    end if;
    -- One that has missed a renewal is not counted on to take lanes.
    select count(*), coalesce(sum(r.lanes), 0) into replicas, lanes
    from replicas r where expires_at > now() + 0.7 * lease_ms * interval '1 millisecond';
    clock := clock_timestamp();
end $$;

create function due_lanes(me uuid) returns setof lanes language plpgsql stable as $$
begin
    return query
    select l.* from lanes l join leases using (subscription)
    where due_at <= now() and (holder = me or (holder is null and free_at <= now()));
end $$;

-- Takes those of the lanes that are free and due. For one that it already holds, this is a reload.
create function claim(me uuid, numbers integer[], default_timeout_seconds integer)
returns table (s subscriptions, lease leases, lane lanes) language plpgsql as $$
begin
    if not holds_lease(me) then
        return;
    end if;
    return query
    with taken as (
        update leases h
        set holder = me,
            timeout_seconds = greatest(
                case when h.holder = me then h.timeout_seconds end,
                coalesce(sub.timeout_seconds, default_timeout_seconds)
            )
        from subscriptions sub, lanes l
        where h.subscription = any (numbers) and sub.number = h.subscription and l.subscription = h.subscription
            and (h.holder = me or (h.holder is null and h.free_at <= now() and l.due_at <= now()))
        returning sub, h, l
    )
    select * from taken;
end $$;

-- The front of each line, due or not, together with the lane's stamp as of the same snapshot.
create function peek(looks look[], known uuid[])
returns table (lane lanes, in_bulk boolean, waiting queue, quiet_until timestamptz) language plpgsql stable as $$
begin
    return query
    select l, k.bulk, front.q,
        case when (front.q).throttle_key is not null then (
            select t.quiet_until from throttles t
            where t.subscription = k.subscription and t.throttle_key = (front.q).throttle_key
        ) end
    from unnest(looks) k
    join lanes l on l.subscription = k.subscription
    left join lateral (
        select q from queue q
        where q.subscription = k.subscription and q.bulk = k.bulk and q.due_at >= k.since and q.due_at < 'infinity'
            and q.expires_at > now() and q.delivery not in (select unnest(known))
        order by q.due_at, q.delivery
        limit k.most
    ) front on true;
end $$;

create function load_events(ids uuid[]) returns setof events language plpgsql stable as $$
begin
    return query select * from events where id = any (ids);
end $$;

-- Moves deliveries that have just left the queue to the outbox. They read as retrying until the DLQ has them.
create function bury(ids uuid[], reasons text[]) returns void language plpgsql as $$
begin
    with buried as (
        insert into outbox (delivery, reason) select * from unnest(ids, reasons) returning delivery, dead_letter_id
    )
    update deliveries d
    set status = 'retrying', irregular = true, dead_letter_id = buried.dead_letter_id, next_attempt_at = null,
        updated_at = now()
    from buried
    where d.id = buried.delivery;
end $$;

create function record_outcomes(outcomes outcome[]) returns void language plpgsql as $$
declare
    dead uuid[];
    reasons text[];
begin
    with ended as (
        delete from queue q
        using unnest(outcomes) o
        where o.next_due_at is null
            and (q.subscription, q.bulk, q.due_at, q.delivery) = (o.subscription, o.bulk, o.due_at, o.delivery)
        returning o.delivery, o.reason
    ), postponed as (
        update queue q
        set due_at = o.next_due_at, attempts = q.attempts + 1, failures = q.failures + (not o.is_probe)::integer
        from unnest(outcomes) o
        where o.next_due_at is not null
            and (q.subscription, q.bulk, q.due_at, q.delivery) = (o.subscription, o.bulk, o.due_at, o.delivery)
    )
    select array_agg(delivery), array_agg(reason) into dead, reasons from ended where reason is not null;

    -- The attempt count makes a second try at the same batch change nothing. A delivery that was cancelled while its
    -- request was in flight stays cancelled, and the attempt is still recorded.
    with counted as (
        update deliveries d
        set status = case when has_ended(d.status) then d.status else o.status end,
            irregular = d.irregular or o.status <> 'delivered',
            next_attempt_at = case when not has_ended(d.status) then o.next_due_at end,
            attempts = d.attempts + (o.attempted_at is not null)::integer,
            max_attempts = d.max_attempts + o.is_probe::integer,
            last_status_code = case when o.attempted_at is null then d.last_status_code else o.status_code end,
            last_error = case when o.attempted_at is null then coalesce(o.error, d.last_error) else o.error end,
            updated_at = now()
        from unnest(outcomes) o
        where d.id = o.delivery and d.attempts = o.attempts
        returning o.*
    )
    insert into attempts (delivery, number, duration_ms, attempted_at, status_code, error, response_body)
    select delivery, attempts + 1, duration_ms, attempted_at, status_code, error, response_body
    from counted
    where attempted_at is not null;

    if dead is not null then
        perform bury(dead, reasons);
    end if;
end $$;

create function record_lanes(me uuid, reports lane_report[]) returns void language plpgsql as $$
begin
    -- A lane whose stamp has moved, or is about to, has new work and stays due.
    update lanes l
    set due_at = r.due_at
    from unnest(reports) r
    where r.known_stamp is not null and l.ctid = (
        select x.ctid from lanes x join leases h using (subscription)
        where x.subscription = r.subscription and x.stamp = r.known_stamp and h.holder = me
        for no key update of x skip locked
    );

    update leases h
    set holder = case when r.seen_stamp is null then me end,
        seen_stamp = coalesce(r.seen_stamp, h.seen_stamp),
        first_due_at = case when r.seen_stamp is null then h.first_due_at else r.first_due_at end,
        last_success_at = r.last_success_at,
        next_start_at = case when h.health_epoch = r.health_epoch then r.next_start_at end,
        failures = case when h.health_epoch = r.health_epoch then r.failures else 0 end,
        failing_since = case when h.health_epoch = r.health_epoch then r.failing_since end,
        breaker_open = h.health_epoch = r.health_epoch and r.breaker_open,
        announced = h.health_epoch = r.health_epoch and r.announced
    from unnest(reports) r
    where h.subscription = r.subscription and h.holder = me;
end $$;

-- Records a batch of outcomes with all that follows from them. Returns null, and changes nothing, for a replica that
-- has lost its lease.
create function settle(me uuid, outcomes outcome[], reports lane_report[], news new_notice[]) returns lanes[]
language plpgsql as $$
declare
    disabled integer[] := '{}';
    owner_ids text[];
    keys ordering_key[];
    throttled boolean;
    woken lanes[] := '{}';
begin
    if not holds_lease(me) then
        return null;
    end if;

    if cardinality(news) > 0 then
        with turned_off as (
            update subscriptions s
            set active = false, disabled_reason = n.disabled_reason, revision = s.revision + 1, updated_at = now()
            from unnest(news) n
            where n.disabled_reason is not null and s.number = n.subscription and s.revision = n.revision
            returning s.number, s.owner_id
        )
        select coalesce(array_agg(number), '{}'), array_agg(owner_id) into disabled, owner_ids from turned_off;
        perform touch_owners(owner_ids);
        insert into notices (id, subscription, kind, data)
        select id, subscription, kind, data from unnest(news)
        where data is not null and (disabled_reason is null or subscription = any (disabled))
        on conflict do nothing;
    end if;

    select array_agg((subscription, ordering_key)::ordering_key)
            filter (where ordering_key is not null and next_due_at is null),
        bool_or(quiet_until is not null)
    into keys, throttled
    from unnest(outcomes);
    if keys is not null or disabled <> '{}' then
        woken := wake(disabled || array(select subscription from unnest(keys)));
    end if;
    if disabled <> '{}' then
        woken := woken || revise(disabled);
    end if;

    if cardinality(outcomes) > 0 then
        perform record_outcomes(outcomes);
    end if;
    if keys is not null then
        perform promote(keys);
    end if;
    if throttled then
        insert into throttles
        select subscription, throttle_key, quiet_until from unnest(outcomes) where quiet_until is not null
        on conflict (subscription, throttle_key) do update set quiet_until = excluded.quiet_until;
    end if;
    if cardinality(reports) > 0 then
        perform record_lanes(me, reports);
    end if;
    return woken;
end $$;

-- Buries a chunk of what has waited too long, in the lanes that no other replica holds. Returns those deliveries.
create function expire(
    me uuid, cutoff timestamptz, in_flight uuid[], most integer, out buried deliveries[], out woken lanes[]
) language plpgsql as $$
declare
    expired queue[];
    keys ordering_key[];
    ids uuid[];
begin
    buried := '{}';
    woken := '{}';
    expired := array(
        select q from queue q
        where q.expires_at <= cutoff and q.delivery <> all (in_flight)
            and (select coalesce(holder, me) = me from leases h where h.subscription = q.subscription)
        order by q.expires_at
        limit most
    );
    if cardinality(expired) = 0 or not holds_lease(me) then
        return;
    end if;
    keys := array(select (subscription, ordering_key)::ordering_key from unnest(expired) where ordering_key is not null);
    woken := wake(array(select subscription from unnest(expired)));
    with removed as (
        delete from queue q
        using (select * from unnest(expired) order by delivery) e
        where (q.subscription, q.bulk, q.due_at, q.delivery) = (e.subscription, e.bulk, e.due_at, e.delivery)
        returning q.delivery
    )
    select coalesce(array_agg(delivery), '{}') into ids from removed;
    perform bury(ids, array_fill('expired'::text, array[cardinality(ids)]));
    perform promote(keys);
    buried := array(select d from deliveries d where id = any (ids));
end $$;

-- Makes a chunk of a lane's later retries due now. While its breaker is open they wait on the breaker instead, so
-- that all of them can flow the moment it closes.
create function hasten(me uuid, lane integer, later_than timestamptz, most integer, out count integer, out woken lanes[])
language plpgsql as $$
begin
    count := 0;
    woken := '{}';
    if not holds_lease(me) then
        return;
    end if;
    woken := wake(array[lane]);
    with moved as (
        update queue
        set due_at = woken[1].stamp
        where ctid = any (array(
            select ctid from queue
            where subscription = lane and bulk in (false, true) and due_at > later_than and due_at < 'infinity'
                and failures > 0
            limit most
        ))
        returning delivery
    )
    update deliveries d set next_attempt_at = woken[1].stamp from moved where d.id = moved.delivery;
    get diagnostics count = row_count;
end $$;
