-- Rules and pairs with their measures. Of n baskets, x hold the antecedent, y the consequent and z both.

-- Drops one item after another from a rule's itemset, and stops at the first rule that is at least as confident.
CREATE OR REPLACE FUNCTION darm.is_redundant(m integer, s integer, whole integer, wanted integer, x bigint, z bigint)
RETURNS boolean LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
DECLARE
    queue integer[] := ARRAY[whole];
    done integer := 0;
    own bytea;
    size integer;
    antecedent integer;
    smaller integer[];
BEGIN
    WHILE done < cardinality(queue) LOOP
        done := done + 1;
        SELECT i.sides, i.size INTO own, size FROM darm.sides_of(m, s, queue[done]) i;
        antecedent := 0;
        smaller := '{}';
        FOR split IN 0 .. length(own) / 8 - 1 LOOP
            IF darm.integer_at(own, 2 * split + 1) = wanted THEN
                antecedent := darm.integer_at(own, 2 * split);
            ELSIF split < size AND size > 2 AND darm.integer_at(own, 2 * split) <> ALL (queue) THEN
                smaller := smaller || darm.integer_at(own, 2 * split);
            END IF;
        END LOOP;
        CONTINUE WHEN antecedent = 0;
        queue := queue || smaller;
        CONTINUE WHEN done = 1;
        IF darm.confident((SELECT count FROM darm.itemset_count(m, s, antecedent)),
                          (SELECT count FROM darm.itemset_count(m, s, queue[done])), z, x) THEN
            RETURN true;
        END IF;
    END LOOP;
    RETURN false;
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

-- darm.rules and darm.find_rules have the same columns over different rows. In the view, the bodies of darm.measures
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
    measures text := (SELECT '(' || prosrc || ')' FROM pg_proc WHERE oid = 'darm.measures'::regproc);
    items_of text := (SELECT '(' || prosrc || ')' FROM pg_proc WHERE oid = 'darm.items_of'::regproc);
BEGIN
    EXECUTE 'CREATE OR REPLACE VIEW darm.rules AS ' || format(
        rules, 'darm.counted_rule',
        replace(items_of, 'itemset_id', 'antecedent_id'), replace(items_of, 'itemset_id', 'consequent_id'), measures);
    EXECUTE format(
        $$CREATE OR REPLACE FUNCTION darm.find_rules(
              model text, items text[] DEFAULT '{}', any_items text[] DEFAULT '{}', if_items text[] DEFAULT '{}',
              then_items text[] DEFAULT '{}', segment text DEFAULT NULL, top integer DEFAULT NULL
          ) RETURNS SETOF darm.rules LANGUAGE sql STABLE AS %L$$,
        format(rules,
               $$darm.find_counted_rules($1 COLLATE "default", $2 COLLATE "default", $3 COLLATE "default",
                                         $4 COLLATE "default", $5 COLLATE "default", $6 COLLATE "default", $7)$$,
               'darm.items_of(m, s, antecedent_id)', 'darm.items_of(m, s, consequent_id)', 'darm.measures(n, x, y, z)'));
END
$do$;

CREATE OR REPLACE FUNCTION darm.rules_with(model text, item anycompatible, segment text DEFAULT NULL)
RETURNS SETOF darm.rules LANGUAGE sql STABLE AS $$
    SELECT * FROM darm.find_rules(model, ARRAY[darm.spelling(item) COLLATE "default"], segment => segment)
$$;

-- Each frequent pair once, whatever its confidences. item_a comes before item_b under COLLATE "C".
CREATE OR REPLACE VIEW darm.pairs AS
SELECT model, segment, item_a, item_b, z AS count, ab.support,
       ab.confidence AS confidence_ab, ba.confidence AS confidence_ba, ab.lift, ab.extra,
       x AS count_a, y AS count_b, baskets, darm.fisher(baskets, x, y, z, 0) AS p_value,
       darm.fisher(baskets, x, y, z, darm.log_tests(catalogue, 1, 1)) AS p_adjusted
FROM darm.counted_segment s,
LATERAL (
    SELECT item_a, item_b, count AS z,
           s.counts[a >> 6][(a & 63) + 1]::bigint AS x, s.counts[b >> 6][(b & 63) + 1]::bigint AS y
    FROM (
        SELECT first_item AS item_a, second_item AS item_b, count,
               darm.integer_at(sides, 2 * split + 1) AS a, darm.integer_at(sides, 2 * split) AS b
        FROM darm.counted_itemset
        WHERE (model_id, segment_id) = (s.model_id, s.segment_id) AND count >= frequent_line
          AND position('\x02' IN page_sizes) > 0 AND size = 2
        OFFSET 0
    ) ids
    OFFSET 0
) pair,
darm.measures(baskets, x, y, z) ab, darm.measures(baskets, y, x, z) ba;

INSERT INTO darm.privilege
SELECT kind, privileges, object
FROM unnest(ARRAY['worker', 'analyst']) kind, (VALUES
    ('SELECT', 'darm.rules, darm.pairs'),
    ('EXECUTE', 'FUNCTION darm.is_redundant, darm.worth, darm.find_rules, darm.rules_with')
) AS p (privileges, object);
