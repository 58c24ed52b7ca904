-- Drops a partition, attached or detached, so that the next runs subtract its rows instead of rebuilding.
--
-- Its rows are copied to the log while writers go on. The marker has the snapshot of that copy, and a feed ignores
-- what was written to the partition after it. No feed may pass that snapshot before the marker is committed.
CREATE OR REPLACE FUNCTION darm.drop_partition(partition regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '10min' AS $$
DECLARE
    parents oid[] := ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = partition);
    tables oid[] := ARRAY(SELECT darm.members(partition));
    captures integer[];
    each record;
    taken pg_snapshot;
BEGIN
    IF EXISTS (SELECT FROM darm.capture WHERE to_regclass(table_name) = partition) AND parents = '{}' THEN
        RAISE '% is a model''s whole source, not a partition', partition
            USING HINT = 'Name one of its partitions.', ERRCODE = 'wrong_object_type';
    ELSIF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'darm.drop_partition would miss rows under an older snapshot'
            USING HINT = 'Call it in a READ COMMITTED transaction.', ERRCODE = 'invalid_transaction_state';
    END IF;
    -- The waiting and the copying come first, under locks that stop no writer.
    PERFORM darm.lock_briefly(member, 'SHARE UPDATE EXCLUSIVE') FROM unnest(tables || parents) member;
    SET LOCAL lock_timeout = '10min';
    captures := ARRAY(
        SELECT id FROM darm.capture WHERE id::text IN (SELECT capture FROM darm.trigger WHERE table_oid = ANY (tables))
        ORDER BY table_name FOR UPDATE);
    FOR each IN SELECT DISTINCT model_id FROM darm.feed WHERE capture_id = ANY (captures) ORDER BY 1 LOOP
        EXECUTE format('LOCK TABLE darm.lock_%s IN ROW SHARE MODE', each.model_id);
    END LOOP;
    FOR each IN
        SELECT capture_id, c.oid, relfilenode, t.*
        FROM unnest(captures) capture_id, pg_class c, darm.triggers_on(capture_id, c.oid, 'part') t
        WHERE c.oid = ANY (tables) AND log_id IS NOT NULL
    LOOP
        taken := darm.log_all_rows(each.log_id, each.oid);
        PERFORM darm.mark(
            each.log_id, each.oid, 'dropped', each.relfilenode::text, each.print, taken::text,
            jsonb_object_agg(id, darm.column_print(each.oid, columns, false))::text)
        FROM darm.feed WHERE capture_id = each.capture_id HAVING taken IS NOT NULL;
    END LOOP;
    FOR attempt IN 1..5 LOOP
        BEGIN
            PERFORM darm.lock_briefly(member, 'ACCESS EXCLUSIVE') FROM unnest(parents || partition::oid) member;
            SET LOCAL lock_timeout = '200ms';
            EXECUTE format('DROP TABLE %s', partition);
            RETURN;
        EXCEPTION WHEN lock_not_available THEN
            PERFORM pg_sleep(0.2);
        END;
    END LOOP;
    RAISE 'could not lock % or its parent, so nothing was dropped', partition USING ERRCODE = 'lock_not_available',
        HINT = 'Look for a long transaction in pg_stat_activity, and try again when it has ended.';
END
$$;
