-- An item's name is its value as text, under the settings that the worker pins.

CREATE OR REPLACE FUNCTION darm.spelling(value anyelement) RETURNS text
LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp SET DateStyle = 'ISO, MDY' SET IntervalStyle = postgres SET TimeZone = 'UTC'
SET extra_float_digits = 1 SET bytea_output = hex SET lc_monetary = 'C'
AS 'SELECT value::text';

-- Each text read as a value of the model's items' type, and the name that this value has or would have there:
-- '7' for '007' among integers, 'Tea' for 'TEA' under citext. The name is NULL if the text is no such value.
-- With `of_segments`, the same for the names of its segments.
CREATE OR REPLACE FUNCTION darm.spellings(m integer, texts text[], of_segments boolean DEFAULT false)
RETURNS TABLE (given text, name text) LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    item_type jsonb := (SELECT source -> CASE WHEN of_segments THEN 'segment_type' ELSE 'item_type' END
                        FROM darm.model WHERE id = m);
    typed text := concat('::', item_type ->> 'name', ' COLLATE ' || (item_type ->> 'collation'));
    names text[];
BEGIN
    BEGIN
        EXECUTE format(CASE item_type ->> 'form'
            WHEN 'integer' THEN 'SELECT ARRAY(SELECT trim_scale(t::numeric)::text FROM unnest($1) t)'
            WHEN 'exact' THEN 'SELECT ARRAY(SELECT darm.spelling(t%1$s) FROM unnest($1) t)'
            -- A window finds equal values under any type's own equality, and no plan for it is quadratic.
            ELSE 'SELECT ARRAY(
                      SELECT coalesce(stored, darm.spelling(first%1$s) COLLATE "C") FROM (
                          SELECT place, min(t) OVER equal AS first,
                                 min(t) FILTER (WHERE place IS NULL) OVER equal AS stored
                          FROM (SELECT t COLLATE "C", place FROM unnest($1) WITH ORDINALITY given (t, place)
                                UNION ALL SELECT name, NULL FROM darm.item WHERE model_id = $2 AND NOT $3
                                UNION ALL SELECT name, NULL FROM darm.segment WHERE model_id = $2 AND $3) both_kinds
                          WINDOW equal AS (PARTITION BY t%1$s)
                      ) matched WHERE place IS NOT NULL ORDER BY place)'
        END, typed) INTO names USING texts, m, of_segments;
    EXCEPTION WHEN data_exception THEN
        names := ARRAY(SELECT (darm.spellings(m, ARRAY[t], of_segments)).name FROM unnest(texts) t
                       WHERE cardinality(texts) > 1);
    END;
    RETURN QUERY SELECT * FROM unnest(texts, names);
END
$$;

CREATE OR REPLACE FUNCTION darm.respelled(m integer, texts text[]) RETURNS text[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN CASE WHEN cardinality(texts) > 0 THEN ARRAY(SELECT name FROM darm.spellings(m, texts)) ELSE '{}' END;
END
$$;

-- Those of the texts that name an item of the model, in any segment, or with `of_segments` one of its segments.
CREATE OR REPLACE FUNCTION darm.stored_names(model text, texts text[], of_segments boolean DEFAULT false)
RETURNS TABLE (given text, name text) LANGUAGE plpgsql STABLE SECURITY DEFINER ROWS 10
SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off AS $$
DECLARE
    chosen darm.model := (SELECT m FROM darm.model m WHERE m.name = model);
    sizes record;
BEGIN
    IF of_segments THEN
        RETURN QUERY SELECT t.* FROM darm.spellings(chosen.id, texts, true) t, darm.segment_named(chosen.id, t.name)
                     WHERE chosen.settings ->> 'segment' IS NOT NULL AND t.name IS NOT NULL;
        RETURN;
    END IF;
    SELECT count(*) AS segments, sum(items) AS items INTO sizes FROM darm.segment WHERE model_id = chosen.id;
    IF sizes.segments * cardinality(texts) <= sizes.items / 4 THEN
        RETURN QUERY SELECT t.* FROM darm.spellings(chosen.id, texts) t WHERE EXISTS (
            SELECT FROM darm.segment s, darm.item_called(chosen.id, s.id, t.name) WHERE s.model_id = chosen.id OFFSET 0);
    ELSE
        RETURN QUERY SELECT unnest(givens), spelled FROM (
            SELECT array_agg(t.given) FILTER (WHERE t.given IS NOT NULL) AS givens, t.name COLLATE "default" AS spelled
            FROM (SELECT * FROM darm.spellings(chosen.id, texts)
                  UNION ALL SELECT NULL, i.name FROM darm.item i WHERE model_id = chosen.id) t
            GROUP BY t.name HAVING bool_or(t.given IS NULL)) found;
    END IF;
END
$$;

INSERT INTO darm.privilege
SELECT kind, 'EXECUTE', 'FUNCTION darm.spelling, darm.stored_names' FROM unnest(ARRAY['worker', 'analyst']) kind;
