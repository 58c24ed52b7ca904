-- Lookups in the tables of results, whose layout db/tables.py describes.
--
-- No plan here or in the views rests on statistics. A lookup names a whole key, a scan gives the page a range whose
-- end the planner cannot know, which it always rates as narrow, and OFFSET 0 keeps a subquery from being merged
-- into its parent. Columns that a query does not use are still left out.

-- Integer number `place`, from 0, of those that int4send wrote one after another.
CREATE OR REPLACE FUNCTION darm.integer_at(packed bytea, place integer) RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN ((get_byte(packed, 4 * place) * 256 + get_byte(packed, 4 * place + 1)) * 256
        + get_byte(packed, 4 * place + 2)) * 256 + get_byte(packed, 4 * place + 3);

-- An array in binary form without its header: the length of each element, and the element.
CREATE OR REPLACE FUNCTION darm.elements_send(elements integer[]) RETURNS bytea
LANGUAGE sql STABLE PARALLEL SAFE RETURN substr(array_send(elements), 21);

CREATE OR REPLACE FUNCTION darm.item_key(m integer, item integer) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN (m::bigint << 32) + item;

-- NULL names the one segment of a model without --segment.
CREATE OR REPLACE FUNCTION darm.segment_named(m integer, wanted text) RETURNS SETOF darm.segment
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT * FROM darm.segment WHERE wanted IS NULL AND (model_id, id) = (m, 0) AND name IS NULL
    UNION ALL
    (SELECT * FROM darm.segment WHERE name = wanted COLLATE "C" AND model_id + 0 = m OFFSET 0)
$$;

CREATE OR REPLACE FUNCTION darm.items_in(m integer, s integer) RETURNS SETOF darm.item
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT * FROM darm.item WHERE (model_id::bigint << 32) + segment_id = (m::bigint << 32) + s OFFSET 0
$$;

CREATE OR REPLACE FUNCTION darm.item_called(m integer, s integer, wanted text) RETURNS SETOF darm.item
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT * FROM darm.item
    WHERE (model_id::bigint << 32) + segment_id = (m::bigint << 32) + s
      AND hashtext(name) = hashtext(wanted COLLATE "C") AND name = wanted COLLATE "C"
    OFFSET 0
$$;

CREATE OR REPLACE FUNCTION darm.item_totals(m integer, item integer) RETURNS TABLE (count integer, value numeric)
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT darm.integer_at(counts, item % 256), nullif(split_part(sums, ',', item % 256 + 1), '')::numeric
    FROM darm.item_page WHERE (model_id, page) = (m, item / 256) OFFSET 0
$$;

CREATE OR REPLACE FUNCTION darm.itemset_count(m integer, s integer, id integer) RETURNS TABLE (count integer)
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT counts[(id & 63) + 1] FROM darm.count_page WHERE (model_id, segment_id, page) = (m, s, id >> 6) OFFSET 0
$$;

-- An itemset's part of `sides`. Its first `size` splits each have one item as the consequent.
CREATE OR REPLACE FUNCTION darm.sides_of(m integer, s integer, id integer) RETURNS TABLE (sides bytea, size integer)
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT substr(sides, 8 * first + 1, 8 * (next - first)), get_byte(sizes, id & 63)
    FROM darm.itemset_page, LATERAL (
        SELECT coalesce(split_starts[(id & 63) + 1], starts[(id & 63) + 1]) AS first,
               CASE WHEN id & 63 = 63 THEN length(sides) / 8
                    ELSE coalesce(split_starts[(id & 63) + 2], starts[(id & 63) + 2]) END AS next
    ) splits
    WHERE (model_id, segment_id, page) = (m, s, id >> 6)
$$;

-- An itemset's items; empty if one of them has been erased. A single item needs no subquery, which halves the cost.
CREATE OR REPLACE FUNCTION darm.items_of(m integer, s integer, itemset_id integer) RETURNS text[]
LANGUAGE sql STABLE PARALLEL SAFE SECURITY DEFINER COST 11 SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN size = 1 THEN ARRAY[names[(get_byte(members, start) - 128) * 128 + get_byte(members, start + 1)]]
           ELSE ARRAY(SELECT names[(get_byte(members, at) - 128) * 128 + get_byte(members, at + 1)]
                      FROM (SELECT generate_series(start, start + 2 * size - 1, 2) AS at LIMIT 63) own) END
    FROM darm.itemset_page,
         LATERAL (SELECT get_byte(sizes, itemset_id & 63) AS size, 2 * starts[(itemset_id & 63) + 1] AS start) slot
    WHERE (model_id, segment_id, page) = (m, s, itemset_id >> 6)
$$;

-- The pages that name all of these items, or any of them, and have an itemset of the given size and a split with
-- the given side. That last test may pass a page too many.
CREATE OR REPLACE FUNCTION darm.pages_holding(keys bigint[], needs_all boolean, size integer, side integer DEFAULT NULL)
RETURNS TABLE (segment_id integer, page integer) LANGUAGE plpgsql STABLE PARALLEL SAFE ROWS 10
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET plan_cache_mode = force_generic_plan
SET jit = off SET max_parallel_workers_per_gather = 0 AS $$
DECLARE
    size_byte bytea := coalesce(set_byte('\x00', 0, size), '');
BEGIN
    RETURN QUERY
    SELECT p.segment_id, p.page FROM (
        SELECT * FROM darm.itemset_page WHERE needs_all AND item_keys @> keys
        UNION ALL
        SELECT * FROM darm.itemset_page WHERE NOT needs_all AND item_keys && keys
    ) p
    WHERE CASE WHEN position(size_byte IN sizes) > 0 THEN side IS NULL OR position(int4send(side) IN sides) > 0 END;
END
$$;

INSERT INTO darm.privilege VALUES
    ('worker', 'SELECT, INSERT, UPDATE, DELETE',
     'darm.segment, darm.item, darm.item_page, darm.itemset_page, darm.count_page, darm.rule_page'),
    ('worker', 'SELECT, INSERT, UPDATE, DELETE', 'darm.version, darm.history, darm.change'),
    ('worker', 'EXECUTE', 'FUNCTION darm.elements_send, darm.item_key, darm.segment_named, darm.items_in'),
    ('worker', 'EXECUTE', 'FUNCTION darm.item_called, darm.item_totals, darm.pages_holding'),
    ('worker', 'EXECUTE', 'FUNCTION darm.integer_at, darm.items_of'),
    ('analyst', 'EXECUTE', 'FUNCTION darm.integer_at, darm.items_of');
