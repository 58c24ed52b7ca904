"""Results in pages of 64 itemsets, by segment, with the history as differences."""

from alembic import op

revision = "0007"
down_revision = "0006"

# The public views keep their columns, grants and dependents, and get their new queries from the files in sql/.
_DETACH_VIEWS = """
DO $$
DECLARE
    each record;
BEGIN
    FOR each IN
        SELECT attrelid::regclass AS view, string_agg(concat(
                   'NULL::', format_type(atttypid, atttypmod), ' COLLATE ' || nullif(attcollation, 0)::regcollation,
                   ' AS ', quote_ident(attname)), ', ' ORDER BY attnum) AS columns
        FROM pg_attribute
        WHERE attnum > 0 AND attrelid IN (
            SELECT to_regclass('darm.' || name) FROM unnest(ARRAY[
                'frequent_itemsets', 'semi_frequent_itemsets', 'closed_itemsets', 'maximal_itemsets', 'items', 'rules',
                'rule_changes', 'policy_matches']) name)
        GROUP BY 1
    LOOP
        EXECUTE concat('CREATE OR REPLACE VIEW ', each.view, ' AS SELECT ', each.columns, ' WHERE false');
    END LOOP;
END
$$;
DROP VIEW IF EXISTS darm.unabsorbed_itemset, darm.counted_itemset, darm.counted_model;
DROP FUNCTION IF EXISTS darm.any_count, darm.count_of, darm.paged_count, darm.is_redundant, darm.items_of,
    darm.cart_ids, darm.respelled, darm.item_named
"""

# Columns with names have no statistics, since pg_statistic would keep names that were erased. Rows that most runs
# change have room beside them, so that only the bytes that differ are logged. Only dense data fills a row
# enough to be compressed.
_TABLES = """
ALTER TABLE darm.count_page RENAME TO old_count_page;
ALTER INDEX darm.count_page_pkey RENAME TO old_count_page_pkey;

CREATE TABLE darm.segment (
    model_id integer,
    id integer,
    baskets bigint NOT NULL,
    frequent_line bigint NOT NULL,
    semi_frequent_line bigint NOT NULL,
    items integer NOT NULL,
    frequent integer NOT NULL,
    semi_frequent integer NOT NULL,
    pages integer NOT NULL,
    name text COLLATE "C",
    PRIMARY KEY (model_id, id)
) WITH (fillfactor = 70);
CREATE INDEX segment_name ON darm.segment USING hash (name);
ALTER TABLE darm.segment ALTER name SET STATISTICS 0;

ALTER TABLE darm.item ADD segment_id integer NOT NULL DEFAULT 0;
ALTER TABLE darm.item ALTER segment_id DROP DEFAULT;
DROP INDEX darm.item_name;
CREATE INDEX item_name ON darm.item (((model_id::bigint << 32) + segment_id), hashtext(name));
ALTER INDEX darm.item_name ALTER 1 SET STATISTICS 0, ALTER 2 SET STATISTICS 0;

CREATE TABLE darm.item_page (
    model_id integer,
    page integer,
    has_room boolean NOT NULL,
    singles bytea NOT NULL,
    counts bytea NOT NULL,
    sums text,
    PRIMARY KEY (model_id, page)
) WITH (fillfactor = 70, toast_tuple_target = 8160);
CREATE INDEX item_page_with_room ON darm.item_page (model_id, page) WHERE has_room;
ALTER TABLE darm.item_page
    ALTER singles SET STATISTICS 0, ALTER counts SET STATISTICS 0, ALTER sums SET STATISTICS 0;

CREATE TABLE darm.itemset_page (
    model_id integer,
    segment_id integer,
    page integer,
    sizes bytea NOT NULL,
    starts smallint[] NOT NULL,
    split_starts integer[],
    members bytea NOT NULL,
    names text[] COLLATE "C" NOT NULL,
    items bytea NOT NULL,
    item_keys bigint[] NOT NULL,
    sides bytea NOT NULL,
    PRIMARY KEY (model_id, segment_id, page)
) WITH (toast_tuple_target = 4000);
CREATE INDEX itemset_page_items ON darm.itemset_page USING gin (item_keys);
ALTER TABLE darm.itemset_page
    ALTER sizes SET STATISTICS 0, ALTER starts SET STATISTICS 0, ALTER split_starts SET STATISTICS 0,
    ALTER members SET STATISTICS 0, ALTER names SET STATISTICS 0, ALTER items SET STATISTICS 0,
    ALTER item_keys SET STATISTICS 0, ALTER sides SET STATISTICS 0,
    ALTER members SET STORAGE MAIN, ALTER names SET STORAGE MAIN, ALTER items SET STORAGE EXTERNAL,
    ALTER item_keys SET STORAGE EXTERNAL;

CREATE TABLE darm.count_page (
    model_id integer,
    segment_id integer,
    page integer,
    opens integer,
    counts integer[] NOT NULL,
    ranges bytea NOT NULL,
    PRIMARY KEY (model_id, segment_id, page)
) WITH (fillfactor = 60);
CREATE INDEX count_page_with_room ON darm.count_page (model_id, segment_id, opens) WHERE opens IS NOT NULL;
ALTER TABLE darm.count_page ALTER counts SET STATISTICS 0, ALTER ranges SET STATISTICS 0;

CREATE TABLE darm.rule_page (
    model_id integer,
    segment_id integer,
    page integer,
    distinct_consequents integer[] NOT NULL,
    wholes integer[] NOT NULL,
    antecedents integer[] NOT NULL,
    consequents integer[] NOT NULL,
    PRIMARY KEY (model_id, segment_id, page)
);
ALTER TABLE darm.rule_page
    ALTER distinct_consequents SET STATISTICS 0,
    ALTER wholes SET STATISTICS 0, ALTER antecedents SET STATISTICS 0, ALTER consequents SET STATISTICS 0,
    ALTER antecedents SET STORAGE EXTERNAL;

CREATE TABLE darm.history (
    model_id integer,
    version integer,
    segment_id integer,
    baskets bigint NOT NULL,
    frequent_line bigint NOT NULL,
    counts bytea NOT NULL,
    PRIMARY KEY (model_id, version, segment_id)
);
ALTER TABLE darm.history ALTER counts SET STATISTICS 0, ALTER counts SET STORAGE EXTERNAL;

CREATE TABLE darm.change (
    model_id integer,
    version integer,
    segment_id integer,
    baskets_before bigint NOT NULL,
    baskets_after bigint NOT NULL,
    line_before bigint NOT NULL,
    line_after bigint NOT NULL,
    rules bytea NOT NULL,
    PRIMARY KEY (model_id, version, segment_id)
);
ALTER TABLE darm.change ALTER rules SET STATISTICS 0;

ALTER TABLE darm.version ADD confidence_numerator bigint, ADD confidence_denominator bigint;
UPDATE darm.version v SET (confidence_numerator, confidence_denominator)
    = (SELECT m.confidence_numerator, m.confidence_denominator FROM darm.model m WHERE m.id = v.model_id)
"""

# Itemsets get new ids. Before an old row's `since`, its id may have meant another itemset.
_CONVERT = """
CREATE TABLE darm.renumbered AS
SELECT model_id, id AS old_id, since, items, cardinality(items) AS size, antecedents, consequents,
       CASE WHEN parent < 0 THEN ARRAY[id] ELSE consequents[1:cardinality(items)] END AS item_ids,
       63 + row_number() OVER (PARTITION BY model_id ORDER BY cardinality(items), id)::integer AS id
FROM darm.itemset;
CREATE INDEX ON darm.renumbered (model_id, id);
ANALYZE darm.renumbered (model_id, id, old_id);

CREATE FUNCTION darm.old_counts(m darm.model_state, wanted integer) RETURNS integer[] LANGUAGE plpgsql AS $$
DECLARE
    paged integer[] := ARRAY(
        SELECT counts FROM (
            SELECT page, counts FROM darm.old_count_page WHERE model_id = m.model_id AND wanted = m.version
            UNION ALL
            SELECT page, counts FROM darm.count_history WHERE (model_id, version) = (m.model_id, wanted)
        ) pages ORDER BY page);
BEGIN
    RETURN array_fill(0, ARRAY[63]) || ARRAY(
        SELECT CASE WHEN since <= wanted AND (wanted < m.version OR count >= m.semi_frequent_line) THEN count ELSE 0 END
        FROM darm.renumbered, coalesce(paged[(old_id >> 8) + 1][(old_id & 255) + 1], 0) count
        WHERE model_id = m.model_id ORDER BY id);
END
$$;

DO $$
DECLARE
    m darm.model_state;
    later darm.version;
    earlier darm.version;
    ids integer[];
    item_counts integer[];
    after integer[];
    before integer[];
    last_page integer;
BEGIN
    FOR m IN SELECT * FROM darm.model_state LOOP
        ids := ARRAY(
            SELECT r.id FROM generate_series(0, (
                SELECT max(old_id) FROM darm.renumbered WHERE model_id = m.model_id)) old
            LEFT JOIN darm.renumbered r ON (r.model_id, r.old_id) = (m.model_id, old) ORDER BY old);
        item_counts := ARRAY(SELECT counts FROM darm.old_count_page WHERE model_id = m.model_id ORDER BY page);
        after := darm.old_counts(m, m.version);
        last_page := cardinality(after) >> 6;
        SELECT * INTO later FROM darm.version WHERE (model_id, version) = (m.model_id, m.version);

        INSERT INTO darm.segment
        SELECT m.model_id, 0, m.baskets, m.frequent_line, m.semi_frequent_line, count(*), m.frequent, m.semi_frequent,
               last_page
        FROM darm.item WHERE model_id = m.model_id;

        INSERT INTO darm.item_page
        SELECT m.model_id, slot >> 8, count(i.id) <= 224,
               string_agg(int4send(CASE WHEN after[ids[i.id + 1]] > 0 THEN ids[i.id + 1] ELSE 0 END), '' ORDER BY slot),
               string_agg(int4send(coalesce(item_counts[(i.id >> 8) + 1][(i.id & 255) + 1], 0)), '' ORDER BY slot)
        FROM generate_series(0, (SELECT max(id) | 255 FROM darm.item WHERE model_id = m.model_id)) slot
        LEFT JOIN darm.item i ON (i.model_id, i.id) = (m.model_id, slot)
        GROUP BY slot >> 8;

        -- No count lies in a range from 0 to 0, so the first change to each has the worker find the true range.
        INSERT INTO darm.count_page
        SELECT m.model_id, 0, slot >> 6, CASE WHEN count(nullif(count, 0)) <= 48 THEN m.version + 10 END,
               array_agg(count ORDER BY slot),
               string_agg(int4send(CASE WHEN count = 0 THEN m.version + 10 ELSE 0 END) || int4send(0), '' ORDER BY slot)
        FROM generate_series(64, last_page * 64 + 63) slot, coalesce(after[slot], 0) count
        GROUP BY slot >> 6;

        INSERT INTO darm.itemset_page
        SELECT m.model_id, 0, page, sizes, starts, nullif(split_starts, starts), members, names, listed, keys, sides
        FROM generate_series(1, last_page) page,
        LATERAL (
            SELECT array_agg(item) AS item_ids, array_agg(name) AS names, string_agg(int4send(item), '') AS listed,
                   array_agg((m.model_id::bigint << 32) + item) AS keys
            FROM (SELECT DISTINCT unnest(item_ids) AS item, unnest(items) AS name FROM darm.renumbered
                  WHERE model_id = m.model_id AND id BETWEEN page * 64 AND page * 64 + 63) own
        ) list,
        LATERAL (
            SELECT string_agg(substr(int4send(size), 4), '' ORDER BY slot) AS sizes,
                   array_agg(start::integer ORDER BY slot) AS starts,
                   array_agg(split_start::integer ORDER BY slot) AS split_starts,
                   string_agg(members, '' ORDER BY slot) AS members, string_agg(sides, '' ORDER BY slot) AS sides
            FROM (
                SELECT slot, own.*, sum(own.size) OVER so_far - own.size AS start,
                       (sum(length(sides)) OVER so_far - length(sides)) / 8 AS split_start
                FROM generate_series(page * 64, page * 64 + 63) slot
                LEFT JOIN LATERAL (
                    SELECT * FROM darm.renumbered WHERE (model_id, id) = (m.model_id, slot) OFFSET 0) r ON true,
                LATERAL (
                    SELECT coalesce(r.size, 0) AS size,
                           (SELECT string_agg(substr(int4send(32768 + (place >> 7) * 256 + (place & 127)), 3),
                                              '' ORDER BY n)
                            FROM unnest(r.item_ids) WITH ORDINALITY own (item, n),
                                 array_position(list.item_ids, item) place) AS members,
                           CASE WHEN r.size = 1 THEN int4send(0) || int4send(r.id) ELSE (
                               SELECT coalesce(string_agg(int4send(ids[x + 1]) || int4send(ids[y + 1]),
                                                          '' ORDER BY n), '')
                               FROM unnest(antecedents, consequents) WITH ORDINALITY split (x, y, n)) END AS sides
                    OFFSET 0
                ) own
                WINDOW so_far AS (ORDER BY slot)
            ) slots
        ) packed;

        INSERT INTO darm.rule_page
        SELECT m.model_id, 0, id >> 6, array_agg(DISTINCT y),
               array_agg(width * 8192 + size * 128 + (id & 63) + 1), array_agg(x), array_agg(y)
        FROM (
            SELECT r.id, r.size, ids[x + 1] AS x, ids[y + 1] AS y,
                   CASE WHEN y = ANY (item_ids) THEN 1 ELSE (
                       SELECT size FROM darm.renumbered WHERE (model_id, id) = (m.model_id, ids[y + 1])) END AS width
            FROM darm.renumbered r, unnest(antecedents, consequents) split (x, y)
            WHERE model_id = m.model_id AND after[id] >= m.frequent_line
              AND after[id] * later.confidence_denominator >= later.confidence_numerator * after[ids[x + 1]]
        ) rules
        GROUP BY id >> 6;

        FOR earlier IN
            SELECT * FROM darm.version WHERE model_id = m.model_id AND version < m.version ORDER BY version DESC
        LOOP
            before := darm.old_counts(m, earlier.version);
            INSERT INTO darm.history
            SELECT m.model_id, later.version, 0, earlier.baskets, earlier.frequent_line,
                   coalesce(string_agg(int4send(id) || int4send(before[id]), ''), '')
            FROM generate_series(64, cardinality(after)) id WHERE before[id] <> after[id];

            INSERT INTO darm.change
            SELECT m.model_id, later.version, 0, earlier.baskets, later.baskets,
                   earlier.frequent_line, later.frequent_line,
                   string_agg(int4send(x) || int4send(y) || int4send(size) || int4send(holds::integer)
                              || int4send(before[x]) || int4send(after[x])
                              || int4send(before[id]) || int4send(after[id])
                              || int4send(CASE WHEN holds THEN after[y] ELSE before[y] END), '')
            FROM (SELECT id, size, ids[unnest(antecedents) + 1] AS x, ids[unnest(consequents) + 1] AS y
                  FROM darm.renumbered WHERE model_id = m.model_id) splits,
            LATERAL (
                SELECT after[id] >= later.frequent_line
                       AND after[id] * later.confidence_denominator >= later.confidence_numerator * after[x] AS holds,
                       before[id] >= earlier.frequent_line
                       AND before[id] * later.confidence_denominator >= later.confidence_numerator * before[x] AS held
            ) verdicts
            WHERE holds <> held HAVING count(*) > 0;
            later := earlier;
            after := before;
        END LOOP;
        DELETE FROM darm.version WHERE model_id = m.model_id AND version <= m.version - 10;
    END LOOP;
END
$$;

DROP FUNCTION darm.old_counts;
DROP TABLE darm.renumbered, darm.itemset, darm.old_count_page, darm.count_history;
DELETE FROM darm.model_array WHERE name IN ('parent', 'last', 'seen');
ALTER TABLE darm.version DROP baskets, DROP frequent_line,
    ALTER confidence_numerator SET NOT NULL, ALTER confidence_denominator SET NOT NULL
"""


def upgrade() -> None:
    for statements in (_DETACH_VIEWS, _TABLES, _CONVERT):
        op.execute(statements)
