-- Takes over from release 0.1.0, in which each model had triggers and two log tables of its own.
--
-- The upgrade touches no table of the user's. It keeps those captures, without a table name, and gives each a feed of
-- the same id that has no place yet. The shared triggers are then added beside the old ones, and darm.hand_over picks
-- an instant: the old logs have the changes up to it, and the shared log those after it.

-- Copies what the old logs hold into a log that only this feed reads. The caller has locked the model.
CREATE OR REPLACE FUNCTION darm.hand_over(awaited integer) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    f record;
    own_log integer;
    fingerprints jsonb;
    fields text;
BEGIN
    SELECT a.*, epoch, darm.stored_columns(table_name, a.columns) AS stored INTO f
    FROM darm.awaited_feed a JOIN darm.capture c ON c.id = a.capture_id WHERE a.id = awaited;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    ASSERT current_setting('transaction_isolation') = 'repeatable read';
    SELECT adopted -> awaited::text INTO fingerprints FROM darm.model_state WHERE model_id = f.model_id;
    BEGIN
        PERFORM FROM jsonb_path_query(fingerprints, '$.*.log_print') stored WHERE stored #>> '{}' = (
            SELECT string_agg(concat_ws(':', relfilenode, relnatts), ' ' ORDER BY relname) FROM pg_class
            WHERE oid IN (('darm.decrement_' || awaited)::regclass, ('darm.increment_' || awaited)::regclass));
        IF NOT FOUND THEN
            f.epoch := -1;  -- The old logs were emptied or restored.
        END IF;
        INSERT INTO darm.log (capture_id, feed_id, columns, index_level)
        VALUES (f.capture_id, awaited, f.stored, darm.wanted_index(f.capture_id)) RETURNING id INTO own_log;
        PERFORM darm.define_log_table(own_log);
        -- The old darm.drop_partition logged a partition under another tag, which replaces its own.
        SELECT string_agg(format('unnest(darm_packed_%s) AS %I', place, name), ', ') INTO fields
        FROM unnest(f.columns) WITH ORDINALITY AS c (name, place);
        EXECUTE format(
            $copy$WITH tag AS (
                SELECT key::oid AS member, coalesce((
                    SELECT filenode FROM darm.marker
                    WHERE (capture_id, table_oid, kind) = (%1$s, key::oid, 'retagged')), key::oid) AS darm_table
                FROM jsonb_each($1)
            ), inserted AS (
                INSERT INTO darm.log_%2$s (member, kind, %3$s)
                SELECT tag.member, 'I', %5$s FROM darm.increment_%1$s source JOIN tag USING (darm_table)
            )
            INSERT INTO darm.log_%2$s (member, kind, %4$s)
            SELECT tag.member, 'D'::"char", %5$s FROM darm.decrement_%1$s source JOIN tag USING (darm_table)
            WHERE darm_rows IS NULL %6$s$copy$,
            awaited, own_log, darm.each_column(f.stored, 'new_%s'), darm.each_column(f.stored, 'old_%s'),
            darm.each_column(f.stored, '%3$s', 'source'),
            CASE WHEN darm.has_packed_rows(awaited) THEN format(
                $packed$UNION ALL SELECT tag.member, 'D', %s
                FROM (SELECT darm_table, %s FROM darm.decrement_%s) source JOIN tag USING (darm_table)$packed$,
                darm.each_column(f.stored, '%3$s', 'source'), fields, awaited) END)
        USING fingerprints;
        PERFORM darm.mark(own_log, table_oid, VARIADIC CASE kind
            WHEN 'dropped' THEN ARRAY[
                kind, filenode::text, split_part(fingerprint, '/', 2), pg_current_snapshot()::text,
                jsonb_build_object(awaited, split_part(fingerprint, '/', 1))::text]
            WHEN 'unreadable' THEN kind || f.columns ELSE ARRAY[kind, filenode::text] END)
        FROM (SELECT DISTINCT * FROM darm.marker WHERE capture_id = awaited AND kind <> 'retagged') m;
        PERFORM darm.mark(own_log, t.oid, 'retriggered', was.print, shared.print)
        FROM darm.captured_tables(awaited) t,
             darm.triggers_on(awaited, t.oid, 'departed') was, darm.triggers_on(f.capture_id, t.oid, 'departed') shared;
    EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception OR not_null_violation THEN
        f.epoch := -1;  -- The model rebuilds, as it would have without the upgrade.
    END;
    INSERT INTO darm.place VALUES (awaited, f.epoch, pg_current_snapshot());
END
$$;

CREATE OR REPLACE FUNCTION darm.has_packed_rows(capture_id integer) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    has_some boolean;
BEGIN
    EXECUTE format('SELECT EXISTS (SELECT FROM darm.decrement_%s WHERE darm_rows > 0)', capture_id) INTO has_some;
    RETURN has_some;
END
$$;

CREATE OR REPLACE FUNCTION darm.count_released_logs(capture_id integer) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    total bigint;
BEGIN
    EXECUTE format(
        'SELECT coalesce(sum(coalesce(darm_rows, 1)), 0) + (SELECT count(*) FROM darm.increment_%1$s)
         FROM darm.decrement_%1$s', capture_id) INTO total;
    RETURN total;
EXCEPTION WHEN undefined_table THEN
    RETURN NULL;
END
$$;

-- What all of those captures shared goes with the last.
CREATE OR REPLACE FUNCTION darm.drop_released_capture(capture_id integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format(
        'DROP FUNCTION IF EXISTS darm.log_row_%1$s; DROP TABLE IF EXISTS darm.decrement_%1$s, darm.increment_%1$s', capture_id);
    DELETE FROM darm.capture WHERE id = capture_id;
    IF NOT EXISTS (SELECT FROM darm.capture WHERE table_name IS NULL) THEN
        DROP FUNCTION IF EXISTS darm.log_truncate, darm.log_whole_table;
        DROP TABLE IF EXISTS darm.marker;
    END IF;
END
$$;

INSERT INTO darm.privilege VALUES ('worker', 'EXECUTE', 'FUNCTION darm.hand_over'), ('worker', 'SELECT', 'darm.awaited_feed');
