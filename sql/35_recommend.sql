-- Recommendations for a cart, as docs/recommending.md defines them. Runs keep the two tables current
-- (darm_pg/results/partners.py), so a call reads one row for each item of the cart and one for each answer.

-- Each table has one index that a statement can use, and the settings keep statistics from leading anywhere else.
CREATE OR REPLACE FUNCTION darm.recommend_for_texts(
    model_name text, cart text[], k integer, segment_name text, fill boolean)
RETURNS TABLE (rank integer, item text, confidence float8, lift float8, count bigint, antecedent text[], score float8)
LANGUAGE plpgsql STABLE SECURITY DEFINER ROWS 10
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET jit = off SET max_parallel_workers_per_gather = 0 AS $$
DECLARE
    shop darm.best_seller_list;
    lists darm.partner_list[];
    respelled text[];
    shown text[] := '{}';
BEGIN
    IF k NOT BETWEEN 0 AND 1000 THEN
        RAISE invalid_parameter_value USING MESSAGE = format('k is %s, but it must be from 0 to 1,000.', k),
            HINT = 'Give the number of items to recommend, or NULL for 1,000.';
    ELSIF cardinality(cart) > 1000 THEN
        RAISE invalid_parameter_value USING HINT = 'Give a part of it, such as the items that were added last.',
            MESSAGE = format('The cart has %s items, but it may have at most 1,000.', cardinality(cart));
    END IF;
    k := coalesce(k, 1000);
    cart := coalesce(cart, '{}');

    FOR attempt IN 1..2 LOOP
        SELECT * INTO shop FROM darm.best_seller_list
        WHERE model = model_name AND hashtext(coalesce(segment, '')) = hashtext(coalesce(segment_name, ''))
          AND segment IS NOT DISTINCT FROM segment_name;
        EXIT WHEN FOUND OR attempt = 2;
        segment_name := darm.respelled_segment(model_name, segment_name);
    END LOOP;
    IF NOT FOUND OR k = 0 THEN
        RETURN;
    END IF;

    FOR attempt IN 1..2 LOOP
        lists := ARRAY(
            SELECT list FROM darm.partner_list list
            WHERE hashtextextended(name, model_id) = ANY (ARRAY(SELECT hashtextextended(unnest(cart), shop.model_id)))
              AND segment_id = shop.segment_id AND name = ANY (cart)
              AND model_id + 0 = shop.model_id);  -- Adding 0 keeps the planner off the primary key.
        EXIT WHEN cardinality(lists) = cardinality(cart) OR attempt = 2;
        respelled := darm.respelled_cart(shop.model_id, shop.segment_id, cart);
        EXIT WHEN respelled IS NULL;
        cart := respelled;
    END LOOP;

    -- Of n baskets, x hold an item of the cart, y its partner and z both.
    FOR rank, item, confidence, lift, count, antecedent, score IN
        WITH cart_item AS MATERIALIZED (
            SELECT item_id, name, list.count::bigint AS x, partners[:50], counts[:50], weights[:50]
            FROM unnest(lists) list
        ), evidence AS (
            SELECT unnest(partners) AS partner, unnest(counts) AS z, unnest(weights) AS weight FROM cart_item
        ), leader AS (
            SELECT partner, sum(weight) AS total FROM evidence WHERE z >= shop.frequent_line
            GROUP BY partner HAVING partner NOT IN (SELECT item_id FROM cart_item)
            ORDER BY total DESC FETCH FIRST k ROWS WITH TIES
        )
        SELECT row_number() OVER (ORDER BY total DESC, y DESC, added.name), added.name,
               z::float8 / x, (shop.baskets * z)::float8 / (x * y), z, ARRAY[strongest.name], total / 1e9::float8
        FROM leader, LATERAL (
            SELECT name, list.count AS y FROM darm.partner_list list
            WHERE (model_id, item_id) = (shop.model_id, partner) OFFSET 0
        ) added, LATERAL (
            SELECT name, x, counts[place]::bigint AS z
            FROM cart_item, LATERAL (SELECT array_position(partners, partner) AS place) found
            WHERE counts[place] >= shop.frequent_line ORDER BY weights[place] DESC, name LIMIT 1
        ) strongest
        ORDER BY total DESC, y DESC, added.name LIMIT k
    LOOP
        shown := shown || item;
        RETURN NEXT;
    END LOOP;

    IF fill IS NOT FALSE AND cardinality(shown) < k THEN
        RETURN QUERY
        SELECT (cardinality(shown) + row_number() OVER (ORDER BY place))::integer, name COLLATE "default",
               y::float8 / shop.baskets, 1::float8, y::bigint, '{}'::text[], 0::float8
        FROM unnest(shop.names[:k + cardinality(cart)], shop.counts[:k + cardinality(cart)])
             WITH ORDINALITY AS best_seller (name, y, place)
        WHERE (name = ANY (shown) OR name = ANY (cart)) IS NOT TRUE
        ORDER BY place LIMIT k - cardinality(shown);
    END IF;
END
$$;

-- The cast runs with the caller's own rights, since it can be a function that the caller wrote.
CREATE OR REPLACE FUNCTION darm.recommend(
    model text, cart anycompatiblearray, k integer DEFAULT 10, segment text DEFAULT NULL, fill boolean DEFAULT true)
RETURNS TABLE (rank integer, item text, confidence float8, lift float8, count bigint, antecedent text[], score float8)
LANGUAGE plpgsql STABLE ROWS 10 AS $$
BEGIN
    RETURN QUERY SELECT * FROM darm.recommend_for_texts(
        model COLLATE pg_catalog."default", cart::pg_catalog.text[] COLLATE pg_catalog."default", k,
        segment COLLATE pg_catalog."default", fill);
END
$$;

-- The last of these exists only where a user's view was built on the darm.recommend of 0.1.0.
INSERT INTO darm.privilege
SELECT kind, 'EXECUTE', 'FUNCTION ' || name
FROM unnest(ARRAY['worker', 'analyst', 'app']) kind,
     unnest(ARRAY['darm.recommend', 'darm.recommend_for_texts', 'darm.recommend_without_score']) name
WHERE name IN (SELECT 'darm.' || proname FROM pg_proc WHERE pronamespace = 'darm'::regnamespace);

INSERT INTO darm.privilege VALUES
    ('worker', 'SELECT, INSERT, UPDATE, DELETE', 'darm.partner_list, darm.best_seller_list');
