-- Recommendations for a cart, as docs/recommending.md defines them. Runs keep the two tables current
-- (darm_pg/results/partners.py), so a call reads one row for each item of the cart and one for each answer.
-- Of n baskets, x hold an item of the cart, y its partner and z both.

-- Each lookup has one index that it can use: adding 0 keeps the planner off the primary key.
CREATE OR REPLACE FUNCTION darm.partner_list_of(m integer, s integer, wanted text) RETURNS SETOF darm.partner_list
LANGUAGE sql STABLE AS $$
    SELECT * FROM darm.partner_list
    WHERE hashtextextended(name, model_id) = hashtextextended(wanted, m) AND segment_id = s
      AND name = wanted COLLATE "C" AND model_id + 0 = m OFFSET 0
$$;

CREATE OR REPLACE FUNCTION darm.partner(m integer, id integer) RETURNS TABLE (name text, y bigint)
LANGUAGE sql STABLE AS $$
    SELECT name, count::bigint FROM darm.partner_list WHERE (model_id, item_id) = (m, id) OFFSET 0
$$;

-- The settings keep statistics from leading the planner anywhere but to those indexes.
CREATE OR REPLACE FUNCTION darm.recommend(
    model text, cart anycompatiblearray, k integer DEFAULT 10, segment text DEFAULT NULL, fill boolean DEFAULT true)
RETURNS TABLE (rank integer, item text, confidence float8, lift float8, count bigint, antecedent text[], score float8)
LANGUAGE plpgsql STABLE SECURITY DEFINER ROWS 10
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET max_parallel_workers_per_gather = 0 AS $$
DECLARE
    model_name text COLLATE "default" := model;
    segment_name text COLLATE "C" := segment;
    in_cart text[] COLLATE "C" := '{}';
    shop darm.best_seller_list;
    page darm.partner_list;
    n bigint;
    shown integer;
BEGIN
    IF k NOT BETWEEN 0 AND 1000 THEN
        RAISE invalid_parameter_value USING MESSAGE = format('k is %s, but it must be from 0 to 1,000.', k),
            HINT = 'Give the number of items to recommend, or NULL for 1,000.';
    ELSIF cardinality(cart) > 1000 THEN
        RAISE invalid_parameter_value USING HINT = 'Give a part of it, such as the items that were added last.',
            MESSAGE = format('The cart has %s items, but it may have at most 1,000.', cardinality(cart));
    ELSIF pg_typeof(cart) IN ('character[]', 'boolean[]', 'inet[]') THEN
        in_cart := coalesce(cart::text[], '{}');  -- These are printed in one way and cast in another.
    ELSIF cart IS NOT NULL THEN
        in_cart := concat(cart)::text[];  -- A cast could be the caller's own function, and would get our rights.
    END IF;
    k := coalesce(k, 1000);

    FOR attempt IN 1..2 LOOP
        SELECT * INTO shop FROM darm.best_seller_list s
        WHERE s.model = model_name AND hashtext(coalesce(s.segment, '')) = hashtext(coalesce(segment_name, ''))
          AND s.segment IS NOT DISTINCT FROM segment_name;
        EXIT WHEN FOUND OR attempt = 2;
        segment_name := darm.respelled_segment(model_name, segment_name COLLATE "default");
    END LOOP;
    IF NOT FOUND OR k = 0 THEN
        RETURN;
    END IF;
    n := shop.baskets;

    IF cardinality(in_cart) = 1 THEN
        SELECT * INTO page FROM darm.partner_list_of(shop.model_id, shop.segment_id, in_cart[1]);
    END IF;
    IF page.item_id IS NOT NULL THEN
        -- For a single item there is nothing to add up, and its list is in the order of the answer.
        RETURN QUERY
        SELECT place, name, z::float8 / page.count, (n * z)::float8 / (page.count * y), z, ARRAY[page.name],
               page.weights[place] / 1e9::float8
        FROM (SELECT generate_series(1, least(k, cardinality(page.partners))) AS place) places,
             darm.partner(page.model_id, page.partners[place]),
             LATERAL (SELECT darm.integer_at(page.counts, place - 1)::bigint AS z) pair;
    ELSE
        in_cart := darm.respelled_cart(shop.model_id, shop.segment_id, in_cart);
        RETURN QUERY
        WITH cart_item AS MATERIALIZED (
            SELECT item_id, list.name, list.count AS x, partners, counts, weights
            FROM (SELECT DISTINCT unnest(in_cart) AS name) given,
                 darm.partner_list_of(shop.model_id, shop.segment_id, given.name) list
        ), leader AS (
            SELECT id, sum(weight) AS total
            FROM (SELECT unnest(partners) AS id, unnest(weights) AS weight FROM cart_item) evidence
            GROUP BY id HAVING id NOT IN (SELECT item_id FROM cart_item)
            ORDER BY total DESC FETCH FIRST k ROWS WITH TIES
        )
        SELECT (row_number() OVER (ORDER BY total DESC, added.name))::integer, added.name,
               z::float8 / x, (n * z)::float8 / (x * y), z, ARRAY[strongest.name], total / 1e9::float8
        FROM leader, darm.partner(shop.model_id, leader.id) added, LATERAL (
            SELECT name, x, counts, array_position(partners, id) AS place FROM cart_item
            WHERE id = ANY (partners) ORDER BY weights[array_position(partners, id)] DESC, name LIMIT 1
        ) strongest, LATERAL (SELECT darm.integer_at(counts, place - 1)::bigint AS z) pair
        ORDER BY total DESC, added.name LIMIT k;
    END IF;

    GET DIAGNOSTICS shown = ROW_COUNT;
    IF shown < k AND fill IS NOT FALSE THEN
        -- Every partner has been shown, and the first k best-sellers outside the cart are enough for the rest.
        RETURN QUERY
        SELECT (shown + row_number() OVER (ORDER BY place))::integer, name, y::float8 / n, 1::float8, y::bigint,
               '{}'::text[], 0::float8
        FROM (SELECT substr(shop.members, 1, 4 * (k + cardinality(in_cart))) AS ids,
                     substr(shop.counts, 1, 4 * (k + cardinality(in_cart))) AS counts OFFSET 0) first,
             unnest(shop.names[:k + cardinality(in_cart)]) WITH ORDINALITY AS best_seller (name, place),
             LATERAL (SELECT darm.integer_at(ids, place::integer - 1) AS id,
                             darm.integer_at(counts, place::integer - 1) AS y) facts
        WHERE (name = ANY (in_cart)) IS NOT TRUE AND id NOT IN (
            SELECT unnest(partners) FROM unnest(in_cart) given, darm.partner_list_of(shop.model_id, shop.segment_id, given))
        ORDER BY place LIMIT k - shown;
    END IF;
END
$$;

-- The second of these exists only where a user's view was built on the darm.recommend of 0.1.0.
INSERT INTO darm.privilege
SELECT kind, 'EXECUTE', 'FUNCTION ' || name
FROM unnest(ARRAY['worker', 'analyst', 'app']) kind,
     unnest(ARRAY['darm.recommend', 'darm.recommend_without_score']) name
WHERE name IN (SELECT 'darm.' || proname FROM pg_proc WHERE pronamespace = 'darm'::regnamespace);

INSERT INTO darm.privilege VALUES
    ('worker', 'SELECT, INSERT, UPDATE, DELETE', 'darm.partner_list, darm.best_seller_list');
