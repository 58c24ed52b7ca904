-- Items, their labels and their values.

-- Each item's label, as one object. The caller's own rights and row security apply to the labels table, so a
-- model shows nobody a column that they could not read anyway. Counts stay readable when labels are not.
CREATE OR REPLACE FUNCTION darm.labels(model text, settings jsonb, item_type jsonb, names text[]) RETURNS jsonb
LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET DateStyle = 'ISO, MDY' SET IntervalStyle = postgres SET TimeZone = 'UTC'
SET extra_float_digits = 1 SET bytea_output = hex SET lc_monetary = 'C' SET row_security = on AS $$
DECLARE
    is_loose boolean := item_type ->> 'form' = 'loose';
    comparable text := CASE WHEN is_loose
        THEN concat('::', item_type ->> 'name', ' COLLATE ' || (item_type ->> 'collation')) ELSE ' COLLATE "C"' END;
    labels jsonb;
BEGIN
    -- Grouping finds equal values under any type's own equality, and no plan for it is quadratic.
    EXECUTE format(
        'SELECT jsonb_object_agg(name, label) FROM (
             SELECT min(name) AS name, min(label) AS label
             FROM (SELECT name %1$s AS key, name, NULL AS label FROM unnest($1) name
                   UNION ALL
                   SELECT l.%2$I::text %1$s, NULL, l.%3$I::text COLLATE "C" FROM %4$s l %5$s) both_sides
             GROUP BY key
         ) labelled WHERE name IS NOT NULL AND label IS NOT NULL',
        comparable, settings ->> 'label_key', settings ->> 'label', settings ->> 'labels',
        CASE WHEN NOT is_loose THEN format('WHERE l.%I::text COLLATE "C" = ANY ($1)', settings ->> 'label_key') END)
    INTO labels USING names;
    RETURN labels;
EXCEPTION
    WHEN insufficient_privilege THEN
        RAISE WARNING 'The labels of model % are left out: %.', model, SQLERRM USING HINT = format(
            'Have the table''s owner run: GRANT SELECT (%I, %I) ON %s TO %I',
            settings ->> 'label_key', settings ->> 'label', settings ->> 'labels', current_user);
        RETURN NULL;
    WHEN undefined_table OR undefined_column OR invalid_schema_name OR data_exception THEN
        RAISE WARNING 'The labels of model % are left out: %.', model, SQLERRM
            USING HINT = 'Point the model at them with `darm-pg alter --labels T --label-key COL --label COL`.';
        RETURN NULL;
END
$$;

-- The keys that have these labels, whether or not they were ever sold. darm.labels warns if they cannot be read.
CREATE OR REPLACE FUNCTION darm.keys_labelled(settings jsonb, labels text[]) RETURNS TABLE (label text, key text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET row_security = on AS $$
BEGIN
    RETURN QUERY EXECUTE format(
        'SELECT l.%2$I::text COLLATE "default", darm.spelling(l.%1$I) COLLATE "default" FROM %3$s l
         WHERE l.%2$I::text COLLATE "C" = ANY ($1) AND l.%1$I IS NOT NULL',
        settings ->> 'label_key', settings ->> 'label', settings ->> 'labels') USING labels;
EXCEPTION WHEN insufficient_privilege OR undefined_table OR undefined_column OR invalid_schema_name THEN
    RETURN;
END
$$;

-- What those two functions take.
CREATE OR REPLACE VIEW darm.label_source AS
SELECT name AS model, settings, source -> 'item_type' AS item_type FROM darm.model WHERE settings ->> 'labels' IS NOT NULL;

CREATE OR REPLACE VIEW darm.items AS
SELECT m.name AS model, i.item, i.label, count, count::float8 / baskets AS support,
       count >= frequent_line AS frequent, i.segment, i.value
FROM darm.each_model m,
LATERAL (
    -- The subqueries that depend on the model alone run once for it, and only if their column is used.
    SELECT i.name AS item, s.name AS segment, s.baskets, s.frequent_line,
           substr((SELECT string_agg(counts, '') FROM (
               SELECT counts FROM darm.item_page WHERE model_id = m.id ORDER BY page) pages), 4 * i.id + 1, 4) AS packed,
           (SELECT darm.labels(m.name, m.settings, m.source -> 'item_type',
                               ARRAY(SELECT DISTINCT name FROM darm.item WHERE model_id = m.id))
            WHERE m.settings ->> 'labels' IS NOT NULL) ->> i.name AS label,
           CASE WHEN m.settings ->> 'value' IS NOT NULL THEN (
               SELECT split_part(sums, ',', i.id % 256 + 1)::numeric
               FROM darm.item_page WHERE (model_id, page) = (m.id, i.id / 256)) END AS value
    FROM darm.segment s, LATERAL (
        SELECT * FROM darm.item
        WHERE (model_id::bigint << 32) + segment_id = (m.id::bigint << 32) + s.id OFFSET 0) i
    WHERE s.model_id = m.id AND s.id BETWEEN 0 AND (SELECT 2147483647)
    OFFSET 0
) i,
LATERAL (SELECT darm.integer_at(packed, 0)::bigint AS count) unpacked;

INSERT INTO darm.privilege
SELECT kind, privileges, object
FROM unnest(ARRAY['worker', 'analyst']) kind,
     (VALUES ('SELECT', 'darm.items, darm.label_source'),
             ('EXECUTE', 'FUNCTION darm.labels, darm.keys_labelled')) AS p (privileges, object);
