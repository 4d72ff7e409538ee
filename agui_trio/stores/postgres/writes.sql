-- Each function that the store calls is one statement and so one transaction: a frozen process
-- holds no lock. A write may be sent again after a lost reply, so each is safe to repeat.

CREATE FUNCTION bytes_at(place jsonb, batch bytea) RETURNS bytea IMMUTABLE
RETURN substring(batch FROM (place -> 0)::integer FOR (place -> 1)::integer);

CREATE FUNCTION lock_thread(job jsonb) RETURNS states LANGUAGE plpgsql AS $$
DECLARE
    wanted bytea := key_of(job -> 'key');
    locked bigint;
    t states;
BEGIN
    LOOP
        SELECT id INTO locked FROM threads WHERE key = wanted FOR NO KEY UPDATE;
        EXIT WHEN FOUND OR job ->> 'action' <> 'claim';
        INSERT INTO threads (key, shelf, owner_id, thread_id, epoch, agent_id, name,
                             agent_shelf, created_at, updated_at)
        VALUES (wanted, digest_of(job #>> '{key,0}'), job #>> '{key,0}', job #>> '{key,1}',
                job ->> 'token', job ->> 'agent_id', job ->> 'name', '', 0, 0)
        ON CONFLICT DO NOTHING;
    END LOOP;
    -- A statement of its own, to see the lease as the last holder of the lock left it.
    SELECT * INTO t FROM states WHERE id = locked;
    RETURN t;
END $$;

CREATE FUNCTION claim(t states, job jsonb, moment bigint, span bigint) RETURNS json
LANGUAGE plpgsql AS $$
BEGIN
    IF t.token <> '' AND t.due_at > moment THEN RETURN head(t, moment); END IF;
    IF t.length = 0 THEN
        UPDATE threads SET agent_id = job ->> 'agent_id', name = job ->> 'name',
            agent_shelf = digest_of(owner_id || ':' || (job ->> 'agent_id')),
            created_at = moment, updated_at = moment
        WHERE id = t.id;
    ELSIF job ->> 'run_id' <> '' THEN
        UPDATE threads SET updated_at = moment WHERE id = t.id;
    END IF;
    INSERT INTO leases VALUES (t.id, job ->> 'token', job ->> 'run_id', moment, moment + span)
    ON CONFLICT (thread) DO UPDATE SET token = excluded.token, run_id = excluded.run_id,
        set_at = excluded.set_at, due_at = excluded.due_at, mail = 0
    RETURNING token, run_id, due_at, mail INTO t.token, t.run_id, t.due_at, t.mail;
    RETURN head(t, moment);
END $$;

CREATE FUNCTION free(t states, due_in bigint, moment bigint, span bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF t.letters <> '{}' OR (due_in IS NOT NULL AND t.length > 0) THEN
        UPDATE leases SET token = '', mail = 0, set_at = moment,
            due_at = moment + coalesce(due_in, span)
        WHERE thread = t.id;
    ELSE
        DELETE FROM leases WHERE thread = t.id;
        IF t.length = 0 THEN DELETE FROM threads WHERE id = t.id; END IF;
    END IF;
    RETURN true;
END $$;

CREATE FUNCTION append(t states, job jsonb, batch bytea, moment bigint, span bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    letter text;
BEGIN
    t.length := t.length + 1;
    INSERT INTO entries VALUES (t.id, t.length, job ->> 'nonce', bytes_at(job -> 'data', batch));
    IF job -> 'parts' <> '[]' THEN
        INSERT INTO parts
        SELECT t.id, part ->> 'kind', digest_of(part ->> 'name'), bytes_at(part -> 'data', batch),
            part ->> 'name'
        FROM jsonb_array_elements(job -> 'parts') part
        ON CONFLICT (thread, kind, digest) DO UPDATE SET data = excluded.data
        WHERE parts.kind = 'checkpoint';
        IF job -> 'parts' @> '[{"kind": "checkpoint"}]' THEN t.checkpoint_at := t.length; END IF;
    END IF;
    IF job -> 'taken' <> '[]' THEN
        FOR letter IN SELECT jsonb_array_elements_text(job -> 'taken') LOOP
            DELETE FROM parts WHERE (thread, kind, digest) = (t.id, 'letter', digest_of(letter));
            t.letters := array_remove(t.letters, letter);
        END LOOP;
    END IF;
    IF job -> 'counts' <> 'null' THEN
        INSERT INTO thread_totals SELECT t.id, key, value::bigint FROM jsonb_each(job -> 'counts')
        ON CONFLICT (thread, name) DO UPDATE SET total = thread_totals.total + excluded.total;
    END IF;
    UPDATE threads SET length = t.length, letters = t.letters, checkpoint_at = t.checkpoint_at
    WHERE id = t.id;
    RETURN CASE WHEN (job -> 'release')::boolean THEN free(t, NULL, moment, span) ELSE true END;
END $$;

-- Returns 0 if there is no such thread, 1 if the letter is stored, and 2 if there is no room.
CREATE FUNCTION send(t states, job jsonb, batch bytea, moment bigint, span bigint) RETURNS integer
LANGUAGE plpgsql AS $$
BEGIN
    IF (t.length > 0 OR t.token <> '' AND t.due_at > moment) IS NOT TRUE THEN RETURN 0; END IF;
    -- The letter may have been taken between a lost reply and this repeat.
    IF job ->> 'name' = ANY (t.letters) OR job ->> 'nonce' = ANY (t.recent_sends) THEN
        RETURN 1;
    END IF;
    IF cardinality(t.letters) >= (job -> 'room')::bigint THEN RETURN 2; END IF;
    INSERT INTO parts
    VALUES (t.id, 'letter', digest_of(job ->> 'name'), bytes_at(job -> 'data', batch),
        job ->> 'name');
    UPDATE threads SET letters = letters || (job ->> 'name'),
        recent_sends = (job ->> 'nonce') || recent_sends[:31]
    WHERE id = t.id;
    INSERT INTO leases (thread, set_at, due_at) VALUES (t.id, moment, moment + span)
    ON CONFLICT (thread) DO UPDATE SET mail = leases.mail + 1 WHERE leases.token <> '';
    RETURN 1;
END $$;

-- Every write is synced. The app outlives a crash of the database, and must not have acted on
-- an entry that is then gone.
CREATE FUNCTION insist_on_sync() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN SET LOCAL synchronous_commit = on; END IF;
END $$;

CREATE FUNCTION write(jobs jsonb, batch bytea, span bigint) RETURNS json
SET search_path FROM CURRENT SET lock_timeout = '3s' LANGUAGE plpgsql AS $$
DECLARE
    job jsonb;
    number integer;
    t states;
    began bigint := microseconds();
    moment bigint;
    is_held boolean;
    outcomes json[] := array_fill('false'::json, ARRAY[jsonb_array_length(jobs)]);
    counted jsonb[];
BEGIN
    PERFORM insist_on_sync();
    FOR job, number IN
        SELECT * FROM jsonb_array_elements(jobs) WITH ORDINALITY
        ORDER BY key_of(value -> 'key'), ordinality
    LOOP
        t := lock_thread(job);
        moment := microseconds();
        is_held := t.token = job ->> 'token' AND t.due_at > moment;
        CASE job ->> 'action'
        WHEN 'claim' THEN
            outcomes[number] := claim(t, job, moment, span);
        WHEN 'send' THEN
            outcomes[number] := to_json(send(t, job, batch, moment, span));
        WHEN 'release' THEN
            IF is_held THEN PERFORM free(t, (job ->> 'due_in')::bigint, moment, span); END IF;
        WHEN 'append' THEN
            IF t.length >= (job -> 'position')::bigint THEN
                outcomes[number] := to_json(nonce = job ->> 'nonce') FROM entries
                WHERE thread = t.id AND position = (job -> 'position')::bigint;
            ELSIF is_held AND t.length + 1 = (job -> 'position')::bigint THEN
                outcomes[number] := to_json(append(t, job, batch, moment, span));
                IF job -> 'counts' <> 'null' THEN counted := counted || job; END IF;
            END IF;
        END CASE;
    END LOOP;
    -- Last and in order, so that two batches never wait for each other.
    IF counted IS NOT NULL THEN
        INSERT INTO owner_totals
        SELECT digest_of(owner_id), began / 3600000000, key, owner_id, sum(value::bigint)
        FROM unnest(counted) done, jsonb_each(done -> 'counts'),
             LATERAL (SELECT done #>> '{key,0}' AS owner_id) _
        GROUP BY owner_id, key ORDER BY owner_id, key
        ON CONFLICT (shelf, hour, name) DO UPDATE SET total = owner_totals.total + excluded.total;
    END IF;
    RETURN to_json(outcomes);
END $$;
