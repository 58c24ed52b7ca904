-- Models, their freshness and their runs.

-- Shares are stored as exact fractions, such as '1/1000'.
CREATE OR REPLACE FUNCTION darm.share(fraction text) RETURNS numeric
LANGUAGE sql IMMUTABLE STRICT AS $$
    SELECT trim_scale(split_part(fraction, '/', 1)::numeric / split_part(fraction || '/1', '/', 2)::numeric)
$$;

CREATE OR REPLACE VIEW darm.models AS
SELECT m.name AS model, s."table" AS source_table, s.basket, s.item, s.items, s."where" AS filter,
       s.header, s.header_key, s.header_where AS header_filter,
       s."window" AS window_length, s.time AS time_column, m.source ->> 'time_zone' AS time_zone,
       s.exclude, s.max_basket_size, s.labels, s.label_key, s.label,
       darm.share(s.min_support) AS min_support, s.min_count, darm.share(s.min_confidence) AS min_confidence,
       darm.share(s.decrement) AS decrement, s.max_length, s.max_consequent, s.max_itemsets, m.created_at,
       s.miner, s.segment, s.value
FROM darm.model m, jsonb_to_record(m.settings) AS s (
    "table" text, basket text[], item text, items text, "where" text, header text, header_key text[],
    header_where text, "window" interval, time text, exclude text[], max_basket_size integer,
    labels text, label_key text, label text, min_support text, min_count bigint, min_confidence text,
    decrement text, max_length integer, max_consequent text, max_itemsets bigint, miner text,
    segment text, value text
);

CREATE OR REPLACE VIEW darm.status AS
SELECT m.name AS model, s.baskets, darm.pending(m.id) AS pending, s.last_success_at,
       failure.reason AS last_error, s.frequent, s.semi_frequent,
       s.model_id IS NULL OR failure.reason IS NOT NULL AS stale,
       (m.settings ->> 'max_itemsets')::bigint AS max_itemsets,
       edges[1] AS window_start, edges[2] AS window_end, darm.held_back(m.id) AS held_back
FROM darm.model m
LEFT JOIN darm.model_state s ON s.model_id = m.id
CROSS JOIN LATERAL (
    -- The stored edges follow their type's name. Without a time zone they are in the model's.
    SELECT array_agg(CASE s.window_edges[1] WHEN 'timestamptz' THEN edge::timestamptz
                          ELSE edge::timestamp AT TIME ZONE (m.source ->> 'time_zone') END) AS edges
    FROM unnest(s.window_edges[2:]) edge
) w
LEFT JOIN LATERAL (
    SELECT r.mode, r.reason FROM darm.run r WHERE r.model_id = m.id AND r.mode <> 'busy' ORDER BY r.id DESC LIMIT 1
) failure ON failure.mode = 'failed';

CREATE OR REPLACE VIEW darm.runs AS
SELECT m.name AS model, r.mode, r.reason, r.baskets, r.deleted, r.inserted, r.baskets_read,
       r.frequent, r.semi_frequent, r.seconds, r.started_at, r.id
FROM darm.run r JOIN darm.model m ON m.id = r.model_id;

INSERT INTO darm.privilege
SELECT kind, privileges, object
FROM unnest(ARRAY['worker', 'analyst']) kind, (VALUES
    ('SELECT', 'darm.models, darm.status, darm.runs'),
    ('EXECUTE', 'FUNCTION darm.share')
) AS p (privileges, object);

INSERT INTO darm.privilege VALUES
    ('worker', 'SELECT', 'darm.revision, darm.installation, darm.model'),
    ('worker', 'SELECT, INSERT, UPDATE, DELETE',
     'darm.model_state, darm.home_page, darm.basket_page, darm.run'),
    ('analyst', 'SELECT', 'darm.revision, darm.installation');
