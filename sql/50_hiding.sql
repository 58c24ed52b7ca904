-- Hiding policies and releases. No kind of role is given any of this: a policy says what the secret is.

-- A policy's items as the model spells them: '007' is '7' if items are integers, and '1.0' may be '1.00'.
-- A text that is no value of the type stays as it is, and so matches nothing.
CREATE OR REPLACE FUNCTION darm.spelled(item_type jsonb, names text[], known text[]) RETURNS text[]
LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET DateStyle = 'ISO, MDY' SET IntervalStyle = postgres SET TimeZone = 'UTC'
SET extra_float_digits = 1 SET bytea_output = hex SET lc_monetary = 'C' AS $$
DECLARE
    typed text := concat('::', item_type ->> 'name', ' COLLATE ' || (item_type ->> 'collation'));
    equal text := CASE WHEN item_type ->> 'form' = 'loose'
        THEN format('(SELECT min(k) FROM unnest($2) k WHERE k%1$s %2$s $1%1$s)', typed, item_type ->> 'equals') END;
    name text;
    spellings text[] := '{}';
BEGIN
    FOREACH name IN ARRAY names LOOP
        BEGIN
            EXECUTE format('SELECT coalesce(%s, $1::%s::text)', coalesce(equal, 'NULL'), item_type ->> 'name')
            INTO name USING name, known;
        EXCEPTION WHEN data_exception THEN
            NULL;
        END;
        spellings := spellings || name;
    END LOOP;
    RETURN ARRAY(SELECT DISTINCT s COLLATE "C" FROM unnest(spellings) s ORDER BY 1);
END
$$;

-- The keys that have this label, whether or not they were ever sold. A text that is itself a key is no label.
CREATE OR REPLACE FUNCTION darm.labelled(settings jsonb, label text) RETURNS text[]
LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET DateStyle = 'ISO, MDY' SET IntervalStyle = postgres SET TimeZone = 'UTC'
SET extra_float_digits = 1 SET bytea_output = hex SET lc_monetary = 'C' SET row_security = on AS $$
DECLARE
    keys text[];
BEGIN
    EXECUTE format(
        'SELECT ARRAY(SELECT l.%1$I::text FROM %3$s l WHERE l.%2$I::text COLLATE "C" = $1 AND l.%1$I IS NOT NULL
                      AND NOT EXISTS (SELECT FROM %3$s k WHERE k.%1$I::text COLLATE "C" = $1))',
        settings ->> 'label_key', settings ->> 'label', settings ->> 'labels')
    INTO keys USING label;
    RETURN keys;
EXCEPTION WHEN insufficient_privilege OR undefined_table OR undefined_column OR invalid_schema_name THEN
    RETURN '{}';
END
$$;

-- The items that a user's query returns, also as `known` spells them. It runs read-only, under the settings of the
-- session that wrote it, in a subtransaction that is rolled back. Row security is an error rather than a filter,
-- since an item that it left out would not be hidden.
CREATE OR REPLACE FUNCTION darm.returned_items(query jsonb, item_type jsonb, known text[]) RETURNS text[]
LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET DateStyle = 'ISO, MDY' SET IntervalStyle = postgres SET TimeZone = 'UTC'
SET extra_float_digits = 1 SET bytea_output = hex SET lc_monetary = 'C' SET row_security = off AS $$
DECLARE
    typed text := concat('::', item_type ->> 'name', ' COLLATE ' || (item_type ->> 'collation'));
    statement text := format(
        E'SELECT ARRAY(SELECT item::%s::pg_catalog.text FROM pg_catalog.unnest(ARRAY(\n%s\n)) item)',
        item_type ->> 'name', query ->> 'text');
    result refcursor;
    items text[];
BEGIN
    BEGIN
        PERFORM set_config(key, value, true)
        FROM jsonb_each_text((query -> 'session') || '{"transaction_read_only": "on"}');
        OPEN result FOR EXECUTE statement;  -- A cursor takes one statement only.
        FETCH result INTO items;
        RAISE SQLSTATE 'DARM0';
    EXCEPTION WHEN SQLSTATE 'DARM0' THEN
        NULL;
    END;
    EXECUTE format(
        'SELECT ARRAY(SELECT item::%1$s::text FROM unnest($1) item WHERE item IS NOT NULL)
                || ARRAY(SELECT k FROM unnest($2) k WHERE k%2$s %3$s ANY (SELECT item%2$s FROM unnest($1) item))',
        item_type ->> 'name', typed, item_type ->> 'equals')
    INTO items USING items, known;
    RETURN items;
END
$$;

CREATE OR REPLACE VIEW darm.policies AS
SELECT m.name AS model, p.audience, p.id AS policy,
       CASE WHEN p.confidence_numerator IS NOT NULL THEN 'confidence' WHEN p.query IS NOT NULL THEN 'query'
            WHEN p.consequent = '{}' THEN 'itemset' ELSE 'rule' END AS kind,
       nullif(s.items, '{}') AS items, nullif(s.consequent, '{}') AS consequent,
       trim_scale(p.confidence_numerator::numeric / p.confidence_denominator) AS min_confidence,
       ARRAY(SELECT name FROM unnest(s.items) name
             WHERE NOT EXISTS (SELECT FROM darm.item i WHERE i.model_id = m.id AND i.name = name.name)) AS unknown_items,
       p.created_at, p.query ->> 'text' AS items_from
FROM darm.model m JOIN darm.policy p ON p.model_id = m.id,
LATERAL (
    SELECT darm.spelled(item_type, p.items, known) COLLATE "C" AS items,
           darm.spelled(item_type, p.consequent, known) COLLATE "C" AS consequent
    FROM (SELECT m.source -> 'item_type' AS item_type,
                 ARRAY(SELECT name FROM darm.item
                       WHERE model_id = m.id AND m.source #>> '{item_type,form}' = 'loose') AS known OFFSET 0) catalogue
    OFFSET 0
) s;

-- An itemset or a rule matches the frequent itemsets that contain it. A confidence matches rules, whatever the
-- model's own min_confidence; a rule with a wider consequent adds no itemset, since it is no more confident.
CREATE OR REPLACE VIEW darm.policy_matches AS
SELECT p.model, p.audience, p.policy, CASE WHEN f.items = p.items THEN 'sensitive' ELSE 'superset' END AS reason,
       f.items, f.count, f.support, NULL::text[] COLLATE "C" AS consequent, NULL::float8 AS confidence
FROM darm.policies p,
LATERAL (SELECT items, count, support FROM darm.frequent_itemsets WHERE model = p.model AND items @> p.items OFFSET 0) f
WHERE p.kind IN ('itemset', 'rule')
UNION ALL
SELECT m.name, p.audience, p.id, CASE WHEN f.size = 1 THEN 'sensitive' ELSE 'superset' END,
       f.items, f.count, f.support, NULL, NULL
FROM darm.policy p JOIN darm.model m ON m.id = p.model_id,
LATERAL (
    SELECT jsonb_object_agg(item, true) AS items
    FROM unnest(darm.returned_items(p.query, m.source -> 'item_type', ARRAY(
        SELECT name FROM darm.item WHERE model_id = m.id AND m.source #>> '{item_type,form}' = 'loose'))) item
) returned,
LATERAL (SELECT * FROM darm.frequent_itemsets WHERE model = m.name AND returned.items ?| items OFFSET 0) f
WHERE p.query IS NOT NULL
UNION ALL
SELECT r.model, p.audience, p.id, 'sensitive', r.items, z, z::float8 / n, ARRAY[r.consequent], z::float8 / x
FROM darm.policy p, LATERAL (SELECT * FROM darm.splits WHERE model_id = p.model_id OFFSET 0) r
WHERE p.confidence_numerator IS NOT NULL AND darm.confident(x, z, p.confidence_numerator, p.confidence_denominator);

CREATE OR REPLACE VIEW darm.releases AS
SELECT m.name AS model, r.audience, r.number, r.schema_name, r.published_at, r.baskets, r.itemsets, r.rules,
       r.segment, r.involving ->> 'text' AS involving
FROM darm.release r JOIN darm.model m ON m.id = r.model_id;
