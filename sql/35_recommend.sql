-- Recommendations for a cart. Of n baskets, x hold a part of the cart, y an item and z both.

CREATE OR REPLACE FUNCTION darm.recommend_for_texts(model_name text, cart text[], k integer)
RETURNS TABLE (rank integer, item text, confidence float8, lift float8, count bigint, antecedent text[])
LANGUAGE plpgsql STABLE SECURITY DEFINER ROWS 10
SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    m integer;
BEGIN
    SELECT id INTO m FROM darm.model WHERE name = model_name;
    IF NOT FOUND THEN
        RAISE undefined_object USING MESSAGE = format('There is no model named %L.', model_name),
            HINT = 'The view darm.models lists the models.';
    ELSIF k < 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = format('k is %s, which is negative.', k),
            HINT = 'Give the number of items to recommend, or NULL for all.';
    END IF;
    cart := ARRAY(SELECT name FROM darm.spellings(m, cart) WHERE name IS NOT NULL);
    RETURN QUERY
    SELECT (row_number() OVER (ORDER BY strength DESC, y, z DESC, consequent))::integer, consequent,
           z::float8 / x, (n * z)::float8 / (x * y), z, part
    FROM (
        SELECT DISTINCT ON (consequent) *
        FROM darm.splits, LATERAL (SELECT array_remove(items, consequent) AS part, (z << 31)::numeric / x AS strength) r
        WHERE model_id = m AND part <@ cart AND consequent <> ALL (cart) AND n * z > x * y
        ORDER BY consequent, strength DESC, z DESC, cardinality(part), part
    ) best
    ORDER BY 1 LIMIT k;
END
$$;

-- The cast runs with the caller's own rights, since it can be a function that the caller wrote.
CREATE OR REPLACE FUNCTION darm.recommend(model text, cart anycompatiblearray, k integer DEFAULT 10)
RETURNS TABLE (rank integer, item text, confidence float8, lift float8, count bigint, antecedent text[])
LANGUAGE sql STABLE ROWS 10 AS $$
    SELECT * FROM darm.recommend_for_texts(
        model COLLATE pg_catalog."default", cart::pg_catalog.text[] COLLATE pg_catalog."default", k)
$$;

INSERT INTO darm.privilege
SELECT kind, 'EXECUTE', 'FUNCTION darm.recommend, darm.recommend_for_texts'
FROM unnest(ARRAY['worker', 'analyst', 'app']) kind;
