-- Adding, repairing and removing captures. A function that changes triggers takes a lock that stops writers, on one
-- table, so it must be called in the same message as the COMMIT. All of them first lock the capture's row.
-- Those that are called for each partition avoid scans of the catalogs, as darm.survey does.

-- Others queue behind a lock that waits. So this one waits only a moment, and only once it has seen that the present
-- holders are quick. The weaker lock before it stops no query, and waits long enough for an autovacuum to give way.
CREATE OR REPLACE FUNCTION darm.lock_briefly(source regclass, wanted text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    holders text[];
BEGIN
    PERFORM set_config('lock_timeout', (1500 * extract(epoch FROM current_setting('deadlock_timeout')::interval))::int::text, true);
    EXECUTE format('LOCK TABLE ONLY %s IN SHARE UPDATE EXCLUSIVE MODE', source);
    SET LOCAL lock_timeout = '200ms';
    IF wanted = 'SHARE UPDATE EXCLUSIVE' THEN
        RETURN;
    END IF;
    BEGIN
        EXECUTE format('LOCK TABLE ONLY %s IN %s MODE NOWAIT', source, wanted);
        RETURN;
    EXCEPTION WHEN lock_not_available THEN
        NULL;
    END;
    FOR look IN 1..10 LOOP
        holders := ARRAY(
            SELECT virtualtransaction FROM pg_locks
            WHERE (database, relation) = ((SELECT oid FROM pg_database WHERE datname = current_database()), source::oid)
              AND granted AND pid IS DISTINCT FROM pg_backend_pid() AND mode <> 'SIReadLock'
              AND (wanted = 'ACCESS EXCLUSIVE' OR mode NOT IN ('AccessShareLock', 'RowShareLock'))
              AND (holders IS NULL OR virtualtransaction = ANY (holders)));
        EXIT WHEN holders = '{}';
        PERFORM pg_sleep(0.02);
    END LOOP;
    EXECUTE format('LOCK TABLE ONLY %s IN %s MODE %s', source, wanted, CASE WHEN holders <> '{}' THEN 'NOWAIT' END);
END
$$;

-- Its place starts here, so that the logs keep whatever its first build will not see.
CREATE OR REPLACE FUNCTION darm.add_feed(model_id integer, source text, columns text[]) RETURNS integer
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH capture AS (
        INSERT INTO darm.capture AS c (table_name) VALUES (source)
        ON CONFLICT (table_name) DO UPDATE SET epoch = c.epoch RETURNING id, epoch
    ), feed AS (
        INSERT INTO darm.feed (model_id, capture_id, columns) SELECT model_id, id, columns FROM capture RETURNING id
    )
    INSERT INTO darm.place SELECT feed.id, epoch, pg_current_snapshot() FROM feed, capture RETURNING feed_id
$$;

-- Gives a capture a log that fits its feeds, and returns its id. If a log was tampered with or restored, a new epoch
-- starts, in which every feed must rebuild. The old rows go, since their transaction ids may be another server's.
CREATE OR REPLACE FUNCTION darm.repair_logs(repaired integer) RETURNS integer
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s' AS $$
DECLARE
    log_id integer;
BEGIN
    PERFORM FROM darm.capture WHERE id = repaired FOR UPDATE;
    SET LOCAL lock_timeout = '200ms';
    FOR log_id IN SELECT id FROM darm.log WHERE capture_id = repaired AND print IS DISTINCT FROM darm.log_print(id) LOOP
        PERFORM darm.define_log_table(log_id);
        EXECUTE format('DELETE FROM darm.log_%s', log_id);
        UPDATE darm.capture SET epoch = epoch + 1 WHERE id = repaired;
    END LOOP;
    log_id := darm.current_log(repaired);
    IF log_id IS NULL AND darm.wanted_columns(repaired) IS NOT NULL THEN
        INSERT INTO darm.log (capture_id, columns, index_level)
        VALUES (repaired, darm.wanted_columns(repaired), darm.wanted_index(repaired)) RETURNING id INTO log_id;
        PERFORM darm.define_log_table(log_id);
    END IF;
    IF log_id IS NOT NULL THEN
        -- This also renews the plans of sessions that wrote while a column had another type.
        PERFORM darm.define_log_function(log_id);
    END IF;
    SET LOCAL lock_timeout = '2s';
    PERFORM darm.apply_privileges();
    RETURN log_id;
END
$$;

CREATE OR REPLACE FUNCTION darm.surplus_triggers(capture_id integer, source oid, style text) RETURNS SETOF text
LANGUAGE sql STABLE AS $$
    SELECT name FROM darm.trigger WHERE capture = capture_id::text AND table_oid = source
    EXCEPT SELECT concat('darm_', capture_id, '_', suffix) FROM darm.wanted_trigger w WHERE w.style = surplus_triggers.style
$$;

-- Gives one table the triggers of a style, and no others of the capture's. Without a style it gets none.
CREATE OR REPLACE FUNCTION darm.put_triggers(capture_id integer, source regclass, style text, log_id integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    prefix text := 'darm_' || capture_id || '_';
    each record;
BEGIN
    FOR each IN SELECT name FROM darm.surplus_triggers(capture_id, source::oid, style) name LOOP
        PERFORM darm.lock_briefly(source, 'ACCESS EXCLUSIVE');
        EXECUTE format('DROP TRIGGER %I ON %s', each.name, source);
    END LOOP;
    FOR each IN SELECT * FROM darm.wanted_trigger w WHERE w.style = put_triggers.style LOOP
        -- The condition is always true, and keeps the log from being dropped by mistake. It would slow every write
        -- down, so only the TRUNCATE triggers have it.
        EXECUTE format(
            'CREATE OR REPLACE TRIGGER %1$I %2$s ON %3$s %4$s %5$s EXECUTE FUNCTION darm.append_%6$s(%7$s);
             ALTER TABLE ONLY %3$s ENABLE %8$s TRIGGER %1$I',
            prefix || each.suffix, each.events, source, each.scope,
            CASE WHEN each.events LIKE '%TRUNCATE' THEN format('WHEN (''darm.log_%s''::regclass IS NOT NULL)', log_id) END,
            log_id, each.argument, CASE each.enabled WHEN 'A' THEN 'ALWAYS' WHEN 'R' THEN 'REPLICA' END);
    END LOOP;
END
$$;

-- Points one member's triggers at the capture's newest log. The lock also waits for the writers that still use the
-- old one. If the old triggers were sound, a marker says so, and the other models go on without a rebuild.
CREATE OR REPLACE FUNCTION darm.repair_triggers(capture_id integer, table_oid oid) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s'
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    root oid;
    log_id integer;
    style text;
    before record;
BEGIN
    SELECT to_regclass(table_name) INTO root FROM darm.capture WHERE id = capture_id FOR UPDATE;
    SELECT max(id) INTO log_id FROM darm.log l WHERE l.capture_id = repair_triggers.capture_id AND feed_id IS NULL;
    FOR is_locked IN 0..1 LOOP
        SELECT CASE WHEN darm.is_member(root, table_oid) THEN darm.style(root, c)
            -- A table that left before an upgrade is still to be subtracted.
            WHEN EXISTS (
                SELECT FROM darm.awaited_feed f JOIN darm.trigger t ON t.capture = f.id::text
                WHERE f.capture_id = repair_triggers.capture_id AND t.table_oid = c.oid) THEN 'part' END
        INTO style FROM pg_class c WHERE oid = table_oid;
        before := darm.triggers_on(capture_id, table_oid, style);
        IF style IS NULL OR log_id IS NULL OR (before.log_id = log_id AND before.is_preferred) THEN
            RETURN;
        ELSIF is_locked = 0 THEN
            -- Waiting for the stronger lock while holding the weaker would keep writers waiting too.
            PERFORM darm.lock_briefly(table_oid, CASE
                WHEN EXISTS (SELECT FROM darm.surplus_triggers(capture_id, table_oid, darm.trigger_style(style)))
                THEN 'ACCESS EXCLUSIVE' ELSE 'SHARE ROW EXCLUSIVE' END);
        END IF;
    END LOOP;
    PERFORM darm.put_triggers(capture_id, table_oid::regclass, darm.trigger_style(style), log_id);
    IF before.log_id IS NOT NULL THEN
        PERFORM darm.mark(log_id, table_oid, 'retriggered', before.print, (darm.triggers_on(capture_id, table_oid, style)).print);
    END IF;
END
$$;

-- The captures that no feed needs once these feeds are gone.
CREATE OR REPLACE FUNCTION darm.unused_captures(leaving integer[]) RETURNS SETOF integer
LANGUAGE sql STABLE AS $$
    SELECT id FROM darm.capture
    EXCEPT SELECT capture_id FROM darm.feed WHERE id <> ALL (leaving)
    EXCEPT SELECT id FROM darm.awaited_feed WHERE id <> ALL (leaving)
$$;

-- Takes a capture's triggers off one table, if the capture is unused or the table has left it.
CREATE OR REPLACE FUNCTION darm.remove_triggers(capture_id integer, table_oid oid, leaving integer[]) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s'
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    root oid;
    function text;
BEGIN
    SELECT to_regclass(table_name) INTO root FROM darm.capture WHERE id = capture_id FOR UPDATE;
    IF capture_id NOT IN (SELECT darm.unused_captures(leaving)) THEN
        IF NOT darm.is_member(root, table_oid) THEN
            PERFORM darm.put_triggers(capture_id, table_oid::regclass, NULL, NULL);
        END IF;
    ELSIF (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = table_oid) THEN
        PERFORM darm.put_triggers(capture_id, table_oid::regclass, NULL, NULL);
    ELSE
        -- The table has a new owner, so its triggers can only go with their function.
        SET LOCAL lock_timeout = '200ms';
        FOR function IN
            SELECT DISTINCT t.function FROM darm.trigger t
            WHERE capture = capture_id::text AND t.table_oid = remove_triggers.table_oid
        LOOP
            EXECUTE format('DROP FUNCTION darm.%I CASCADE', function);
        END LOOP;
    END IF;
END
$$;

-- Drops the unused captures that have no triggers left, and the old logs that nothing writes to or has yet to read.
-- An old log that a worker has open stays for a later call.
CREATE OR REPLACE FUNCTION darm.sweep() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '200ms' AS $$
DECLARE
    unused integer[];
    one record;
    has_rows boolean;
BEGIN
    PERFORM FROM darm.capture WHERE id IN (SELECT darm.unused_captures('{}')) ORDER BY id FOR UPDATE;
    unused := ARRAY(SELECT darm.unused_captures('{}') EXCEPT SELECT id FROM darm.capture WHERE id::text IN (
        SELECT capture FROM darm.trigger));
    FOR one IN
        SELECT l.id, capture_id = ANY (unused) OR feed_id NOT IN (SELECT id FROM darm.feed) AS is_unread
        FROM darm.log l JOIN darm.capture c ON c.id = capture_id
        WHERE capture_id = ANY (unused) OR (
            print = darm.log_print(l.id) AND 'append_' || l.id NOT IN (SELECT function FROM darm.trigger)
            AND (feed_id IS NOT NULL OR l.id < (SELECT max(id) FROM darm.log WHERE capture_id = c.id AND feed_id IS NULL)))
        FOR UPDATE SKIP LOCKED
    LOOP
        IF one.is_unread IS NOT TRUE THEN
            BEGIN
                EXECUTE format('SELECT EXISTS (TABLE darm.log_%s)', one.id) INTO has_rows;
                CONTINUE WHEN has_rows;
                EXECUTE format('LOCK TABLE darm.log_%s NOWAIT', one.id);
            EXCEPTION WHEN lock_not_available THEN
                CONTINUE;
            END;
        END IF;
        EXECUTE format('DROP FUNCTION IF EXISTS darm.append_%1$s; DROP TABLE IF EXISTS darm.log_%1$s', one.id);
        DELETE FROM darm.log WHERE id = one.id;
    END LOOP;
    PERFORM darm.drop_released_capture(id) FROM darm.capture WHERE id = ANY (unused) AND table_name IS NULL;
    DELETE FROM darm.capture c WHERE id = ANY (unused) AND NOT EXISTS (SELECT FROM darm.log WHERE capture_id = c.id);
END
$$;

INSERT INTO darm.privilege VALUES
    ('worker', 'EXECUTE', 'FUNCTION darm.repair_logs, darm.repair_triggers, darm.remove_triggers, darm.unused_captures, darm.sweep');
