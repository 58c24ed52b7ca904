-- Rules as ids and counts. The worker lists which splits meet the thresholds, and their counts are looked up here.
-- Of n baskets, x hold the antecedent, y the consequent and z both. The consequent has `width` items.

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

-- For each wanted item that a page names, a LIKE pattern for its two bytes in `members`: %, one, \, the other, %.
CREATE OR REPLACE FUNCTION darm.member_patterns(item_keys bigint[], wanted bigint[]) RETURNS TABLE (patterns bytea[])
LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY(SELECT set_byte(set_byte('\x25005c0025', 1, 128 + place / 128), 3, place % 128)
                 FROM (SELECT array_position(item_keys, unnest(wanted)) AS place) listed WHERE place IS NOT NULL)
$$;

-- For each of these items, the id of the itemset that holds just it.
CREATE OR REPLACE FUNCTION darm.singles(m integer, s integer, items text[]) RETURNS SETOF integer
LANGUAGE sql STABLE AS $$
    SELECT (SELECT darm.integer_at(singles, id % 256) FROM darm.item_page WHERE (model_id, page) = (m, id / 256))
    FROM unnest(items) given, darm.item_called(m, s, given)
$$;

-- The rules on some pages that pass a search. `required` and `optional` are item keys: a rule's itemset holds all of
-- the first, and one of the second unless there are none. Without the segment's `counts`, each is looked up by itself.
CREATE OR REPLACE FUNCTION darm.rules_on(
    m integer, s integer, pages integer[], counts integer[], required bigint[], optional bigint[],
    if_items text[], then_items text[]
) RETURNS TABLE (
    whole_id integer, antecedent_id integer, consequent_id integer, size integer, width integer,
    x bigint, y integer, z integer
) LANGUAGE sql STABLE AS $$
    SELECT number * 64 + slot - 1, antecedent, consequent, size, whole >> 13,
           coalesce(counts[antecedent >> 6][(antecedent & 63) + 1],
                    (SELECT count FROM darm.itemset_count(m, s, antecedent)))::bigint,
           coalesce(counts[consequent >> 6][(consequent & 63) + 1],
                    (SELECT count FROM darm.itemset_count(m, s, consequent))),
           coalesce(counts[number][slot], (SELECT count FROM darm.itemset_count(m, s, number * 64 + slot - 1)))
    FROM unnest(pages) number,
    LATERAL (SELECT * FROM darm.rule_page WHERE (model_id, segment_id, page) = (m, s, number) OFFSET 0) rules,
    LATERAL (
        SELECT starts, members || '' AS members, all_of.patterns AS all_of, one_of.patterns AS one_of
        FROM darm.itemset_page,
             darm.member_patterns(item_keys, required) all_of, darm.member_patterns(item_keys, optional) one_of
        WHERE (model_id, segment_id, page) = (m, s, rules.page) OFFSET 0
    ) itemsets,
    LATERAL (SELECT unnest(wholes) AS whole, unnest(antecedents) AS antecedent, unnest(consequents) AS consequent) r,
    LATERAL (SELECT whole & 127 AS slot, (whole >> 7) & 63 AS size) unpacked
    WHERE CASE
        WHEN required <> '{}' AND NOT substr(members, 2 * starts[slot] + 1, 2 * size) LIKE ALL (all_of) THEN false
        WHEN optional <> '{}' AND NOT substr(members, 2 * starts[slot] + 1, 2 * size) LIKE ANY (one_of) THEN false
        WHEN if_items = '{}' AND then_items = '{}' THEN true
        WHEN whole >> 13 = 1 THEN consequent <> ALL (ARRAY(SELECT * FROM darm.singles(m, s, if_items)))
                                  AND consequent = ALL (ARRAY(SELECT * FROM darm.singles(m, s, then_items)))
        ELSE (SELECT own @> then_items AND NOT own && if_items FROM darm.items_of(m, s, consequent) own) END
    OFFSET 0
$$;

-- What darm.find_rules does in one segment, for items that are spelled as the model spells them.
CREATE OR REPLACE FUNCTION darm.find_in_segment(
    home darm.each_segment, items text[], any_items text[], if_items text[], then_items text[], top integer
) RETURNS SETOF darm.counted_rule LANGUAGE plpgsql STABLE AS $$
DECLARE
    m integer := home.model_id;
    s integer := home.segment_id;
    wanted text[] := items || if_items || then_items;
    required bigint[] := ARRAY(SELECT darm.item_key(m, id) FROM unnest(wanted) given, darm.item_called(m, s, given));
    optional bigint[] := ARRAY(SELECT darm.item_key(m, id) FROM unnest(any_items) given, darm.item_called(m, s, given));
    pages integer[];
    bounds float8[];
    all_counts integer[];
    bar float8 := 0;
    -- Enough pages for `top` rules. Few of a page's rules hold a given item.
    sample integer := 16 + least(top, 1e8) * CASE WHEN required || optional = '{}' THEN 0.25 ELSE 4 END;
BEGIN
    IF cardinality(required) < cardinality(wanted) OR (optional = '{}' AND any_items <> '{}') THEN
        RETURN;
    END IF;
    pages := CASE WHEN required <> '{}' THEN ARRAY(SELECT page FROM darm.pages_holding(required, true, NULL))
                  WHEN optional <> '{}' THEN ARRAY(SELECT page FROM darm.pages_holding(optional, false, NULL))
                  ELSE ARRAY(SELECT generate_series(1, home.pages)) END;
    -- For many pages, reading all counts at once is cheaper than looking each one up.
    IF cardinality(pages) > 16 + home.pages / 40 THEN
        SELECT counts INTO all_counts FROM darm.counted_segment WHERE (model_id, segment_id) = (m, s);
    END IF;

    -- No lift exceeds n / y. The pages with the rarest consequents give a lift that `top` rules reach, and the pages
    -- on which no rule can reach it are skipped.
    IF top IS NOT NULL AND all_counts IS NOT NULL THEN
        SELECT array_agg(number), array_agg(home.baskets * 1.000001::float8 / rarest) INTO pages, bounds FROM (
            SELECT number, rarest FROM unnest(pages) number, LATERAL (
                SELECT min(all_counts[consequent >> 6][(consequent & 63) + 1]) AS rarest
                FROM (SELECT unnest(distinct_consequents) AS consequent FROM darm.rule_page
                      WHERE (model_id, segment_id, page) = (m, s, number)) own
            ) bound WHERE rarest IS NOT NULL ORDER BY rarest
        ) promising;
        bar := coalesce((
            SELECT lift
            FROM darm.rules_on(m, s, pages[:sample], all_counts, required, optional, if_items, then_items),
                 darm.measures(home.baskets, x, y, z)
            ORDER BY lift DESC OFFSET greatest(top - 1, 0) LIMIT 1), 0);
        pages := ARRAY(SELECT number FROM unnest(pages, bounds) p (number, bound) WHERE bound >= bar);
    END IF;
    RETURN QUERY
    SELECT home.model, home.segment, m, s, home.catalogue, home.has_values, home.baskets, r.*
    FROM darm.rules_on(m, s, pages, all_counts, required, optional, if_items, then_items) r,
         darm.measures(home.baskets, x, y, z)
    WHERE lift >= bar;
END
$$;

CREATE OR REPLACE FUNCTION darm.find_counted_rules(
    model_name text, items text[], any_items text[], if_items text[], then_items text[], segment_name text, top integer
) RETURNS SETOF darm.counted_rule LANGUAGE plpgsql STABLE SECURITY DEFINER ROWS 100
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off AS $$
DECLARE
    m integer := (SELECT id FROM darm.model WHERE name = model_name);
    home darm.each_segment;
BEGIN
    IF m IS NULL THEN
        RAISE undefined_object USING MESSAGE = format('There is no model named %L.', model_name),
            HINT = 'The view darm.models lists the models.';
    END IF;
    items := darm.respelled(m, items);
    any_items := darm.respelled(m, any_items);
    if_items := darm.respelled(m, if_items);
    then_items := darm.respelled(m, then_items);
    FOR home IN
        SELECT * FROM darm.each_segment WHERE model_id = m AND segment_name IS NULL
        UNION ALL
        SELECT s.* FROM darm.stored_names(model_name, ARRAY[segment_name], true) known,
                        darm.segment_named(m, known.name) named,
                        LATERAL (SELECT * FROM darm.each_segment WHERE (model_id, segment_id) = (m, named.id) OFFSET 0) s
        WHERE segment_name IS NOT NULL
    LOOP
        RETURN QUERY SELECT * FROM darm.find_in_segment(home, items, any_items, if_items, then_items, top);
    END LOOP;
END
$$;

INSERT INTO darm.privilege
SELECT kind, 'EXECUTE', 'FUNCTION darm.find_counted_rules' FROM unnest(ARRAY['worker', 'analyst']) kind;
