-- The trigger functions. They only append, and never fail a write: a tracked column that has been renamed, retyped
-- or dropped is left out, and a marker tells the models that use it.

-- SQL for the most bytes that a deleted row adds to a packed one; NULL if a column's type rules packing out.
CREATE OR REPLACE FUNCTION darm.packed_size(columns jsonb) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN every(size IS NOT NULL) THEN string_agg(size, ' OPERATOR(pg_catalog.+) ') END
    FROM darm.log_columns(columns) c JOIN pg_type t ON t.oid = to_regtype(c.type),
    LATERAL (SELECT CASE
        WHEN typlen > 0 THEN greatest(8, typlen)::text
        WHEN t.oid = ANY ('{text,varchar,bpchar}'::regtype[]) THEN format(
            '16::pg_catalog.int8 OPERATOR(pg_catalog.+) COALESCE(pg_catalog.octet_length(%s), 0)',
            format(value, 'deleted')) END) s (size)
$$;

-- The statements that log a DELETE from its transition table. A large one becomes its first rows and one packed row
-- of at most 64 MB, which is quicker to write, to read and to clear. Logging those first rows is how a small DELETE
-- pays nothing for the choice.
CREATE OR REPLACE FUNCTION darm.bulk_statements(log text, columns jsonb) RETURNS text
LANGUAGE sql STABLE AS $function$
    SELECT CASE WHEN size IS NULL THEN one_by_one || ';' ELSE format($body$%1$s LIMIT 200;
                GET DIAGNOSTICS logged = ROW_COUNT;
                IF logged OPERATOR(pg_catalog.<) 200 THEN
                    NULL;
                ELSIF (SELECT pg_catalog.sum(%2$s) OPERATOR(pg_catalog.<=) 64e6 FROM deleted) THEN
                    INSERT INTO %3$s (member, kind, packed, %4$s)
                    SELECT TG_RELID, 'P', pg_catalog.count(*), %5$s FROM (SELECT %6$s FROM deleted OFFSET 200) rest
                    HAVING pg_catalog.count(*) OPERATOR(pg_catalog.>) 0;
                ELSE
                    %1$s OFFSET 200;
                END IF;$body$,
        one_by_one, size, log, darm.each_column(columns, 'packed_%s'),
        darm.each_column(columns, 'pg_catalog.array_agg(rest.value_%s)'),
        darm.each_column(columns, '%3$s AS value_%1$s', 'deleted')) END
    FROM darm.packed_size(columns) size,
         format($body$INSERT INTO %s (member, kind, %s) SELECT TG_RELID, 'D', %s FROM deleted$body$,
                log, darm.each_column(columns, 'old_%s'), darm.each_column(columns, '%3$s', 'deleted')) one_by_one
$function$;

-- A session keeps its plans when a column changes, and a plan that reads OLD or NEW may then fail. So those are read
-- only in EXCEPTION blocks, into variables: all at once, and if that fails a column at a time. The blocks write
-- nothing, so they use no transaction id. COALESCE strips a domain, and NEW has the table's shape in every trigger.
--
-- Setting search_path would be a third of a write's overhead, so every name and operator here must be qualified
-- instead: the function runs as its owner, under the writer's search_path.
CREATE OR REPLACE FUNCTION darm.define_log_function(log_id integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $define$
DECLARE
    columns jsonb := (SELECT l.columns FROM darm.log l WHERE id = log_id);
    log text := 'darm.log_' || log_id;
    parts record;
BEGIN
    SELECT string_agg(format('old_%1$s %2$s; new_%1$s %2$s; reads_%1$s pg_catalog.text;', place, type), ' ') AS variables,
           string_agg(test, ' AND ') AS tests,
           string_agg(copying, ' ') AS copying,
           string_agg(format($body$
                BEGIN
                    IF %2$s THEN %3$s reads_%1$s := %4$L; END IF;
                EXCEPTION WHEN OTHERS THEN
                    NULL;
                END;
                IF reads_%1$s IS NULL THEN lost := pg_catalog.array_append(lost, %5$L); END IF;$body$,
               place, test, copying, format(value, 'deleted'), name), '') AS copying_each
    INTO parts
    FROM darm.log_columns(columns), LATERAL (SELECT
        CASE WHEN is_native THEN format(
            'pg_catalog.pg_typeof(COALESCE(%s, NULL)) OPERATOR(pg_catalog.=) %L::pg_catalog.regtype',
            format(value, 'NEW'), type) ELSE 'true' END,
        format('old_%1$s := %2$s; new_%1$s := %3$s;', place, format(value, 'OLD'), format(value, 'NEW'))) s (test, copying);

    EXECUTE format(
        'CREATE OR REPLACE FUNCTION darm.append_%s() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER %s AS %L',
        log_id,
        CASE WHEN columns @? '$.* ? (@ == "literal")' THEN $settings$
            SET DateStyle = 'ISO, MDY' SET IntervalStyle = postgres SET extra_float_digits = 1 SET lc_monetary = 'C'
            SET TimeZone = 'UTC' SET search_path = pg_catalog, pg_temp$settings$ END,
        format($body$
        #variable_conflict use_variable
        DECLARE
            %2$s
            lost pg_catalog.text[];
            logged pg_catalog.int8;
        BEGIN
            BEGIN
                IF %1$L::pg_catalog.regclass IS NOT NULL AND %3$s THEN
                    %4$s
                ELSE
                    lost := '{}';
                END IF;
            EXCEPTION WHEN OTHERS THEN
                lost := '{}';
            END;
            IF lost IS NOT NULL THEN
                IF pg_catalog.to_regclass(%1$L) IS NULL THEN
                    RETURN NULL;
                END IF;%5$s
                INSERT INTO %1$s (member, kind, marker)
                VALUES (TG_RELID, 'M', pg_catalog.array_prepend('unreadable'::pg_catalog.text, lost));
            END IF;

            IF TG_LEVEL OPERATOR(pg_catalog.=) 'ROW' THEN
                IF TG_OP OPERATOR(pg_catalog.=) 'UPDATE' THEN
                    IF pg_catalog.record_image_eq(ROW(%6$s), ROW(%7$s)) THEN
                        RETURN NULL;
                    END IF;
                END IF;
                INSERT INTO %1$s (member, kind, %6$s, %7$s) VALUES (TG_RELID, TG_OP::pg_catalog."char", %6$s, %7$s);
            ELSIF TG_OP OPERATOR(pg_catalog.=) 'TRUNCATE' THEN
                PERFORM darm.note_truncate(%10$s, TG_RELID, TG_ARGV[0]);
            ELSIF lost IS NULL THEN
                %8$s
            ELSE
                EXECUTE pg_catalog.format(
                    'INSERT INTO %1$s (member, kind, %6$s) SELECT $1, ''D'', %%s FROM deleted',
                    pg_catalog.array_to_string(ARRAY[%9$s], ', ', 'NULL')) USING TG_RELID;
            END IF;
            RETURN NULL;
        END $body$,
        log, parts.variables, parts.tests, parts.copying, parts.copying_each,
        darm.each_column(columns, 'old_%s'), darm.each_column(columns, 'new_%s'),
        darm.bulk_statements(log, columns), darm.each_column(columns, 'reads_%s'), log_id));
END
$define$;

CREATE OR REPLACE FUNCTION darm.mark(log_id integer, member oid, VARIADIC marker text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('INSERT INTO darm.log_%s (member, kind, marker) VALUES ($1, ''M'', $2)', log_id) USING member, marker;
END
$$;

-- Logs all of a table's rows as deleted, and returns the snapshot that they are of; NULL if it could not.
CREATE OR REPLACE FUNCTION darm.log_all_rows(log_id integer, source regclass) RETURNS pg_snapshot
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off
SET DateStyle = 'ISO, MDY' SET IntervalStyle = postgres SET extra_float_digits = 1 SET lc_monetary = 'C' AS $$
DECLARE
    columns jsonb;
    copying text;
    taken pg_snapshot;
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RETURN NULL;  -- An older snapshot would miss rows.
    END IF;
    SELECT l.columns INTO STRICT columns FROM darm.log l WHERE id = log_id;
    -- The columns that no longer fit are left out, as the triggers leave them out.
    SELECT format(
        'WITH copied AS (INSERT INTO darm.log_%s (member, kind, %s) SELECT $1, ''D'', %s FROM ONLY %s source)
         SELECT pg_current_snapshot()',
        log_id, string_agg('old_' || place, ', '), string_agg(format(value, 'source'), ', '), source)
    INTO STRICT copying
    FROM darm.log_columns(columns), darm.stored_columns(source::text, ARRAY(SELECT jsonb_object_keys(columns))) present
    WHERE present -> name = columns -> name;
    EXECUTE copying INTO taken USING source::oid;
    RETURN taken;
EXCEPTION WHEN OTHERS THEN
    RETURN NULL;
END
$$;

-- Truncating the root calls for a rebuild, and then copying its partitions would be wasted. Truncating one
-- partition logs its rows, and the file numbers before and after, which explain the rewrite to the worker.
CREATE OR REPLACE FUNCTION darm.note_truncate(log_id integer, member oid, kind text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    root_is_truncated text := 'darm.truncated_' || log_id;
BEGIN
    IF kind = 'root' THEN
        PERFORM set_config(root_is_truncated, 'on', true);
        kind := 'truncated';
    ELSIF kind = 'emptying' THEN
        IF current_setting(root_is_truncated, true) = 'on' THEN
            kind := 'truncated';
        ELSIF darm.log_all_rows(log_id, member) IS NULL THEN
            kind := 'truncated';
        END IF;
    END IF;
    PERFORM darm.mark(log_id, member, kind, pg_relation_filenode(member)::text);
END
$$;

-- An upgrade brings the functions up to date without touching their triggers.
SELECT darm.define_log_function(id) FROM darm.log WHERE feed_id IS NULL;
