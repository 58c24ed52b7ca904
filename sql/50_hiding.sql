-- Hiding policies and releases. No kind of role is given any of this: a policy says what the secret is.

-- A policy's items as the model spells them: '007' is '7' if items are integers, and '1.0' may be '1.00'.
-- A text that is no value of the type stays as it is, and so matches nothing.
CREATE OR REPLACE FUNCTION darm.policy_items(m integer, texts text[]) RETURNS text[]
LANGUAGE sql STABLE AS $$
    SELECT ARRAY(SELECT DISTINCT coalesce(name, given) COLLATE "C" FROM darm.spellings(m, texts) ORDER BY 1)
$$;

-- The items that a user's query returns. It runs read-only, under the settings of the session that wrote it, in a
-- subtransaction that is rolled back. Row security is an error rather than a filter, since
-- an item that it left out would not be hidden.
CREATE OR REPLACE FUNCTION darm.returned_items(query jsonb, item_type text) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    statement text := format(
        E'SELECT ARRAY(SELECT darm.spelling(item::%s) FROM pg_catalog.unnest(ARRAY(\n%s\n)) item)',
        item_type, query ->> 'text');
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
    RETURN array_remove(items, NULL);
END
$$;

CREATE OR REPLACE VIEW darm.policies AS
SELECT m.name AS model, p.audience, p.id AS policy,
       CASE WHEN p.confidence_numerator IS NOT NULL THEN 'confidence' WHEN p.query IS NOT NULL THEN 'query'
            WHEN p.consequent = '{}' THEN 'itemset' ELSE 'rule' END AS kind,
       nullif(s.items, '{}') AS items, nullif(s.consequent, '{}') AS consequent,
       trim_scale(p.confidence_numerator::numeric / p.confidence_denominator) AS min_confidence,
       ARRAY(SELECT name FROM unnest(s.items) wanted (name) WHERE NOT EXISTS (
           SELECT FROM darm.segment g, darm.item_called(m.id, g.id, wanted.name) WHERE g.model_id = m.id
       )) AS unknown_items,
       p.created_at, p.query ->> 'text' AS items_from
FROM darm.model m JOIN darm.policy p ON p.model_id = m.id,
LATERAL (
    SELECT darm.policy_items(m.id, p.items) COLLATE "C" AS items,
           darm.policy_items(m.id, p.consequent) COLLATE "C" AS consequent
    OFFSET 0
) s;

-- An itemset or a rule matches the frequent itemsets that contain it. A confidence matches rules, whatever the
-- model's own min_confidence; a rule with a wider consequent adds no itemset, since it is no more confident.
CREATE OR REPLACE VIEW darm.policy_matches AS
SELECT p.model, p.audience, p.policy, CASE WHEN f.items = p.items THEN 'sensitive' ELSE 'superset' END AS reason,
       f.items, f.count, f.support, NULL::text[] COLLATE "C" AS consequent, NULL::float8 AS confidence, f.segment
FROM darm.policies p,
LATERAL (SELECT * FROM darm.frequent_itemsets WHERE model = p.model AND items @> p.items OFFSET 0) f
WHERE p.kind IN ('itemset', 'rule')
UNION ALL
SELECT m.name, p.audience, p.id, CASE WHEN f.size = 1 THEN 'sensitive' ELSE 'superset' END,
       f.items, f.count, f.support, NULL, NULL, f.segment
FROM darm.policy p JOIN darm.model m ON m.id = p.model_id,
LATERAL (
    SELECT jsonb_object_agg(name, true) AS items
    FROM darm.spellings(m.id, darm.returned_items(p.query, m.source #>> '{item_type,name}'))
) returned,
LATERAL (SELECT * FROM darm.frequent_itemsets WHERE model = m.name AND returned.items ?| items OFFSET 0) f
WHERE p.query IS NOT NULL
UNION ALL
SELECT r.model, p.audience, p.id, 'sensitive', r.items, z, support, ARRAY[r.consequent], confidence, r.segment
FROM darm.policy p, LATERAL (SELECT * FROM darm.splits WHERE model_id = p.model_id OFFSET 0) r,
     darm.measures(n, x, y, z)
WHERE p.confidence_numerator IS NOT NULL AND darm.confident(x, z, p.confidence_numerator, p.confidence_denominator);

DROP FUNCTION IF EXISTS darm.spelled, darm.labelled;

CREATE OR REPLACE VIEW darm.releases AS
SELECT m.name AS model, r.audience, r.number, r.schema_name, r.published_at, r.baskets, r.itemsets, r.rules,
       r.segment, r.involving ->> 'text' AS involving
FROM darm.release r JOIN darm.model m ON m.id = r.model_id;
