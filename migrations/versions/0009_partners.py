"""The lists that darm.recommend reads, and that function's new arguments and column."""

from alembic import op

revision = "0009"
down_revision = "0008"

# Names have no statistics, since pg_statistic would keep those that were erased.
_TABLES = """
CREATE TABLE darm.partner_list (
    model_id integer,
    item_id integer,
    segment_id integer NOT NULL,
    count integer NOT NULL,
    cutoff integer NOT NULL,
    name text COLLATE "C" NOT NULL,
    partners integer[] NOT NULL,
    weights integer[] NOT NULL,
    members bytea NOT NULL,
    counts bytea NOT NULL,
    PRIMARY KEY (model_id, item_id)
) WITH (fillfactor = 80);
CREATE INDEX partner_list_name ON darm.partner_list (hashtextextended(name, model_id), segment_id);
ALTER INDEX darm.partner_list_name ALTER 1 SET STATISTICS 0;
ALTER TABLE darm.partner_list ALTER name SET STATISTICS 0,
    ALTER partners SET STATISTICS 0, ALTER counts SET STATISTICS 0, ALTER weights SET STATISTICS 0,
    ALTER members SET STATISTICS 0;

CREATE TABLE darm.best_seller_list (
    model_id integer,
    segment_id integer,
    baskets integer NOT NULL,
    cutoff integer NOT NULL,
    model text NOT NULL,
    segment text COLLATE "C",
    members bytea NOT NULL,
    counts bytea NOT NULL,
    names text[] COLLATE "C" NOT NULL,
    PRIMARY KEY (model_id, segment_id)
);
CREATE INDEX best_seller_list_name ON darm.best_seller_list (model, hashtext(coalesce(segment, '')));
ALTER INDEX darm.best_seller_list_name ALTER 2 SET STATISTICS 0;
ALTER TABLE darm.best_seller_list ALTER segment SET STATISTICS 0, ALTER members SET STATISTICS 0,
    ALTER counts SET STATISTICS 0, ALTER names SET STATISTICS 0,
    ALTER members SET STORAGE EXTERNAL, ALTER counts SET STORAGE EXTERNAL, ALTER names SET STORAGE EXTERNAL"""

# So that models recommend before their next run. results/partners.py defines these lists.
_LISTS = """
WITH item AS MATERIALIZED (
    SELECT model_id, id, segment_id, name,
           ('x' || encode(substr(counts, 4 * (id & 255) + 1, 4), 'hex'))::bit(32)::integer AS count
    FROM darm.item i, LATERAL (
        SELECT counts FROM darm.item_page WHERE (model_id, page) = (i.model_id, id >> 8) OFFSET 0) p
), pair AS MATERIALIZED (
    SELECT model_id, counts[slot + 1] AS count,
           keys[(get_byte(members, at) - 128) * 128 + get_byte(members, at + 1)] & 4294967295 AS a,
           keys[(get_byte(members, at + 2) - 128) * 128 + get_byte(members, at + 3)] & 4294967295 AS b
    FROM (SELECT model_id, sizes, starts, members || '' AS members, item_keys || '{}' AS keys, counts, frequent_line
          FROM darm.itemset_page JOIN darm.count_page USING (model_id, segment_id, page)
          JOIN darm.segment s (model_id, segment_id) USING (model_id, segment_id) OFFSET 0) page,
         generate_series(0, 63) slot, LATERAL (SELECT 2 * starts[slot + 1] AS at) first
    WHERE get_byte(sizes, slot) = 2 AND counts[slot + 1] >= frequent_line
), partner AS (
    SELECT model_id, x, y.id, p.count, y.count AS own_count, y.name,
           row_number() OVER (PARTITION BY model_id, x ORDER BY p.count DESC, y.name) AS place
    FROM (SELECT model_id, count, unnest(ARRAY[a, b])::integer AS x, unnest(ARRAY[b, a])::integer AS id FROM pair) p
    JOIN item y USING (model_id, id)
), partner_lists AS (
    INSERT INTO darm.partner_list
    SELECT x.model_id, x.id, segment_id, x.count, coalesce(max(p.count) FILTER (WHERE place = 51), 0), x.name,
           array_agg(p.id ORDER BY weight DESC, p.name) FILTER (WHERE place <= 30),
           array_agg(weight ORDER BY weight DESC, p.name) FILTER (WHERE place <= 30),
           substr(string_agg(int4send(p.id), '' ORDER BY greatest(place, 30), weight DESC, p.name), 1, 4 * 50),
           substr(string_agg(int4send(p.count), '' ORDER BY greatest(place, 30), weight DESC, p.name), 1, 4 * 50)
    FROM partner p JOIN item x ON (x.model_id, x.id) = (p.model_id, p.x), LATERAL (
        SELECT p.count / (x.count + 10::float8) AS confidence,
               (1 << (32 - position(B'1' IN own_count::bit(32))))::float8 AS magnitude) terms,
        LATERAL (SELECT (confidence * confidence / sqrt(sqrt(magnitude)) * 1e9::float8)::integer AS weight) weighed
    WHERE place <= 51 GROUP BY x.model_id, x.id, segment_id, x.count, x.name
)
INSERT INTO darm.best_seller_list
SELECT s.model_id, s.id, baskets, coalesce(cutoff, 0), m.name, s.name, substr(ids, 1, 4 * 2200),
       substr(counts, 1, 4 * 2200), names[1:2200]
FROM (SELECT model_id, segment_id AS id, (array_agg(count ORDER BY count DESC, name))[2201] AS cutoff,
             string_agg(int4send(id), '' ORDER BY count DESC, name) AS ids,
             string_agg(int4send(count), '' ORDER BY count DESC, name) AS counts,
             array_agg(name ORDER BY count DESC, name) AS names
      FROM item GROUP BY 1, 2) sold
JOIN darm.segment s USING (model_id, id) JOIN darm.model m ON m.id = s.model_id"""

# A function's result cannot gain a column, and dropping the function would take users' views with it. So the old one
# stays under another name for as long as something depends on it. The new one gets its body from sql/.
_FUNCTIONS = """
DO $do$
DECLARE
    old text := 'darm.recommend(text, anycompatiblearray, integer)';
    new text := 'darm.recommend(text, anycompatiblearray, integer, text, boolean)';
    given record;
BEGIN
    IF to_regprocedure(old) IS NULL THEN
        RETURN;
    END IF;
    CREATE FUNCTION darm.recommend(text, anycompatiblearray, integer, text, boolean)
    RETURNS TABLE (rank integer, item text, confidence float8, lift float8, count bigint, antecedent text[],
                   score float8) LANGUAGE plpgsql AS 'BEGIN END';
    FOR given IN SELECT * FROM pg_proc, aclexplode(coalesce(proacl, acldefault('f', proowner)))
                 WHERE oid = new::regprocedure AND grantee <> proowner LOOP
        EXECUTE format('REVOKE ALL ON FUNCTION %s FROM %s', new,
                       coalesce(nullif(given.grantee, 0)::regrole::text, 'PUBLIC'));
    END LOOP;
    -- The old function was of use only to those who could also call darm.recommend_for_texts.
    FOR given IN SELECT * FROM pg_proc, aclexplode(proacl),
                               LATERAL (SELECT coalesce(pg_get_userbyid(nullif(grantee, 0)), 'public') AS role) named
                 WHERE oid = old::regprocedure
                   AND has_function_privilege(role, 'darm.recommend_for_texts(text, text[], integer)', 'EXECUTE') LOOP
        EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %I %s', new, given.role,
                       CASE WHEN given.is_grantable THEN 'WITH GRANT OPTION' END);
    END LOOP;
    INSERT INTO darm.granted (role_oid, role, privilege, object)
    SELECT role_oid, role, privilege, 'ROUTINE ' || new FROM darm.granted WHERE object = 'ROUTINE ' || old;

    ALTER FUNCTION darm.recommend(text, anycompatiblearray, integer) RENAME TO recommend_without_score;
    UPDATE darm.granted SET object = 'ROUTINE darm.recommend_without_score(text, anycompatiblearray, integer)'
    WHERE object = 'ROUTINE ' || old;
    CREATE OR REPLACE FUNCTION darm.recommend_without_score(model text, cart anycompatiblearray, k integer DEFAULT 10)
    RETURNS TABLE (rank integer, item text, confidence float8, lift float8, count bigint, antecedent text[])
    LANGUAGE sql STABLE ROWS 10 AS
    'SELECT rank, item, confidence, lift, count, antecedent FROM darm.recommend(model, cart, k, NULL, true)';
    DROP FUNCTION darm.recommend_for_texts(text, text[], integer);
    BEGIN
        DROP FUNCTION darm.recommend_without_score;
    EXCEPTION WHEN dependent_objects_still_exist THEN
        NULL;
    END;
END
$do$"""


def upgrade() -> None:
    op.execute("SET LOCAL enable_nestloop = off")  # The tables that 0007 filled have no statistics yet.
    for statements in (_TABLES, _LISTS, _FUNCTIONS):
        op.execute(statements)
    op.execute("SET LOCAL enable_nestloop TO DEFAULT")
