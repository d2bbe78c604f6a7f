-- `schema_version` counts the migrations, and `version` is now the lowest schema version that a
-- process must support. Release 0.1.0 reads only `version`, and so works until that is raised.
ALTER TABLE orgrun_store
    -- The highest record format version that may have been stored.
    ADD COLUMN record_version smallint NOT NULL DEFAULT 1,
    -- The number of times that the user's token has been rotated.
    ADD COLUMN token_generation bigint NOT NULL DEFAULT 0;

-- Identifies this database in this run of the server. A physical copy has a different value.
CREATE FUNCTION orgrun_get_server_instance() RETURNS text LANGUAGE sql STABLE AS $$
    SELECT extract(epoch FROM pg_postmaster_start_time())::text || '/' || current_database()
$$;

ALTER TABLE orgrun_hosts
    -- The highest schema version and record format version that the host supports.
    ADD COLUMN max_schema_version smallint NOT NULL DEFAULT 1,
    ADD COLUMN max_record_version smallint NOT NULL DEFAULT 1,
    -- Where the host last renewed. A physical copy cannot be distinguished from a restarted server,
    -- so both honour the host's leases, but give out its address only after it has renewed there.
    ADD COLUMN server_instance text;
-- Set separately, so that the existing rows keep a null until they are renewed.
ALTER TABLE orgrun_hosts ALTER COLUMN server_instance SET DEFAULT orgrun_get_server_instance();

-- Null if no host is live. The hosts of a restored dump are not live.
CREATE FUNCTION orgrun_get_common_versions(OUT _schema_version smallint, OUT _record_version smallint)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT min(max_schema_version), min(max_record_version) INTO _schema_version, _record_version
    FROM orgrun_hosts WHERE expires_at > clock_timestamp() AND xmin = written_in::xid;
END $$;

-- Permanently excludes the processes that do not support these versions. Returns false, and changes
-- nothing, if one of them is live. The row lock serializes this with orgrun_join.
CREATE FUNCTION orgrun_require_versions(_min_schema_version smallint, _min_record_version smallint)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM orgrun_store FOR UPDATE;
    PERFORM FROM orgrun_get_common_versions()
    WHERE _schema_version < _min_schema_version OR _record_version < _min_record_version;
    IF FOUND THEN
        RETURN false;
    END IF;
    UPDATE orgrun_store SET version = greatest(version, _min_schema_version),
        record_version = greatest(record_version, _min_record_version);
    RETURN true;
END $$;

CREATE FUNCTION orgrun_join(
    _process bigint, _term bigint, _address text, _seconds float8, _claims text[],
    _max_schema_version smallint, _max_record_version smallint
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _is_supported boolean;
    _host bigint;
BEGIN
    SELECT version <= _max_schema_version AND record_version <= _max_record_version
    INTO _is_supported FROM orgrun_store FOR SHARE;
    IF NOT _is_supported THEN
        RAISE 'the database was written by a newer release; upgrade orgrun';
    END IF;
    PERFORM orgrun_leave(_process, _term);
    INSERT INTO orgrun_hosts
        (process, term, address, expires_at, max_schema_version, max_record_version)
    VALUES (
        _process, _term, _address, clock_timestamp() + make_interval(secs => _seconds),
        _max_schema_version, _max_record_version
    ) RETURNING id INTO _host;
    INSERT INTO orgrun_claims (name, host) SELECT unnest(_claims), _host;
    RETURN _host;
END $$;

-- Release 0.1.0 calls this signature.
CREATE OR REPLACE FUNCTION orgrun_join(
    _process bigint, _term bigint, _address text, _seconds float8, _claims text[]
) RETURNS bigint LANGUAGE sql AS $$
    SELECT orgrun_join(_process, _term, _address, _seconds, _claims, 1::smallint, 1::smallint)
$$;

-- Returns the runs that the host must release to a claimant, or null if its session has expired.
CREATE OR REPLACE FUNCTION orgrun_renew(_host bigint, _address text, _seconds float8)
RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    UPDATE orgrun_hosts
    SET address = _address, expires_at = clock_timestamp() + make_interval(secs => _seconds),
        written_in = DEFAULT, server_instance = DEFAULT
    WHERE id = _host AND expires_at > clock_timestamp();
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    RETURN ARRAY(
        -- Materialized, so that the first claimant is not looked up for every run of the host.
        WITH contested AS MATERIALIZED (
            SELECT name FROM orgrun_runs JOIN orgrun_claims USING (name)
            WHERE holder = _host AND host <> _host
        )
        SELECT DISTINCT name FROM contested WHERE orgrun_first_in_line(name) <> _host
    );
END $$;

-- Returns a row for each name: the lease, or else the address to forward requests to. Returns no
-- rows if the host's session has expired.
CREATE OR REPLACE FUNCTION orgrun_acquire(_host bigint, _names text[])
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
        _address := (
            SELECT address FROM orgrun_hosts
            WHERE id = _other AND server_instance = orgrun_get_server_instance()
        );
        RETURN NEXT;
    END LOOP;
END $$;
