"""The SQL.

Python gives up the GIL around every statement and every row, and a busy event loop is slow to hand
it back. So a batch goes in as one JSON value, results come out as one row, and each write is a
single statement: the file's write lock is never held while this thread waits for the GIL.

A row of `leases` is a lease until `due_at`, or without a token only a time to look at its thread.
"""

from ..backend import SECOND, Receipt
from ..base import PIECE_BYTES

# Evaluated once the statement has its lock, however long that took.
_NOW = f"CAST((julianday('now') - 2440587.5) * 86400 * {SECOND} AS INTEGER)"
_UNEXPIRED = f"token <> '' AND due_at > {_NOW}"
# A holder gives up a little early, so that its last commit lands before readers see it expire.
_HELD = f"due_at > {_NOW} + (due_at - set_at) / 12"

_LENGTH = "(SELECT coalesce(max(position), 0) FROM entries WHERE thread = threads.id)"
_LIVE = f"EXISTS (SELECT 1 FROM leases WHERE thread = threads.id AND {_UNEXPIRED})"
_INBOX = "parts WHERE thread = threads.id AND kind = 'letter'"
_WITH_LEASE = f"LEFT JOIN leases ON leases.thread = threads.id AND {_UNEXPIRED}"
_HEAD = f"""json_array(
    coalesce(epoch, ''), {_LENGTH},
    json((SELECT json_group_array(json_array(rowid, name)) FROM {_INBOX})),
    coalesce(token, ''), coalesce(run_id, ''), coalesce(mail, 0))"""
_LISTING = "json_array(updated_at, thread_id, agent_id, name, archived, created_at, metadata)"
_KEYED = "owner_id = :owner AND thread_id = :thread_id"
_LISTED = "owner_id = value ->> 0 AND thread_id = value ->> 1"

_NEW_KEYED = "owner_id = new.owner AND thread_id = new.thread_id"
_NEW_ID = f"(SELECT id FROM threads WHERE {_NEW_KEYED})"
_NEW_HELD = (
    f"threads JOIN leases ON thread = id WHERE {_NEW_KEYED} AND token = new.token AND {_HELD}"
)
_WRITABLE = f"(SELECT id FROM {_NEW_HELD} AND {_LENGTH} = (new.job ->> 'position') - 1)"
_ADDRESSEE = f"threads WHERE {_NEW_KEYED} AND ({_LENGTH} > 0 OR {_LIVE})"
# Follows the statement that may have dropped a lease.
_REMIND = f"""
    INSERT INTO leases (thread, token, run_id, set_at, due_at)
    SELECT id, '', '', {_NOW}, {_NOW} + coalesce(new.job ->> 'due_in', new.span) FROM threads
    WHERE changes() > 0 AND {_NEW_KEYED}
        AND (EXISTS (SELECT 1 FROM {_INBOX}) OR new.job ->> 'due_in' NOT NULL)"""

# Inserting a row into this view performs one write. An append's extras come as rows before it.
TRIGGERS = f"""
CREATE TEMP VIEW writes (number, action, owner, thread_id, token, time, span, job, data)
AS SELECT 0, 0, 0, 0, 0, 0, 0, 0, 0;

CREATE TEMP TRIGGER claim INSTEAD OF INSERT ON writes WHEN new.action = 'claim' BEGIN
    INSERT INTO threads (owner_id, thread_id, epoch, agent_id, name, created_at, updated_at)
    VALUES (new.owner, new.thread_id, new.token, new.job ->> 'agent_id', new.job ->> 'name',
            new.time, new.time)
    ON CONFLICT DO UPDATE SET updated_at = new.time,
        agent_id = iif({_LENGTH}, agent_id, excluded.agent_id),
        name = iif({_LENGTH}, name, excluded.name),
        created_at = iif({_LENGTH}, created_at, new.time)
    WHERE (new.job ->> 'run_id' <> '' OR {_LENGTH} = 0) AND NOT {_LIVE};
    INSERT INTO leases (thread, token, run_id, set_at, due_at)
    VALUES ({_NEW_ID}, new.token, new.job ->> 'run_id', {_NOW}, {_NOW} + new.span)
    ON CONFLICT DO UPDATE SET token = new.token, run_id = excluded.run_id, mail = 0,
        set_at = excluded.set_at, due_at = excluded.due_at
    WHERE NOT ({_UNEXPIRED});
END;

CREATE TEMP TRIGGER append INSTEAD OF INSERT ON writes WHEN new.action = 'append' BEGIN
    INSERT INTO entries (thread, position, data)
    SELECT id, new.job ->> 'position', new.data FROM {_NEW_HELD} ON CONFLICT DO NOTHING;
    SELECT refuse(new.number, 0) WHERE changes() = 0;
    DELETE FROM leases WHERE changes() > 0 AND new.job ->> 'release' AND thread = {_NEW_ID};
    {_REMIND};
END;

-- Each trigger of a view costs a little for every row, so the rarer writes have their own view.
CREATE TEMP VIEW rarer AS SELECT * FROM writes;

CREATE TEMP TRIGGER rarer_write INSTEAD OF INSERT ON writes
WHEN new.action NOT IN ('claim', 'append') BEGIN
    INSERT INTO rarer VALUES (new.number, new.action, new.owner, new.thread_id, new.token,
                              new.time, new.span, new.job, new.data);
END;

CREATE TEMP TRIGGER keep INSTEAD OF INSERT ON rarer WHEN new.action = 'keep' BEGIN
    INSERT INTO parts (thread, kind, name, position, data)
    SELECT id, new.job ->> 'kind', new.job ->> 'name', new.job ->> 'position', new.data
    FROM {_WRITABLE} WHERE true
    ON CONFLICT DO UPDATE SET position = excluded.position, data = excluded.data
    WHERE kind = 'checkpoint';
END;

CREATE TEMP TRIGGER take INSTEAD OF INSERT ON rarer WHEN new.action = 'take' BEGIN
    DELETE FROM parts WHERE thread = {_WRITABLE} AND kind = 'letter'
        AND name IN (SELECT value FROM json_each(new.job, '$.taken'));
END;

CREATE TEMP TRIGGER count INSTEAD OF INSERT ON rarer WHEN new.action = 'count' BEGIN
    INSERT INTO thread_totals
    SELECT writable.id, key, value FROM {_WRITABLE} writable, json_each(new.job, '$.counts')
    WHERE true ON CONFLICT DO UPDATE SET total = total + excluded.total;
    INSERT INTO owner_totals
    SELECT new.owner, new.time / {3600 * SECOND}, key, value FROM json_each(new.job, '$.counts')
    WHERE changes() > 0 ON CONFLICT DO UPDATE SET total = total + excluded.total;
END;

CREATE TEMP TRIGGER release INSTEAD OF INSERT ON rarer WHEN new.action = 'release' BEGIN
    DELETE FROM leases WHERE thread = {_NEW_ID} AND token = new.token AND {_HELD};
    {_REMIND};
    DELETE FROM threads
    WHERE {_NEW_KEYED} AND {_LENGTH} = 0 AND NOT {_LIVE} AND NOT EXISTS (SELECT 1 FROM {_INBOX});
END;

CREATE TEMP TRIGGER send INSTEAD OF INSERT ON rarer WHEN new.action = 'send' BEGIN
    INSERT INTO parts (thread, kind, name, data)
    SELECT id, 'letter', new.job ->> 'name', new.data FROM {_ADDRESSEE}
        AND (SELECT count(*) FROM {_INBOX}) < new.job ->> 'room'
    ON CONFLICT DO NOTHING;
    INSERT INTO leases (thread, token, run_id, set_at, due_at)
    SELECT {_NEW_ID}, '', '', {_NOW}, {_NOW} + new.span WHERE changes() > 0
    ON CONFLICT DO UPDATE SET mail = mail + 1;
    SELECT refuse(new.number, {Receipt.NO_THREAD}) WHERE NOT EXISTS (SELECT 1 FROM {_ADDRESSEE});
    SELECT refuse(new.number, {Receipt.NO_ROOM}) FROM {_ADDRESSEE}
        AND NOT EXISTS (SELECT 1 FROM {_INBOX} AND name = new.job ->> 'name');
END;

CREATE TEMP TRIGGER restore INSTEAD OF INSERT ON rarer WHEN new.action = 'restore' BEGIN
    UPDATE threads SET name = new.job ->> 'name', archived = new.job ->> 'archived',
        created_at = new.job ->> 'created_at', updated_at = new.job ->> 'updated_at',
        metadata = new.job ->> 'metadata'
    WHERE {_NEW_KEYED} AND {_LENGTH} > 0;
    DELETE FROM thread_totals WHERE thread = {_NEW_ID};
    INSERT INTO thread_totals
    SELECT threads.id, key, value FROM threads, json_each(new.job, '$.totals')
    WHERE {_NEW_KEYED} AND {_LENGTH} > 0;
END;

CREATE TEMP TRIGGER remove AFTER UPDATE OF owner_id ON threads BEGIN
    DELETE FROM leases WHERE thread = new.id;
END;
"""

WRITE = """
INSERT INTO writes SELECT
    key, value ->> 'action', value ->> '$.key[0]', value ->> '$.key[1]', value ->> 'token',
    :time + key, :span, value,
    coalesce(substr(:data, value ->> '$.data[0]', value ->> '$.data[1]'), x'')
FROM json_each(:jobs)
"""

HEADS = f"""
SELECT json_group_object(CAST(key AS TEXT), {_HEAD})
FROM json_each(?) LEFT JOIN threads ON {_LISTED} {_WITH_LEASE}
"""

READ = f"""
WITH RECURSIVE
place AS MATERIALIZED (
    SELECT id, iif(epoch = :epoch AND :length <= {_LENGTH}, :length, 0) AS seen, {_HEAD} AS head
    FROM threads {_WITH_LEASE} WHERE {_KEYED}
),
checkpoint AS NOT MATERIALIZED (
    SELECT position, data FROM place JOIN parts ON thread = id
    WHERE :skip AND kind = 'checkpoint' AND position > seen
),
piece (reached, size) AS (
    SELECT coalesce((SELECT position FROM checkpoint), seen), 0 FROM place
    UNION ALL
    SELECT position, size + length(data) FROM piece JOIN entries
    ON thread = (SELECT id FROM place) AND position = reached + 1 WHERE size < {PIECE_BYTES}
),
span AS MATERIALIZED (SELECT min(reached) AS start, max(reached) AS stop FROM piece)
SELECT (SELECT head FROM place), (SELECT start FROM span), (SELECT data FROM checkpoint),
       json_group_array(json_array(position, length(data))), CAST(group_concat(data, '') AS BLOB)
FROM entries WHERE thread = (SELECT id FROM place)
    AND position > (SELECT start FROM span) AND position <= (SELECT stop FROM span)
"""

RENEW = f"""
UPDATE leases SET set_at = {_NOW}, due_at = {_NOW} + :span
WHERE {_HELD} AND token IN (SELECT value FROM json_each(:tokens))
"""

UNATTENDED = f"""
SELECT json_group_array(json_array(owner_id, thread_id)) FROM (
    SELECT owner_id, thread_id FROM leases CROSS JOIN threads ON id = thread
    WHERE due_at <= {_NOW} AND {_LENGTH} > 0 ORDER BY due_at LIMIT ?
)
"""

_FROM_THE_FUTURE = f"set_at > {_NOW} + {SECOND}"
# Claims that never came to an entry. Their letters get a day to be fetched by another claim.
_STILLBORN = f"""
SELECT id FROM leases CROSS JOIN threads ON id = thread WHERE due_at <= {_NOW} AND {_LENGTH} = 0
    AND (due_at <= {_NOW} - {86400 * SECOND} OR NOT EXISTS (SELECT 1 FROM {_INBOX}))
"""
# No escaped text equals this owner, to whom deleted threads belong until they are swept.
_BIN = "'/'"

CHORES = f"""
SELECT EXISTS (SELECT 1 FROM leases WHERE {_FROM_THE_FUTURE}), EXISTS ({_STILLBORN}),
       EXISTS (SELECT 1 FROM threads WHERE owner_id = {_BIN})
"""
REWIND = f"""
UPDATE leases SET set_at = {_NOW}, due_at = {_NOW} + due_at - set_at WHERE {_FROM_THE_FUTURE}
"""
DROP_STILLBORN = f"DELETE FROM threads WHERE id IN ({_STILLBORN})"

THREAD_WITH = """
SELECT thread_id FROM parts INDEXED BY by_digest CROSS JOIN threads ON thread = id
WHERE kind = 'attachment' AND parts.name = :digest AND owner_id = :owner LIMIT 1
"""

PART = f"""
SELECT data FROM threads JOIN parts ON thread = id
WHERE {_KEYED} AND kind = :kind AND parts.name = :name
"""

ATTACHMENTS = f"""
SELECT json_group_array(parts.name) FROM threads JOIN parts ON thread = id
WHERE {_KEYED} AND kind = 'attachment'
"""

THREAD_TOTALS = f"""
SELECT json_group_object(thread_totals.name, total)
FROM threads JOIN thread_totals ON thread = id WHERE {_KEYED}
"""

OWNER_TOTALS = """
SELECT json_group_object(name, total) FROM (
    SELECT name, sum(total) AS total FROM owner_totals
    WHERE owner_id = ? AND hour >= ? GROUP BY name
)
"""

HOURLY_TOTALS = """
SELECT json_group_array(json_array(hour, name, total)) FROM owner_totals WHERE owner_id = ?
"""

ADD_TOTALS = """
INSERT INTO owner_totals SELECT ?, ?, key, value FROM json_each(?)
WHERE true ON CONFLICT DO UPDATE SET total = total + excluded.total
"""

SCAN_TOTALS = """
SELECT json_group_array(owner_id) FROM (
    SELECT DISTINCT owner_id FROM owner_totals WHERE owner_id >= ? ORDER BY owner_id LIMIT 250
)
"""

LISTING = f"SELECT {_LISTING} FROM threads WHERE {_KEYED} AND {_LENGTH} > 0"

RESTORE = """
INSERT INTO rarer (action, owner, thread_id, job) VALUES ('restore', :owner, :thread_id, :job)
"""

PAGE = f"""
SELECT json_group_array(json(listing)) FROM (
    SELECT {_LISTING} AS listing FROM threads
    WHERE owner_id = :owner {{agent}} AND archived = :archived
        AND (updated_at, thread_id) < (:updated_at, :thread_id) AND {_LENGTH} > 0
    ORDER BY updated_at DESC, thread_id DESC LIMIT :count
)
"""

UPDATE = f"""
UPDATE threads SET name = coalesce(:name, name), archived = coalesce(:archived, archived),
    metadata = coalesce(:metadata, metadata), updated_at = :time
WHERE {_KEYED} AND {_LENGTH} > 0
RETURNING {_LISTING}
"""

SCAN = f"""
SELECT max(id), json_group_array(json_array(owner_id, thread_id)) FROM (
    SELECT id, owner_id, thread_id FROM threads
    WHERE id > :after AND updated_at < :before AND owner_id <> {_BIN} AND {_LENGTH} > 0
    ORDER BY id LIMIT 250
)
"""

# Deleting a large thread in one step would hold the write lock for seconds.
REMOVE = f"""
UPDATE threads SET owner_id = {_BIN}, thread_id = id, agent_id = '', name = NULL, metadata = NULL
WHERE id IN (SELECT threads.id FROM json_each(:keys) JOIN threads ON {_LISTED})
    AND (:before IS NULL OR updated_at < :before AND NOT {_LIVE})
RETURNING {_LENGTH} > 0
"""

_BINNED = f"(SELECT id FROM threads WHERE owner_id = {_BIN})"
SWEEPS = [
    f"""
    DELETE FROM {table} WHERE rowid IN (
        SELECT row FROM (
            SELECT row, sum(size) OVER (ORDER BY row) - size AS earlier FROM (
                SELECT rowid AS row, length(data) AS size FROM {table}
                WHERE thread IN {_BINNED} LIMIT 2000
            )
        ) WHERE earlier < {PIECE_BYTES}
    )
    """
    for table in ("entries", "parts")
] + [
    f"""
    DELETE FROM threads WHERE id IN (
        SELECT id FROM threads WHERE owner_id = {_BIN} AND {_LENGTH} = 0
            AND NOT EXISTS (SELECT 1 FROM parts WHERE thread = threads.id) LIMIT 2000
    )
    """
]
HAS_BINNED = f"SELECT EXISTS {_BINNED}"
