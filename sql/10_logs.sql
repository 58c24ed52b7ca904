-- The logs: what they hold, how far each model has read them, and when their rows go.
--
-- A table has one capture, which has a feed for each model that reads it. The triggers append to the capture's newest
-- log. When the feeds need other columns or an index, a new log is made, since altering one would make writers wait for workers.
-- The old log is read until every feed is past it, and then dropped.

-- How a log holds each of these columns: under its own type if that is PostgreSQL's, and else as text, so that no
-- type of the user's has a log depending on it. The text of a `label` is the same in every session.
CREATE OR REPLACE FUNCTION darm.stored_columns(table_name text, names text[]) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE under (name, oid) AS (
        SELECT attname, atttypid FROM pg_attribute
        WHERE attrelid = to_regclass(table_name) AND attname = ANY (names::name[]) AND attnum > 0
        UNION ALL
        SELECT name, typbasetype FROM under JOIN pg_type USING (oid) WHERE typtype = 'd'
    )
    SELECT jsonb_object_agg(name, CASE
        WHEN typnamespace = 'pg_catalog'::regnamespace THEN format('pg_catalog.%I', typname)
        WHEN typcategory IN ('E', 'S') THEN 'label' ELSE 'literal' END)
    FROM under JOIN pg_type USING (oid) WHERE typtype <> 'd'
$$;

-- `value` is a template for the SQL that reads the column from a row. Names are always quoted, since PL/pgSQL
-- reserves words that SQL does not. concat() calls the type's output function, and never a cast of the user's.
CREATE OR REPLACE FUNCTION darm.log_columns(columns jsonb)
RETURNS TABLE (place bigint, name text, type text, is_native boolean, value text)
LANGUAGE sql STABLE AS $$
    SELECT place, name, CASE WHEN is_native THEN stored ELSE 'pg_catalog.text' END, is_native,
           CASE WHEN is_native THEN field
                ELSE format('(CASE WHEN %1$s IS DISTINCT FROM NULL THEN pg_catalog.concat(%1$s) END)', field) END
    FROM jsonb_each_text(columns) WITH ORDINALITY AS c (name, stored, place),
         LATERAL (SELECT stored NOT IN ('label', 'literal'), '%1$s."' || replace(replace(name, '"', '""'), '%', '%%') || '"')
         AS f (is_native, field)
$$;

-- The template for each column, with 1 its place, 2 its type in the log, 3 its value in the row `source`
-- and 4 the type of many values.
CREATE OR REPLACE FUNCTION darm.each_column(columns jsonb, template text, source text DEFAULT '') RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT string_agg(format(template, place, type, format(value, source), many), ', ' ORDER BY place)
    FROM darm.log_columns(columns), concat(type, CASE WHEN type NOT LIKE 'pg\_catalog.\_%' THEN '[]' END) many
$$;

-- Changes when a log's table is emptied by TRUNCATE, rewritten or restored. NULL if it is gone or unlogged.
CREATE OR REPLACE FUNCTION darm.log_print(log_id integer) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT concat_ws(':', relfilenode, a.xmin) FROM pg_class c JOIN pg_attribute a ON (attrelid, attnum) = (c.oid, 1)
    WHERE (relname, relnamespace, relpersistence) = (('log_' || log_id::text)::name, 'darm'::regnamespace::oid, 'p')
$$;

-- An index costs every write something, so a log has the least that it needs:
--   0  none
--   1  one that finds a feed's rows among those that another model holds back
--   2  a key, which does that too, and lets a logical subscriber find a row to delete without a scan
CREATE OR REPLACE FUNCTION darm.wanted_index(capture_id integer) RETURNS integer
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN current_setting('wal_level') = 'logical' THEN 2 WHEN count(DISTINCT model_id) > 1 THEN 1 ELSE 0 END
    FROM darm.feed f WHERE f.capture_id = wanted_index.capture_id
$$;

-- Makes a log's table unless it is there. A row's kind is one of:
--   I, U, D  one inserted, updated or deleted row
--   P        as many deleted rows as `packed` says, in arrays
--   M        a marker: what a trigger has to say besides rows
CREATE OR REPLACE FUNCTION darm.define_log_table(log_id integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    columns jsonb := (SELECT l.columns FROM darm.log l WHERE id = log_id);
    log text := 'darm.log_' || log_id;
BEGIN
    IF to_regclass(log) IS NULL THEN
        EXECUTE format(
            'CREATE TABLE %s (xid xid8 DEFAULT pg_current_xact_id(), member oid, kind "char", packed integer, marker text[], %s)
             WITH (autovacuum_vacuum_scale_factor = 0)',
            log, darm.each_column(columns, 'old_%1$s %2$s, new_%1$s %2$s, packed_%1$s %4$s'));
        -- A sequence in the key would change what lastval() tells the application.
        EXECUTE format(CASE (SELECT index_level FROM darm.log WHERE id = log_id)
            WHEN 2 THEN 'ALTER TABLE %s ADD id uuid DEFAULT gen_random_uuid(), ADD PRIMARY KEY (xid, id)'
            WHEN 1 THEN 'ALTER TABLE %1$s REPLICA IDENTITY FULL; CREATE INDEX ON %1$s (xid)'
            ELSE 'ALTER TABLE %s REPLICA IDENTITY FULL' END, log);
        -- No statistics, which would keep erased values. No compression, which would slow a DELETE down.
        EXECUTE format('ALTER TABLE %s %s, %s', log, darm.each_column(columns, 'ALTER packed_%s SET STORAGE EXTERNAL'), (
            SELECT string_agg(format('ALTER %I SET STATISTICS 0', attname), ', ')
            FROM pg_attribute WHERE attrelid = log::regclass AND attnum > 0));
    ELSIF darm.log_print(log_id) IS NULL THEN
        EXECUTE format('TRUNCATE %1$s; ALTER TABLE %1$s SET LOGGED', log);
    END IF;
    UPDATE darm.log SET print = darm.log_print(id) WHERE id = log_id;
END
$$;

-- The logs that each feed reads, and `seen`: the snapshot of its last run. The rows that were visible in it have been
-- counted. A feed whose place belongs to an earlier epoch of the capture, or that has none yet, has seen nothing.
CREATE OR REPLACE VIEW darm.feed_log AS
SELECT f.id AS feed_id, f.model_id, l.id AS log_id, l.capture_id, l.columns,
       CASE WHEN p.epoch = c.epoch THEN p.snapshot::pg_snapshot ELSE '3:3:' END AS seen
FROM darm.feed f
JOIN darm.capture c ON c.id = f.capture_id
JOIN darm.log l ON l.capture_id = c.id AND coalesce(l.feed_id, f.id) = f.id
LEFT JOIN darm.place p ON p.feed_id = f.id;

-- The feeds that the upgrade from 0.1.0 has yet to hand over.
CREATE OR REPLACE VIEW darm.awaited_feed AS
SELECT * FROM darm.feed WHERE id NOT IN (SELECT feed_id FROM darm.place);

-- The rows of a log that are visible in one snapshot and not in another. An UPDATE counts as two.
CREATE OR REPLACE FUNCTION darm.count_log(log_id integer, seen pg_snapshot, within pg_snapshot) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    total bigint;
BEGIN
    EXECUTE format(
        $query$SELECT coalesce(sum(CASE kind WHEN 'U' THEN 2 WHEN 'P' THEN packed ELSE 1 END), 0) FROM darm.log_%s
               WHERE xid BETWEEN pg_snapshot_xmin($1) AND pg_snapshot_xmax($2) AND marker[1] IS DISTINCT FROM 'retriggered'
                 AND NOT pg_visible_in_snapshot(xid, $1) AND pg_visible_in_snapshot(xid, $2)$query$, log_id)
    INTO total USING seen, within;
    RETURN total;
EXCEPTION WHEN undefined_table THEN
    -- If this snapshot still has the table, a run has dropped it since, which it does only to an empty one.
    RETURN CASE WHEN darm.log_print(log_id) IS NOT NULL THEN 0 END;
END
$$;

-- The logged rows that no run of a model has read yet; NULL if a log's table is missing.
CREATE OR REPLACE FUNCTION darm.pending(model_id integer) RETURNS bigint
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT CASE WHEN count(*) = count(rows) THEN coalesce(sum(rows), 0) END FROM (
            SELECT darm.count_log(log_id, seen, pg_current_snapshot()) FROM darm.feed_log l
            WHERE l.model_id = pending.model_id AND feed_id NOT IN (SELECT id FROM darm.awaited_feed)
            UNION ALL SELECT darm.count_released_logs(id) FROM darm.awaited_feed f WHERE f.model_id = pending.model_id
            OFFSET 0) counts (rows));
END
$$;

-- The logged rows that a model keeps from being cleared, although another model is past them.
CREATE OR REPLACE FUNCTION darm.held_back(model_id integer) RETURNS bigint
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(sum(darm.count_log(own.log_id, own.seen, ahead.seen)), 0)::bigint
    FROM darm.feed_log own, LATERAL (
        SELECT seen FROM darm.feed_log other WHERE other.log_id = own.log_id AND other.model_id <> own.model_id
        ORDER BY pg_snapshot_xmax(seen) DESC LIMIT 1) ahead
    WHERE own.model_id = held_back.model_id
$$;

-- Deletes the rows that every feed has seen, and returns the logs that lost some. A feed that is being added is not
-- seen here, and need not be: its first snapshot comes after those that are.
CREATE OR REPLACE FUNCTION darm.clear_logs(capture_ids integer[]) RETURNS SETOF integer
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    one record;
    seen_by_all text;
    has_some boolean;
BEGIN
    FOR one IN
        SELECT log_id AS id, min(pg_snapshot_xmax(seen)::text::numeric)::text::xid8 AS horizon,
               array_remove(array_agg(DISTINCT running), NULL) AS running
        FROM darm.feed_log LEFT JOIN pg_snapshot_xip(seen) running ON true
        WHERE capture_id = ANY (capture_ids) GROUP BY log_id ORDER BY log_id
    LOOP
        seen_by_all := format($rows$darm.log_%s WHERE xid > '0' AND xid < $1 AND xid <> ALL ($2)$rows$, one.id);
        BEGIN
            EXECUTE format('SELECT EXISTS (SELECT FROM %s)', seen_by_all) INTO has_some USING one.horizon, one.running;
            IF has_some THEN
                PERFORM FROM darm.log WHERE id = one.id FOR UPDATE;  -- Two that delete at once could deadlock.
                EXECUTE 'DELETE FROM ' || seen_by_all USING one.horizon, one.running;
                RETURN NEXT one.id;
            END IF;
        EXCEPTION WHEN undefined_table THEN
            NULL;
        END;
    END LOOP;
END
$$;

INSERT INTO darm.privilege VALUES
    ('worker', 'SELECT', 'darm.capture, darm.feed, darm.log, darm.feed_log'),
    ('worker', 'SELECT, UPDATE', 'darm.place'),
    ('worker', 'EXECUTE', 'FUNCTION darm.stored_columns, darm.log_print, darm.wanted_index, darm.clear_logs'),
    ('worker', 'EXECUTE', 'FUNCTION darm.pending, darm.held_back'),
    ('analyst', 'EXECUTE', 'FUNCTION darm.pending, darm.held_back');
