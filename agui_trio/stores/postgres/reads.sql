-- A write that began just before its lease expired may still be committing. This waits for such
-- writes, and returns a time as of which the next statement may call a lease expired.
CREATE FUNCTION settle(keys bytea[]) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    moment bigint := microseconds();
    expired bigint[] := ARRAY(
        SELECT id FROM states WHERE key = ANY (keys) AND token <> '' AND due_at <= moment);
BEGIN
    IF expired <> '{}' THEN
        BEGIN
            PERFORM FROM threads WHERE id = ANY (expired) ORDER BY key FOR SHARE;
            RAISE no_data_found; -- frees the locks now, not once the reader has its answer
        EXCEPTION WHEN no_data_found THEN
        END;
    END IF;
    RETURN moment;
END $$;

CREATE FUNCTION heads(pairs jsonb) RETURNS json
SET search_path FROM CURRENT SET lock_timeout = '3s' LANGUAGE plpgsql AS $$
DECLARE
    keys bytea[] := ARRAY(SELECT key_of(jsonb_array_elements(pairs)));
    moment bigint := settle(keys);
BEGIN
    RETURN json_agg(head(states, moment) ORDER BY ordinality)
    FROM unnest(keys) WITH ORDINALITY wanted LEFT JOIN states ON key = wanted;
END $$;

-- For each job, a row with its head, start and checkpoint, and then a row for each entry.
-- Being stable, it sees one moment throughout.
CREATE FUNCTION pieces(jobs jsonb, piece_bytes bigint, moment bigint)
RETURNS TABLE (opening json, value bytea) STABLE LANGUAGE plpgsql AS $$
DECLARE
    job jsonb;
    t states;
    start bigint;
    size bigint := 0;
    enough bigint;
BEGIN
    FOR job IN SELECT jsonb_array_elements(jobs) LOOP
        SELECT * INTO t FROM states WHERE key = key_of(job -> 'key');
        start := (job -> 'length')::bigint;
        IF (t.epoch = job ->> 'epoch' AND start <= t.length) IS NOT TRUE THEN start := 0; END IF;
        value := NULL;
        IF (job -> 'skip')::boolean AND t.checkpoint_at > start THEN
            start := t.checkpoint_at;
            value := data FROM parts WHERE thread = t.id AND kind = 'checkpoint';
            size := size + length(value);
        END IF;
        opening := json_build_array(head(t, moment), start);
        RETURN NEXT;
        opening := NULL;
        enough := size + piece_bytes;
        FOR value IN
            SELECT data FROM entries WHERE thread = t.id AND position > start ORDER BY position
        LOOP
            RETURN NEXT;
            size := size + length(value);
            EXIT WHEN size >= enough;
        END LOOP;
        EXIT WHEN size >= piece_bytes;
    END LOOP;
END $$;

-- Here and in `page`, stale statistics must not make the planner sort all to give the first few.
CREATE FUNCTION read(jobs jsonb, piece_bytes bigint) RETURNS TABLE (opening json, value bytea)
SET search_path FROM CURRENT SET lock_timeout = '3s' SET enable_sort = off SET jit = off
LANGUAGE plpgsql AS $$
DECLARE
    moment bigint := settle(ARRAY(SELECT key_of(jsonb_array_elements(jobs) -> 'key')));
BEGIN
    RETURN QUERY SELECT * FROM pieces(jobs, piece_bytes, moment);
END $$;

CREATE FUNCTION page(owner text, agent text, archived integer, below_time bigint, below_id text,
                     count integer) RETURNS json
SET search_path FROM CURRENT SET enable_sort = off SET jit = off LANGUAGE plpgsql AS $$
DECLARE
    listings json;
BEGIN
    EXECUTE format($sql$
        SELECT to_json(ARRAY(
            SELECT listing(threads) FROM threads
            WHERE %I = $1 AND archived = $2 AND (updated_at, thread_id) < ($3, $4) AND length > 0
            ORDER BY updated_at DESC, thread_id DESC LIMIT $5))
    $sql$, CASE WHEN agent IS NULL THEN 'shelf' ELSE 'agent_shelf' END)
    INTO listings
    USING digest_of(concat_ws(':', owner, agent)), archived, below_time, below_id, count;
    RETURN listings;
END $$;
