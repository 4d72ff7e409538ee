-- Format 2. The files of SQL here run once, in the store's schema.
-- An index entry is limited to 2.7 kB and an id is not, so ids are indexed by their digest.

CREATE TABLE agui_format AS SELECT 2 AS version;

-- Whoever changes anything of a thread first locks its row here, in the order of `key`.
CREATE TABLE threads (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    key bytea UNIQUE, -- null once the thread is deleted, until it is swept
    shelf bytea,
    agent_shelf bytea,
    owner_id text NOT NULL,
    thread_id text COLLATE "C" NOT NULL,
    epoch text NOT NULL,
    agent_id text NOT NULL,
    name text,
    archived integer NOT NULL DEFAULT 0,
    created_at bigint NOT NULL,
    updated_at bigint NOT NULL,
    metadata text,
    length bigint NOT NULL DEFAULT 0,
    checkpoint_at bigint NOT NULL DEFAULT 0,
    letters text[] NOT NULL DEFAULT '{}',
    recent_sends text[] NOT NULL DEFAULT '{}'
) WITH (fillfactor = 70); -- so that an append's update stays in its page
CREATE INDEX by_owner ON threads (shelf, archived, updated_at);
CREATE INDEX by_agent ON threads (agent_shelf, archived, updated_at);

-- A lease until `due_at`, or without a token only a time to look at the thread.
CREATE TABLE leases (
    thread bigint PRIMARY KEY,
    token text NOT NULL DEFAULT '',
    run_id text NOT NULL DEFAULT '',
    set_at bigint NOT NULL,
    due_at bigint NOT NULL,
    mail integer NOT NULL DEFAULT 0
);
CREATE INDEX by_due_time ON leases (due_at);
CREATE INDEX with_mail ON leases (thread) WHERE mail > 0;

CREATE TABLE entries (
    thread bigint,
    position bigint,
    nonce text NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (thread, position)
);

CREATE TABLE parts (
    thread bigint,
    kind text,
    digest bytea,
    data bytea NOT NULL,
    name text NOT NULL,
    PRIMARY KEY (thread, kind, digest)
);

CREATE INDEX by_digest ON parts (digest) WHERE kind = 'attachment';

-- Compressing a large value would hold up the other writes of its batch.
ALTER TABLE entries ALTER data SET STORAGE EXTERNAL;
ALTER TABLE parts ALTER data SET STORAGE EXTERNAL;

CREATE TABLE thread_totals (
    thread bigint,
    name text,
    total bigint NOT NULL,
    PRIMARY KEY (thread, name)
);

CREATE TABLE owner_totals (
    shelf bytea,
    hour bigint,
    name text,
    owner_id text NOT NULL,
    total bigint NOT NULL,
    recent_additions text[] NOT NULL DEFAULT '{}',
    PRIMARY KEY (shelf, hour, name)
);

CREATE VIEW states AS SELECT * FROM threads LEFT JOIN leases ON thread = id;

CREATE FUNCTION microseconds() RETURNS bigint
RETURN (extract(epoch FROM clock_timestamp()) * 1000000)::bigint;

CREATE FUNCTION digest_of(name text) RETURNS bytea STABLE
RETURN sha256(convert_to(name, 'UTF8'));

CREATE FUNCTION key_of(pair jsonb) RETURNS bytea STABLE
RETURN digest_of((pair ->> 0) || ':' || (pair ->> 1));

CREATE FUNCTION head(t states, moment bigint) RETURNS json STABLE
RETURN CASE WHEN t.token <> '' AND t.due_at > moment
    THEN json_build_array(t.epoch, t.length, t.letters, t.token, t.run_id, t.mail)
    ELSE json_build_array(coalesce(t.epoch, ''), coalesce(t.length, 0), coalesce(t.letters, '{}'))
END;

CREATE FUNCTION listing(t threads) RETURNS json STABLE
RETURN json_build_array(
    t.updated_at, t.thread_id, t.agent_id, t.name, t.archived, t.created_at, t.metadata);
