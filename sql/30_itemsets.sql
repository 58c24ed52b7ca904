-- Segments, and itemsets with their counts. Support is derived here, since the number of baskets changes on nearly
-- every run.

-- Without the ranges, the planner takes a table that was never analyzed for hundreds of rows, and spends a second
-- compiling the query.
CREATE OR REPLACE VIEW darm.each_model AS
SELECT id, name, settings, source FROM darm.model WHERE id BETWEEN 0 AND (SELECT 2147483647);

CREATE OR REPLACE VIEW darm.each_segment AS
SELECT m.name AS model, s.name AS segment, m.id AS model_id, s.id AS segment_id, s.baskets, s.frequent_line,
       s.items AS catalogue, s.pages, m.settings ->> 'value' IS NOT NULL AS has_values
FROM darm.each_model m JOIN darm.segment s ON s.model_id = m.id AND s.id BETWEEN 0 AND (SELECT 2147483647);

CREATE OR REPLACE VIEW darm.segments AS
SELECT m.name AS model, s.name AS segment, s.baskets, s.frequent_line AS min_count
FROM darm.model m JOIN darm.segment s ON s.model_id = m.id;

-- The count of id i is counts[i >> 6][(i & 63) + 1]. Look counts up inside a lateral subquery with OFFSET 0, so
-- that the array is never among the columns of a sort.
CREATE OR REPLACE VIEW darm.counted_segment AS
SELECT * FROM darm.each_segment s,
LATERAL (
    SELECT ARRAY(
        SELECT counts FROM darm.count_page
        WHERE (model_id, segment_id) = (s.model_id, s.segment_id) AND page BETWEEN 1 AND s.pages ORDER BY page) AS counts
    OFFSET 0
) c;

-- Every id, with a count of 0 if it is not in use. Its splits start at number `split` in `sides`. A condition on
-- `page_sizes` or `page_names` skips 64 itemsets at a time.
CREATE OR REPLACE VIEW darm.counted_itemset AS
SELECT model, segment, model_id, segment_id, baskets, frequent_line,
       page * 64 + slot AS id, size, count::bigint, count::float8 / baskets AS support,
       ARRAY(SELECT whole.names[(get_byte(members, 2 * member) - 128) * 128 + get_byte(members, 2 * member + 1)]
             FROM (SELECT generate_series(start, start + size - 1) AS member LIMIT 63) own) AS items,
       sides, coalesce(split_starts[slot + 1], start) AS split, sizes AS page_sizes, p.names AS page_names,
       whole.names[(get_byte(members, 2 * start) - 128) * 128 + get_byte(members, 2 * start + 1)] AS first_item,
       whole.names[(get_byte(members, 2 * start + 2) - 128) * 128 + get_byte(members, 2 * start + 3)] AS second_item
FROM darm.each_segment s,
LATERAL (
    SELECT model_id AS m, segment_id AS s, page, sizes, starts, split_starts, members AS stored_members, names,
           sides AS stored_sides
    FROM darm.itemset_page WHERE (model_id, segment_id) = (s.model_id, s.segment_id) AND page BETWEEN 1 AND s.pages
    OFFSET 0
) p,
LATERAL (
    -- Appending nothing fetches a long value once for the page, and not once for each itemset.
    SELECT stored_members || '' AS members, p.names || '{}' AS names, stored_sides || '' AS sides,
           (SELECT counts FROM darm.count_page c
            WHERE (c.model_id, c.segment_id, c.page) = (p.m, p.s, p.page))
    OFFSET 0
) whole,
LATERAL (SELECT generate_series(0, 63) AS slot, unnest(counts) AS count) slots,
LATERAL (SELECT get_byte(sizes, slot) AS size, starts[slot + 1]::integer AS start) own;

CREATE OR REPLACE VIEW darm.frequent_itemsets AS
SELECT model, items, size, count, support, segment FROM darm.counted_itemset WHERE count >= frequent_line;

CREATE OR REPLACE VIEW darm.semi_frequent_itemsets AS
SELECT model, items, size, count, support, segment FROM darm.counted_itemset WHERE count > 0 AND count < frequent_line;

-- Each frequent itemset with each of its items as the consequent, whatever the confidence.
CREATE OR REPLACE VIEW darm.splits AS
SELECT model, segment, model_id, segment_id, baskets AS n, r.*
FROM darm.counted_segment s,
LATERAL (
    SELECT antecedent_id, items, items[place + 1] AS consequent,
           s.counts[antecedent_id >> 6][(antecedent_id & 63) + 1]::bigint AS x,
           s.counts[consequent_id >> 6][(consequent_id & 63) + 1]::bigint AS y, z
    FROM (
        SELECT items, z, place, darm.integer_at(own, 2 * place) AS antecedent_id,
               darm.integer_at(own, 2 * place + 1) AS consequent_id
        FROM (
            SELECT items, count AS z, substr(sides, 8 * split + 1, 8 * size) AS own,
                   generate_series(0, size - 1) AS place
            FROM darm.counted_itemset
            WHERE (model_id, segment_id) = (s.model_id, s.segment_id) AND count >= frequent_line AND size > 1
        ) places
        OFFSET 0
    ) ids
    OFFSET 0
) r;

-- The frequent itemsets that no frequent itemset with one more item absorbs. Any such superset rules out
-- a maximal itemset; only one with the same count rules out a closed one.
CREATE OR REPLACE VIEW darm.unabsorbed_itemset AS
SELECT s.model, items, size, count, support, s.segment, kind
FROM darm.counted_segment s, (VALUES ('closed'), ('maximal')) kinds (kind),
LATERAL (
    -- For each page, a bit for each of its absorbed itemsets.
    SELECT jsonb_object_agg(page, bits) AS absorbed FROM (
        SELECT subset >> 6 AS page, bit_or(1::bigint << (subset & 63)) AS bits
        FROM (
            SELECT count, darm.integer_at(sides, 2 * place) AS subset FROM (
                SELECT count, sides, generate_series(split, split + size - 1) AS place FROM darm.counted_itemset
                WHERE (model_id, segment_id) = (s.model_id, s.segment_id) AND count >= frequent_line
            ) places OFFSET 0
        ) subsets
        WHERE kind = 'maximal' OR s.counts[subset >> 6][(subset & 63) + 1] = count
        GROUP BY 1
    ) pages
) a,
LATERAL (
    SELECT items, size, count, support FROM darm.counted_itemset
    WHERE (model_id, segment_id) = (s.model_id, s.segment_id) AND count >= frequent_line
      AND coalesce((absorbed -> (id >> 6)::text)::bigint, 0) >> (id & 63) & 1 = 0
    OFFSET 0
) i;

CREATE OR REPLACE VIEW darm.closed_itemsets AS
SELECT model, items, size, count, support, segment FROM darm.unabsorbed_itemset WHERE kind = 'closed';

CREATE OR REPLACE VIEW darm.maximal_itemsets AS
SELECT model, items, size, count, support, segment FROM darm.unabsorbed_itemset WHERE kind = 'maximal';

INSERT INTO darm.privilege
SELECT kind, 'SELECT',
       'darm.segments, darm.frequent_itemsets, darm.semi_frequent_itemsets, darm.closed_itemsets, darm.maximal_itemsets,
        darm.counted_itemset'
FROM unnest(ARRAY['worker', 'analyst']) kind;
