-- Rules and pairs. The worker lists which splits meet the thresholds; their counts and measures are looked up here.
-- Of n baskets, x hold the antecedent, y the consequent and z both.

-- Drops one item after another from a rule's itemset, and stops at the first rule that is at least as confident.
CREATE OR REPLACE FUNCTION darm.is_redundant(m integer, s integer, whole integer, wanted integer, x bigint, z bigint)
RETURNS boolean LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off AS $$
BEGIN
    RETURN EXISTS (
        WITH RECURSIVE simpler (id, antecedent, smaller) AS (
            SELECT NULL::integer, NULL::integer, ARRAY(SELECT antecedent FROM darm.splits_of(m, s, whole) WHERE is_narrow)
            UNION
            SELECT subset.id, rule.*
            FROM (SELECT unnest(smaller) AS id FROM simpler) subset,
            LATERAL (
                SELECT max(antecedent) FILTER (WHERE consequent = wanted) AS antecedent,
                       array_agg(antecedent) FILTER (WHERE is_narrow AND consequent <> wanted)
                FROM darm.splits_of(m, s, subset.id)
            ) rule
            WHERE rule.antecedent > 0
        )
        SELECT FROM simpler
        WHERE darm.confident((SELECT count FROM darm.itemset_count(m, s, antecedent)),
                             (SELECT count FROM darm.itemset_count(m, s, id)), z, x)
    );
END
$$;

-- The sum, over an itemset's items, of each one's average value in the baskets that hold it.
CREATE OR REPLACE FUNCTION darm.worth(m integer, s integer, itemset integer) RETURNS float8
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off AS $$
BEGIN
    RETURN (SELECT sum(value / count)
            FROM unnest(darm.items_of(m, s, itemset)) own, darm.item_called(m, s, own) i, darm.item_totals(m, i.id));
END
$$;

-- The rules of a segment, as ids and counts.
CREATE OR REPLACE VIEW darm.counted_rule AS
SELECT model, segment, model_id AS m, segment_id AS s, catalogue, has_values, baskets AS n, r.*
FROM darm.counted_segment s,
LATERAL (
    SELECT page * 64 + (whole & 127) - 1 AS whole_id, antecedent_id, consequent_id, (whole >> 7) & 63 AS size,
           whole >> 13 AS width, s.counts[antecedent_id >> 6][(antecedent_id & 63) + 1]::bigint AS x,
           s.counts[consequent_id >> 6][(consequent_id & 63) + 1] AS y,
           s.counts[page][whole & 127] AS z
    FROM (
        SELECT page, unnest(wholes) AS whole, unnest(antecedents) AS antecedent_id, unnest(consequents) AS consequent_id
        FROM darm.rule_page WHERE (model_id, segment_id) = (s.model_id, s.segment_id) AND page BETWEEN 1 AND s.pages
    ) ids
    OFFSET 0
) r;

-- The same for the rules that hold one item, from the pages that name it.
CREATE OR REPLACE FUNCTION darm.counted_rules_with(model_name text, item text, segment_name text)
RETURNS SETOF darm.counted_rule LANGUAGE plpgsql STABLE SECURITY DEFINER ROWS 10
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off AS $$
DECLARE
    chosen darm.model;
    home record;
    holding integer[];
    all_counts integer[];
BEGIN
    SELECT * INTO chosen FROM darm.model WHERE name = model_name;
    IF NOT FOUND THEN
        RAISE undefined_object USING MESSAGE = format('There is no model named %L.', model_name),
            HINT = 'The view darm.models lists the models.';
    END IF;
    FOR home IN
        SELECT s.*, i.id AS item_id
        FROM (SELECT * FROM darm.segment WHERE model_id = chosen.id AND segment_name IS NULL
              UNION ALL SELECT * FROM darm.segment_named(chosen.id, segment_name) WHERE segment_name IS NOT NULL) s,
             darm.item_called(chosen.id, s.id, (SELECT name FROM darm.spellings(chosen.id, ARRAY[item]))) i
    LOOP
        holding := ARRAY(SELECT page FROM darm.pages_holding(chosen.id, ARRAY[home.item_id], true, NULL));
        -- For an item on many pages, reading all counts at once is cheaper than looking each one up.
        all_counts := (SELECT counts FROM darm.counted_segment
                       WHERE (model_id, segment_id) = (chosen.id, home.id) AND cardinality(holding) * 20 > home.pages);
        RETURN QUERY
        SELECT model_name COLLATE "default", home.name, chosen.id, home.id, home.items,
               chosen.settings ->> 'value' IS NOT NULL, home.baskets,
               number * 64 + slot - 1, antecedent_id, consequent_id, size, whole >> 13,
               coalesce(all_counts[antecedent_id >> 6][(antecedent_id & 63) + 1],
                        (SELECT count FROM darm.itemset_count(chosen.id, home.id, antecedent_id)))::bigint,
               coalesce(all_counts[consequent_id >> 6][(consequent_id & 63) + 1],
                        (SELECT count FROM darm.itemset_count(chosen.id, home.id, consequent_id))),
               coalesce(all_counts[number][slot],
                        (SELECT count FROM darm.itemset_count(chosen.id, home.id, number * 64 + slot - 1)))
        FROM unnest(holding) number,
        LATERAL (
            SELECT * FROM darm.rule_page
            WHERE (model_id, segment_id, page) = (chosen.id, home.id, number) AND wholes <> '{}' OFFSET 0
        ) rules,
        LATERAL (
            SELECT starts, members || '' AS members, substr(int4send(32768 + place / 128 * 256 + place % 128), 3) AS member
            FROM darm.itemset_page,
                 LATERAL (SELECT array_position(item_keys, darm.item_key(chosen.id, home.item_id)) AS place) listed
            WHERE (model_id, segment_id, page) = (chosen.id, home.id, rules.page) OFFSET 0
        ) itemsets,
        LATERAL (SELECT unnest(wholes) AS whole, unnest(antecedents) AS antecedent_id, unnest(consequents) AS consequent_id) r,
        LATERAL (SELECT whole & 127 AS slot, (whole >> 7) & 63 AS size) unpacked
        WHERE position(member IN substr(members, 2 * starts[slot] + 1, 2 * size)) > 0;
    END LOOP;
END
$$;

-- darm.rules and darm.rules_with have the same columns over different rows. In the view, the bodies of darm.measures
-- and darm.items_of stand in place of calls: that is quicker, and SELECT on the view is then all that a role needs.
DO $do$
DECLARE
    rules text := $$
        SELECT model, %2$s COLLATE "C" AS antecedent, %3$s COLLATE "C" AS consequent,
               z::bigint AS count, support, confidence, lift, leverage, conviction,
               x AS antecedent_count, y::bigint AS consequent_count, n AS baskets, size,
               jaccard, cosine, kulczynski, imbalance, certainty, phi, chi_squared, zhang, odds_ratio,
               darm.fisher(n, x, y, z, 0) AS p_value,
               darm.fisher(n, x, y, z, darm.log_tests(catalogue, size - width, width)) AS p_adjusted,
               size > 2 AND darm.is_redundant(m, s, whole_id, consequent_id, x, z) AS redundant,
               segment, extra, CASE WHEN has_values THEN extra * darm.worth(m, s, consequent_id) END AS extra_value
        FROM %1$s r, LATERAL %4$s measures$$;
    measures text := (SELECT prosrc FROM pg_proc WHERE oid = 'darm.measures'::regproc);
    items_of text := (SELECT prosrc FROM pg_proc WHERE oid = 'darm.items_of'::regproc);
BEGIN
    EXECUTE 'CREATE OR REPLACE VIEW darm.rules AS ' || format(
        rules, 'darm.counted_rule',
        format('(SELECT (%s) FROM (SELECT antecedent_id AS id) side)', items_of),
        format('(SELECT (%s) FROM (SELECT consequent_id AS id) side)', items_of),
        format('(%s)', measures));
    EXECUTE format(
        'CREATE OR REPLACE FUNCTION darm.rules_with(model text, item anycompatible, segment text DEFAULT NULL)
         RETURNS SETOF darm.rules LANGUAGE sql STABLE AS %L',
        format(rules, 'darm.counted_rules_with($1 COLLATE "default", darm.spelling($2) COLLATE "default", $3 COLLATE "default")',
               'darm.items_of(m, s, antecedent_id)', 'darm.items_of(m, s, consequent_id)', 'darm.measures(n, x, y, z)'));
END
$do$;

-- Each frequent pair once, whatever its confidences. item_a comes before item_b under COLLATE "C".
CREATE OR REPLACE VIEW darm.pairs AS
SELECT model, segment, items[1] AS item_a, items[2] AS item_b, z AS count, ab.support,
       ab.confidence AS confidence_ab, ba.confidence AS confidence_ba, ab.lift, ab.extra,
       x AS count_a, y AS count_b, baskets
FROM darm.counted_segment s,
LATERAL (
    SELECT items, count AS z, s.counts[a >> 6][(a & 63) + 1]::bigint AS x, s.counts[b >> 6][(b & 63) + 1]::bigint AS y
    FROM (
        SELECT items, count, darm.integer_at(sides, 2 * split + 1) AS a, darm.integer_at(sides, 2 * split) AS b
        FROM darm.counted_itemset
        WHERE (model_id, segment_id) = (s.model_id, s.segment_id) AND count >= frequent_line AND size = 2
        OFFSET 0
    ) ids
    OFFSET 0
) pair,
darm.measures(baskets, x, y, z) ab, darm.measures(baskets, y, x, z) ba;

INSERT INTO darm.privilege
SELECT kind, privileges, object
FROM unnest(ARRAY['worker', 'analyst']) kind, (VALUES
    ('SELECT', 'darm.rules, darm.pairs'),
    ('EXECUTE', 'FUNCTION darm.is_redundant, darm.worth, darm.counted_rules_with, darm.rules_with')
) AS p (privileges, object);
