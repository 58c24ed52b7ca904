-- A rule's measures. Of n baskets, x hold the antecedent, y the consequent and z both.
--
-- Counts are below 2^31, so the product of two fits in bigint. A positive number over 0 is Infinity, and 0 over 0
-- is NULL. Used in FROM, the function is inlined, and only the columns that a query uses are computed.
CREATE OR REPLACE FUNCTION darm.measures(n bigint, x bigint, y bigint, z bigint)
RETURNS TABLE (
    support float8, confidence float8, lift float8, leverage float8, conviction float8, jaccard float8, cosine float8,
    kulczynski float8, imbalance float8, certainty float8, phi float8, chi_squared float8, zhang float8,
    odds_ratio float8, extra float8
) LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT z::float8 / n AS support,
           z::float8 / x AS confidence,
           (n * z)::float8 / (x * y) AS lift,
           excess::float8 / (n * n) AS leverage,
           CASE WHEN x > z THEN (x * (n - y))::float8 / (n * (x - z)) WHEN n > y THEN 'Infinity' END AS conviction,
           z::float8 / (x + y - z) AS jaccard,
           z / sqrt((x * y)::float8) AS cosine,
           (z * (x + y))::float8 / (2 * x * y) AS kulczynski,
           abs(x - y)::float8 / (x + y - z) AS imbalance,
           excess::float8 / nullif(x * (n - y), 0) AS certainty,
           excess / sqrt(variance) AS phi,
           excess::float8 * excess / variance * n AS chi_squared,
           excess::float8 / nullif(greatest(z * (n - x), x * (y - z)), 0) AS zhang,
           CASE WHEN x > z AND y > z THEN (z * (n - x - y + z))::float8 / ((x - z) * (y - z))
                WHEN n - x - y + z > 0 THEN 'Infinity' END AS odds_ratio,
           excess::float8 / n AS extra
    FROM (SELECT n * z - x * y AS excess, nullif((x * y)::float8 * ((n - x) * (n - y)), 0) AS variance) terms
$$;

-- darm.precise_measures is the same function to 950 decimal places, for comparisons that floats cannot settle.
DO $do$
BEGIN
    EXECUTE (
        SELECT format('CREATE OR REPLACE FUNCTION darm.precise_measures(%s) RETURNS %s LANGUAGE sql IMMUTABLE AS %L',
                      pg_get_function_arguments(oid), replace(pg_get_function_result(oid), 'double precision', 'numeric'),
                      replace(prosrc, '::float8', '::numeric(1000, 950)'))
        FROM pg_proc WHERE oid = 'darm.measures'::regproc);
END
$do$;

-- Whether z of x reaches a confidence of numerator / denominator, exactly.
CREATE OR REPLACE FUNCTION darm.confident(x bigint, z bigint, numerator bigint, denominator bigint) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN z * denominator >= numerator * x;

INSERT INTO darm.privilege
SELECT kind, 'EXECUTE', 'FUNCTION darm.measures, darm.precise_measures' FROM unnest(ARRAY['worker', 'analyst']) kind;
