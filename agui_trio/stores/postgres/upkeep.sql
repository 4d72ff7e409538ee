-- Renewing leases, and changing or deleting whole threads.

CREATE FUNCTION lock_threads(pairs jsonb) RETURNS bigint[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT id FROM threads
        WHERE key = ANY (ARRAY(SELECT key_of(jsonb_array_elements(pairs))))
        ORDER BY key FOR NO KEY UPDATE);
END $$;

CREATE FUNCTION renew(pairs jsonb, tokens jsonb, span bigint) RETURNS void
SET search_path FROM CURRENT SET lock_timeout = '3s' LANGUAGE plpgsql AS $$
DECLARE
    locked bigint[] := lock_threads(pairs);
    moment bigint := microseconds();
BEGIN
    SET LOCAL synchronous_commit = off;
    UPDATE leases SET set_at = moment, due_at = moment + span
    WHERE thread = ANY (locked) AND tokens ? token AND due_at > moment;
END $$;

CREATE FUNCTION amend(pair jsonb, new_name text, new_archived integer, new_metadata text)
RETURNS json SET search_path FROM CURRENT SET lock_timeout = '3s' LANGUAGE plpgsql AS $$
DECLARE
    amended json;
BEGIN
    PERFORM insist_on_sync();
    UPDATE threads SET name = coalesce(new_name, name), archived = coalesce(new_archived, archived),
        metadata = coalesce(new_metadata, metadata), updated_at = microseconds()
    WHERE key = key_of(pair) AND length > 0
    RETURNING listing(threads) INTO amended;
    RETURN amended;
END $$;

CREATE FUNCTION restore(pair jsonb, facts jsonb, totals jsonb) RETURNS void
SET search_path FROM CURRENT SET lock_timeout = '3s' LANGUAGE plpgsql AS $$
DECLARE
    restored bigint;
BEGIN
    PERFORM insist_on_sync();
    UPDATE threads SET name = facts ->> 'name', archived = (facts -> 'archived')::integer,
        created_at = (facts -> 'created_at')::bigint, updated_at = (facts -> 'updated_at')::bigint,
        metadata = facts ->> 'metadata'
    WHERE key = key_of(pair) AND length > 0
    RETURNING id INTO restored;
    IF NOT FOUND THEN RETURN; END IF;
    DELETE FROM thread_totals WHERE thread = restored;
    INSERT INTO thread_totals SELECT restored, key, value::bigint FROM jsonb_each(totals);
END $$;

CREATE FUNCTION add_totals(owner text, in_hour bigint, counts jsonb, nonce text) RETURNS void
SET search_path FROM CURRENT SET lock_timeout = '3s' LANGUAGE plpgsql AS $$
BEGIN
    PERFORM insist_on_sync();
    INSERT INTO owner_totals AS sums
    SELECT digest_of(owner), in_hour, key, owner, value::bigint, ARRAY[nonce]
    FROM jsonb_each(counts) ORDER BY key
    ON CONFLICT (shelf, hour, name) DO UPDATE SET total = sums.total + excluded.total,
        recent_additions = nonce || sums.recent_additions[:31]
    WHERE nonce <> ALL (sums.recent_additions);
END $$;

-- Deleting a large thread in one step would take seconds, so this leaves its data to `sweep`.
CREATE FUNCTION remove(pairs jsonb, before bigint) RETURNS bigint
SET search_path FROM CURRENT SET lock_timeout = '3s' LANGUAGE plpgsql AS $$
DECLARE
    locked bigint[] := lock_threads(pairs);
    doomed bigint[] := ARRAY(
        SELECT id FROM states WHERE id = ANY (locked) AND (before IS NULL
            OR updated_at < before AND (token <> '' AND due_at > microseconds()) IS NOT TRUE));
BEGIN
    PERFORM insist_on_sync();
    DELETE FROM leases WHERE thread = ANY (doomed);
    UPDATE threads SET key = NULL, shelf = NULL, agent_shelf = NULL WHERE id = ANY (doomed);
    RETURN count(*) FROM threads WHERE id = ANY (doomed) AND length > 0;
END $$;

-- Returns whether there is more.
CREATE FUNCTION sweep(piece_bytes bigint) RETURNS boolean
SET search_path FROM CURRENT LANGUAGE plpgsql AS $$
DECLARE
    binned bigint[] := ARRAY(
        SELECT id FROM threads WHERE key IS NULL LIMIT 250 FOR UPDATE SKIP LOCKED);
    holder text;
BEGIN
    IF binned = '{}' THEN RETURN false; END IF;
    FOREACH holder IN ARRAY ARRAY['entries', 'parts'] LOOP
        EXECUTE format($sql$
            DELETE FROM %1$I WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM (
                    SELECT ctid, sum(length(data)) OVER (ROWS UNBOUNDED PRECEDING) - length(data)
                    FROM %1$I WHERE thread = ANY ($1) LIMIT 2000
                ) sized (ctid, earlier) WHERE earlier < $2))
        $sql$, holder) USING binned, piece_bytes;
    END LOOP;
    DELETE FROM thread_totals WHERE thread = ANY (binned);
    DELETE FROM threads WHERE id = ANY (binned)
        AND NOT EXISTS (SELECT FROM entries WHERE thread = id)
        AND NOT EXISTS (SELECT FROM parts WHERE thread = id);
    RETURN EXISTS (SELECT FROM threads WHERE key IS NULL);
END $$;

CREATE FUNCTION tend(piece_bytes bigint) RETURNS boolean
SET search_path FROM CURRENT SET lock_timeout = '3s' LANGUAGE plpgsql AS $$
DECLARE
    moment bigint := microseconds();
    -- Claims that never came to an entry. Their letters get a day to be fetched by another claim.
    stillborn jsonb := (
        SELECT jsonb_agg(jsonb_build_array(owner_id, thread_id)) FROM states
        WHERE due_at <= moment AND length = 0
            AND (letters = '{}' OR due_at < moment - 86400000000));
BEGIN
    IF stillborn IS NOT NULL THEN
        PERFORM lock_threads(stillborn);
        PERFORM remove(jsonb_agg(pair), moment)
        FROM jsonb_array_elements(stillborn) pair JOIN threads ON key = key_of(pair) AND length = 0;
    END IF;
    -- The clock has stepped back.
    UPDATE leases SET set_at = moment, due_at = moment + due_at - set_at WHERE thread IN (
        SELECT thread FROM leases WHERE set_at > microseconds() + 1000000 FOR UPDATE SKIP LOCKED);
    RETURN sweep(piece_bytes);
END $$;
