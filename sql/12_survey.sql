-- What the catalog says about a capture's tables. Everything here reads under the caller's snapshot.

-- The tables whose rows a query on `root` returns. pg_partition_tree() would ignore the snapshot.
CREATE OR REPLACE FUNCTION darm.members(root oid) RETURNS SETOF oid
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE member (oid) AS (
        SELECT root
        UNION
        SELECT i.inhrelid FROM pg_inherits i JOIN member ON i.inhparent = member.oid
        WHERE NOT i.inhdetachpending
    )
    SELECT oid FROM member WHERE oid IS NOT NULL
$$;

CREATE OR REPLACE FUNCTION darm.is_member(root oid, table_oid oid) RETURNS boolean
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE ancestor (oid) AS (
        SELECT table_oid
        UNION
        SELECT inhparent FROM pg_inherits JOIN ancestor ON inhrelid = ancestor.oid WHERE NOT inhdetachpending
    )
    SELECT EXISTS (SELECT FROM ancestor WHERE oid = root)
$$;

CREATE OR REPLACE VIEW darm.trigger AS
SELECT split_part(tgname, '_', 2) AS capture, tgrelid AS table_oid, tgname::text AS name, tgenabled::text AS enabled,
       concat_ws(':', t.oid, t.xmin) AS print, function
FROM pg_trigger t, LATERAL (
    SELECT proname::text FROM pg_proc p WHERE p.oid = tgfoid AND pronamespace = 'darm'::regnamespace OFFSET 0) f (function)
WHERE tgname LIKE 'darm\_%';

-- Earlier minor versions leave rows out of transition tables when a statement has MERGE and a writable CTE.
CREATE OR REPLACE FUNCTION darm.transition_tables_are_complete() RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT version % 10000 >= CASE version / 10000 WHEN 15 THEN 16 WHEN 16 THEN 12 WHEN 17 THEN 8 WHEN 18 THEN 2 ELSE 0 END
    FROM CAST(current_setting('server_version_num') AS integer) version
$$;

-- A transition table fails a DELETE when it outgrows temp_file_limit, and when rows come from a foreign child, which
-- any table can gain once there is a foreign server. A role that lifts the limit tells us that others have one.
CREATE OR REPLACE FUNCTION darm.transition_tables_can_fail() RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT current_setting('temp_file_limit') <> '-1' OR EXISTS (SELECT FROM pg_foreign_server) OR EXISTS (
        SELECT FROM pg_db_role_setting, unnest(setconfig) setting
        WHERE setting LIKE 'temp\_file\_limit=%'
          AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database())))
$$;

-- A 'plain' table has no parent and no child: only there is a statement trigger sure to see every deleted row.
CREATE OR REPLACE FUNCTION darm.style(root oid, member pg_class) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF member.oid <> root THEN
        RETURN CASE member.relkind WHEN 'p' THEN 'branch' ELSE 'part' END;
    END IF;
    RETURN CASE WHEN member.relkind = 'p' THEN 'partitioned'
                WHEN member.relhassubclass OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = root)
                     OR NOT darm.transition_tables_are_complete() THEN 'root'
                ELSE 'plain' END;
END
$$;

-- The triggers of each style. On a plain table a row trigger stands in for the statement trigger under replication.
CREATE OR REPLACE VIEW darm.wanted_trigger (style, suffix, enabled, events, scope, argument) AS
SELECT unnest(styles), suffix, enabled, events, scope, argument
FROM (VALUES
    ('{root,part}'::text[], 'write', 'A', 'AFTER INSERT OR UPDATE OR DELETE', 'FOR EACH ROW', NULL),
    ('{plain}', 'upsert', 'A', 'AFTER INSERT OR UPDATE', 'FOR EACH ROW', NULL),
    ('{plain}', 'replica_delete', 'R', 'AFTER DELETE', 'FOR EACH ROW', NULL),
    ('{plain}', 'delete', 'O', 'AFTER DELETE', 'REFERENCING OLD TABLE deleted FOR EACH STATEMENT', NULL),
    ('{plain,root,partitioned}', 'truncate', 'A', 'BEFORE TRUNCATE', 'FOR EACH STATEMENT', 'root'),
    ('{part}', 'emptying', 'A', 'BEFORE TRUNCATE', 'FOR EACH STATEMENT', 'emptying'),
    ('{part}', 'emptied', 'A', 'AFTER TRUNCATE', 'FOR EACH STATEMENT', 'emptied')
) AS t (styles, suffix, enabled, events, scope, argument);

-- The style whose triggers a table gets. Those of a root see all the changes of a plain table too.
CREATE OR REPLACE FUNCTION darm.trigger_style(style text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN style = 'plain' AND darm.transition_tables_can_fail() THEN 'root' ELSE style END
$$;

-- A capture's triggers on one table. If they see all changes of a table of this style, `log_id` is where they log
-- them. `is_preferred` says that they are also the ones that it would get now.
CREATE OR REPLACE FUNCTION darm.triggers_on(
    capture_id integer, table_oid oid, style text, OUT print text, OUT log_id integer, OUT is_preferred boolean)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    modes text;
    functions text[];
    present_style text;
BEGIN
    SELECT coalesce(string_agg(t.print, ' ' ORDER BY name COLLATE "C"), ''), array_agg(DISTINCT function),
           string_agg(regexp_replace(name, '^darm_\d+_', '') || enabled, ' ' ORDER BY name COLLATE "C")
    INTO print, functions, modes
    FROM darm.trigger t WHERE t.table_oid = triggers_on.table_oid AND capture = capture_id::text;
    SELECT w.style INTO present_style FROM darm.wanted_trigger w GROUP BY w.style
    HAVING string_agg(suffix || enabled, ' ' ORDER BY suffix COLLATE "C") = modes;
    IF cardinality(functions) = 1 AND (style IN (present_style, 'departed') OR (style, present_style) = ('plain', 'root')) THEN
        log_id := substring(functions[1], '^append_(\d+)$');
    END IF;
    is_preferred := coalesce(present_style = darm.trigger_style(style), false);
END
$$;

-- The columns that a capture's feeds need, of those that the table has now.
CREATE OR REPLACE FUNCTION darm.wanted_columns(capture_id integer) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT darm.stored_columns(table_name, ARRAY(SELECT unnest(columns) FROM darm.feed f WHERE f.capture_id = c.id))
    FROM darm.capture c WHERE id = capture_id
$$;

-- The log that the triggers should append to; NULL if a new one is due. A subscriber would lack a new table, so a log
-- that is published is kept for as long as it has the columns.
CREATE OR REPLACE FUNCTION darm.current_log(capture_id integer) RETURNS integer
LANGUAGE plpgsql STABLE AS $$
DECLARE
    wanted jsonb := darm.wanted_columns(capture_id);
    newest record;
BEGIN
    SELECT * INTO newest FROM darm.log l
    WHERE l.capture_id = current_log.capture_id AND feed_id IS NULL ORDER BY id DESC LIMIT 1;
    IF wanted IS NULL OR wanted = newest.columns AND newest.index_level >= darm.wanted_index(capture_id) THEN
        RETURN newest.id;
    END IF;
    RETURN (SELECT newest.id FROM pg_publication_tables
            WHERE wanted <@ newest.columns AND (schemaname, tablename) = ('darm', 'log_' || newest.id::text) LIMIT 1);
END
$$;

-- The members of a capture's table, and the other tables that still have its triggers.
CREATE OR REPLACE FUNCTION darm.captured_tables(capture_id integer) RETURNS TABLE (oid oid, is_member boolean)
LANGUAGE sql STABLE AS $$
    SELECT oid, bool_or(is_member) FROM (
        SELECT darm.members(to_regclass(table_name)), true FROM darm.capture WHERE id = capture_id
        UNION ALL SELECT table_oid, false FROM darm.trigger WHERE capture = capture_id::text
    ) AS t (oid, is_member) GROUP BY oid
$$;

-- The types that make up these columns' values, down to the elements of arrays and the fields of composites.
CREATE OR REPLACE FUNCTION darm.type_print(table_oid oid, columns text[]) RETURNS text
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE under (oid) AS (
        SELECT atttypid FROM pg_attribute WHERE attrelid = table_oid AND attname = ANY (columns::name[])
        UNION
        SELECT part FROM under, LATERAL (
            SELECT greatest(typbasetype, typelem) FROM pg_type t WHERE t.oid = under.oid
            UNION ALL SELECT atttypid FROM pg_type t JOIN pg_attribute ON attrelid = typrelid WHERE t.oid = under.oid
            UNION ALL SELECT rngsubtype FROM pg_range WHERE under.oid IN (rngtypid, rngmultitypid)) parts (part)
    )
    SELECT coalesce(encode(sha256(textsend(string_agg(version, ' ' ORDER BY version COLLATE "C"))), 'hex'), '')
    FROM under, LATERAL (
        SELECT concat_ws(':', e.oid, e.xmin) FROM pg_enum e WHERE enumtypid = under.oid
        UNION ALL SELECT concat_ws(':', attrelid, attnum, a.xmin)
        FROM pg_type t JOIN pg_attribute a ON attrelid = typrelid WHERE t.oid = under.oid) versions (version)
$$;

-- Changes when one of these columns is altered. A partition's xmins are left out because DETACH changes them; any
-- ALTER of its columns shows in the root's.
CREATE OR REPLACE FUNCTION darm.column_print(table_oid oid, columns text[], is_root boolean) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT coalesce(string_agg(concat_ws(':', attnum, atttypid, CASE WHEN is_root THEN xmin END, CASE WHEN is_root THEN (
            SELECT sha256(textsend(array_agg(enumlabel ORDER BY oid)::text)) FROM pg_enum
            WHERE enumtypid IN (
                WITH RECURSIVE under (oid) AS (
                    SELECT atttypid UNION SELECT greatest(typbasetype, typelem) FROM pg_type JOIN under USING (oid))
                SELECT oid FROM under)) END), ' ' ORDER BY attname), '')
        FROM pg_attribute WHERE attrelid = table_oid AND attname = ANY (columns::name[]));
END
$$;

-- One row for each captured table, as one feed sees it. The prints change whenever rows could have changed unseen.
-- A session keeps the plans that it made while the catalogs were small, and must not scan them for each partition.
CREATE OR REPLACE FUNCTION darm.survey(feed_id integer)
RETURNS TABLE (
    oid oid, name text, is_root boolean, is_member boolean, kind text, is_logged boolean, is_filtered boolean,
    is_readable boolean, other_owner text, style text, filenode oid, class_xmin text, rows bigint, column_types jsonb,
    column_print text, type_print text, trigger_print text, log_id integer, is_preferred boolean
)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
DECLARE
    feed record;
BEGIN
    SELECT f.*, to_regclass(table_name)::oid AS root, (SELECT nspowner FROM pg_namespace WHERE nspname = 'darm') AS owner
    INTO feed FROM darm.feed f JOIN darm.capture c ON c.id = f.capture_id WHERE f.id = feed_id;
    RETURN QUERY
    SELECT c.oid, format('%s.%I', relnamespace::regnamespace, relname), is_root, is_member, relkind::text,
           relpersistence = 'p', row_security_active(c.oid),
           has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE'),
           CASE WHEN NOT pg_has_role(feed.owner, relowner, 'USAGE') THEN relowner::regrole::text END,
           style, relfilenode, c.xmin::text,
           CASE WHEN relpages > 0 AND reltuples > 0 THEN reltuples::bigint ELSE -1 END,
           (SELECT coalesce(jsonb_object_agg(attname, jsonb_build_array(
                       format_type(atttypid, -1), nullif(attcollation, 0)::regcollation::text, attgenerated = 'v')), '{}')
            FROM pg_attribute
            WHERE attrelid = c.oid AND attname = ANY (feed.columns::name[]) AND (is_root OR attgenerated = 'v')),
           darm.column_print(c.oid, feed.columns, is_root),
           CASE WHEN is_root THEN darm.type_print(c.oid, feed.columns) ELSE '' END,
           t.print, t.log_id, t.is_preferred
    FROM darm.captured_tables(feed.capture_id) captured,
    LATERAL (
        SELECT c.*, c.xmin, coalesce(c.oid = feed.root, false) AS is_root,
               CASE WHEN is_member THEN darm.style(feed.root, c) ELSE 'departed' END AS style
        FROM pg_class c WHERE c.oid = captured.oid OFFSET 0) c,
    darm.triggers_on(feed.capture_id, c.oid, style) t;
END
$$;

INSERT INTO darm.privilege VALUES
    ('worker', 'SELECT', 'darm.trigger, darm.wanted_trigger'),
    ('worker', 'EXECUTE', 'FUNCTION darm.members, darm.captured_tables, darm.style, darm.trigger_style, darm.triggers_on'),
    ('worker', 'EXECUTE', 'FUNCTION darm.transition_tables_are_complete, darm.transition_tables_can_fail, darm.survey'),
    ('worker', 'EXECUTE', 'FUNCTION darm.wanted_columns, darm.current_log, darm.column_print, darm.type_print');
