-- Every write is one call to one of these functions, so a suspended host never has an open
-- transaction. Each function locks the calling host's row before any run's row.

-- Created first: when hosts start concurrently, this statement fails for all but one of them.
CREATE TABLE orgrun_store (version integer NOT NULL, secret bytea NOT NULL);
INSERT INTO orgrun_store VALUES (1, uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()));

-- One row for each host session, which `term` numbers within its process. The session's leases last
-- as long as the row, so one write renews all of them.
CREATE TABLE orgrun_hosts (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    process bigint NOT NULL,
    term bigint NOT NULL,
    address text,
    expires_at timestamptz NOT NULL,
    -- Differs from the row's xmin in a restored dump, whose hosts belong to the original.
    written_in xid8 NOT NULL DEFAULT pg_current_xact_id()
) WITH (fillfactor = 20);

-- An append changes no indexed column, and the fill factor lets it be a heap-only update.
CREATE TABLE orgrun_runs (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text COLLATE "C" NOT NULL UNIQUE,
    -- The sequence number of the last record, or 0 while the name is only reserved.
    seq bigint NOT NULL DEFAULT 0,
    status text NOT NULL DEFAULT 'starting',
    pending boolean NOT NULL DEFAULT false,
    -- A host's id, or 0 if the run has pending work and no holder, or null if it is inactive.
    holder bigint,
    -- The fencing token, which is incremented whenever the lease is acquired or released.
    epoch bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 50);
CREATE INDEX ON orgrun_runs (holder) WHERE holder IS NOT NULL;

CREATE TABLE orgrun_records (
    run bigint NOT NULL,
    seq bigint NOT NULL,
    record bytea NOT NULL,
    PRIMARY KEY (run, seq)
);

CREATE TABLE orgrun_snapshots (
    run bigint PRIMARY KEY REFERENCES orgrun_runs ON DELETE CASCADE,
    snapshot bytea NOT NULL
);

-- The hosts that have a run's agents. The claim with the lowest `ticket` has priority.
CREATE TABLE orgrun_claims (
    name text COLLATE "C" NOT NULL,
    host bigint NOT NULL REFERENCES orgrun_hosts ON DELETE CASCADE,
    ticket bigint GENERATED ALWAYS AS IDENTITY,
    PRIMARY KEY (name, host)
);
CREATE INDEX ON orgrun_claims (host);

-- The host whose claim on the run has priority, or null if the run has no claim.
CREATE FUNCTION orgrun_first_in_line(_name text) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT host FROM orgrun_claims WHERE name = _name COLLATE "C" ORDER BY ticket LIMIT 1);
END $$;

-- Whether a host's session is unexpired. If so, it cannot be evicted before this transaction ends.
CREATE FUNCTION orgrun_is_live(_host bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM orgrun_hosts WHERE id = _host AND expires_at > clock_timestamp() FOR KEY SHARE;
    RETURN FOUND;
END $$;

CREATE FUNCTION orgrun_release(_runs bigint[], _epochs bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    FOR i IN 1..coalesce(cardinality(_runs), 0) LOOP
        DELETE FROM orgrun_runs WHERE id = _runs[i] AND epoch = _epochs[i] AND seq = 0;
        UPDATE orgrun_runs SET holder = CASE WHEN pending THEN 0 END, epoch = epoch + 1
        WHERE id = _runs[i] AND epoch = _epochs[i];
    END LOOP;
END $$;

CREATE FUNCTION orgrun_evict(_host bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM orgrun_hosts WHERE id = _host;
    PERFORM orgrun_release(array_agg(id), array_agg(epoch)) FROM orgrun_runs WHERE holder = _host;
END $$;

CREATE FUNCTION orgrun_evict_expired() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _host bigint;
BEGIN
    FOR _host IN
        SELECT id FROM orgrun_hosts
        WHERE expires_at <= clock_timestamp() OR xmin <> written_in::xid FOR UPDATE SKIP LOCKED
    LOOP
        PERFORM orgrun_evict(_host);
    END LOOP;
END $$;

CREATE FUNCTION orgrun_leave(_process bigint, _before_term bigint) RETURNS void LANGUAGE sql AS $$
    SELECT orgrun_evict(id) FROM orgrun_hosts WHERE process = _process AND term < _before_term
$$;

CREATE FUNCTION orgrun_join(
    _process bigint, _term bigint, _address text, _seconds float8, _claims text[]
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _host bigint;
BEGIN
    PERFORM orgrun_leave(_process, _term);
    INSERT INTO orgrun_hosts (process, term, address, expires_at)
    VALUES (_process, _term, _address, clock_timestamp() + make_interval(secs => _seconds))
    RETURNING id INTO _host;
    INSERT INTO orgrun_claims (name, host) SELECT unnest(_claims), _host;
    RETURN _host;
END $$;

-- Returns the runs that the host must release to a claimant, or null if its session has expired.
CREATE FUNCTION orgrun_renew(_host bigint, _address text, _seconds float8)
RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    UPDATE orgrun_hosts
    SET address = _address, expires_at = clock_timestamp() + make_interval(secs => _seconds),
        written_in = DEFAULT
    WHERE id = _host AND expires_at > clock_timestamp();
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    RETURN ARRAY(
        -- Materialized, so that the first claimant is not looked up for every run of the host.
        WITH wanted AS MATERIALIZED (
            SELECT name FROM orgrun_runs JOIN orgrun_claims USING (name)
            WHERE holder = _host AND host <> _host
        )
        SELECT DISTINCT name FROM wanted WHERE orgrun_first_in_line(name) <> _host
    );
END $$;

-- Returns a row for each name: the lease, or else the address to forward requests to. Returns no
-- rows if the host's session has expired.
CREATE FUNCTION orgrun_acquire(_host bigint, _names text[])
RETURNS TABLE (_run bigint, _epoch bigint, _seq bigint, _address text) LANGUAGE plpgsql AS $$
DECLARE
    _name text COLLATE "C";
    _other bigint;
BEGIN
    IF NOT orgrun_is_live(_host) THEN
        RETURN;
    END IF;
    PERFORM orgrun_evict_expired();
    FOREACH _name IN ARRAY _names LOOP
        _run := NULL;
        _other := nullif(orgrun_first_in_line(_name), _host);
        IF _other IS NULL THEN
            INSERT INTO orgrun_runs (name) VALUES (_name) ON CONFLICT DO NOTHING;
            UPDATE orgrun_runs SET holder = _host, epoch = epoch + 1
            WHERE name = _name AND coalesce(holder, 0) IN (0, _host)
            RETURNING id, epoch, seq INTO _run, _epoch, _seq;
        END IF;
        -- The first claimant gets no address: it waits for the holder to release the run.
        IF _run IS NULL AND orgrun_first_in_line(_name) IS NULL THEN
            SELECT holder INTO _other FROM orgrun_runs WHERE name = _name;
        END IF;
        _address := (SELECT address FROM orgrun_hosts WHERE id = _other);
        RETURN NEXT;
    END LOOP;
END $$;

-- The order is random, so that the surviving hosts share a dead host's runs.
CREATE FUNCTION orgrun_orphans(_host bigint, _claimed_only boolean, _limit integer)
RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM orgrun_evict_expired();
    RETURN QUERY
        SELECT name FROM orgrun_runs
        WHERE holder = 0 AND coalesce(orgrun_first_in_line(name) = _host, NOT _claimed_only)
        ORDER BY random() LIMIT _limit;
END $$;

-- Appends to many runs, each fenced by its epoch and its last sequence number, and returns the runs
-- that were rejected. It is idempotent: only one host writes under an epoch, so a log that already
-- ends at the append's last sequence number contains this append.
--
-- The settings make a plan that was cached while the tables were small use their indexes.
CREATE FUNCTION orgrun_append(
    _host bigint,
    _runs bigint[], _epochs bigint[], _afters bigint[], _lasts bigint[],
    _statuses text[], _pendings boolean[],
    _record_runs bigint[], _record_seqs bigint[], _records bytea[]
) RETURNS bigint[] LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off
SET enable_mergejoin = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    _moved bigint[];
    _all boolean;
BEGIN
    IF NOT orgrun_is_live(_host) THEN
        RETURN _runs;
    END IF;
    WITH moved AS (
        UPDATE orgrun_runs r SET seq = g.last, status = g.status, pending = g.pending
        FROM unnest(_runs, _epochs, _afters, _lasts, _statuses, _pendings)
            AS g (run, epoch, after, last, status, pending)
        WHERE r.id = g.run AND r.epoch = g.epoch AND r.seq = g.after
            AND r.holder IS NOT DISTINCT FROM _host
        RETURNING r.id
    )
    SELECT coalesce(array_agg(id), '{}') INTO _moved FROM moved;
    _all := cardinality(_moved) = cardinality(_runs);
    INSERT INTO orgrun_records
    SELECT * FROM unnest(_record_runs, _record_seqs, _records) AS g (run, seq, record)
    WHERE _all OR g.run = ANY (_moved);
    IF _all THEN
        RETURN '{}';
    END IF;
    RETURN ARRAY(
        SELECT g.run FROM unnest(_runs, _epochs, _lasts) AS g (run, epoch, last)
        WHERE NOT EXISTS (
            SELECT FROM orgrun_runs r
            WHERE r.id = g.run AND r.epoch = g.epoch AND r.seq = g.last
                AND r.holder IS NOT DISTINCT FROM _host
        )
    );
END $$;

-- Keeps the name reserved, so that its holder can reuse it.
CREATE FUNCTION orgrun_delete(_run bigint, _epoch bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    UPDATE orgrun_runs SET seq = 0, pending = false WHERE id = _run AND epoch = _epoch;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    DELETE FROM orgrun_records WHERE run = _run;
    DELETE FROM orgrun_snapshots WHERE run = _run;
    RETURN true;
END $$;
