-- Rules that hold in one remembered version of the counts and not in the one before, or the other way round.
-- The measures are those of the version in which the rule holds. A rule with an erased item is left out.
CREATE OR REPLACE VIEW darm.rule_changes AS
SELECT m.name AS model,
       CASE WHEN holds THEN 'appeared' ELSE 'vanished' END AS change,
       v.runs_ago, v.saved_at AS changed_at, antecedent, consequent,
       z AS count, support, confidence, lift, x AS antecedent_count, y AS consequent_count, n AS baskets, size,
       c.segment, nullif(z_before, 0) AS count_before, nullif(z_after, 0) AS count_after,
       nullif(x_before, 0) AS antecedent_count_before, nullif(x_after, 0) AS antecedent_count_after,
       nullif(line_before, 0) AS line_before, line_after
FROM darm.each_model m,
LATERAL (
    SELECT version, saved_at, max(version) OVER () - version AS runs_ago FROM darm.version WHERE model_id = m.id
) v,
LATERAL (
    SELECT segment_id, baskets_before, baskets_after, line_before, line_after, rules || '' AS rules,
           (SELECT name FROM darm.segment WHERE (model_id, id) = (m.id, segment_id)) AS segment
    FROM darm.change WHERE (model_id, version) = (m.id, v.version) OFFSET 0
) c,
LATERAL (
    SELECT darm.items_of(m.id, segment_id, darm.integer_at(rule, 0)) COLLATE "C" AS antecedent,
           darm.items_of(m.id, segment_id, darm.integer_at(rule, 1)) COLLATE "C" AS consequent,
           darm.integer_at(rule, 2) AS size, darm.integer_at(rule, 3) = 1 AS holds,
           darm.integer_at(rule, 4)::bigint AS x_before, darm.integer_at(rule, 5)::bigint AS x_after,
           darm.integer_at(rule, 6)::bigint AS z_before, darm.integer_at(rule, 7)::bigint AS z_after,
           darm.integer_at(rule, 8)::bigint AS y
    FROM (SELECT substr(rules, generate_series(1, length(rules), 36), 36) AS rule) packed
    OFFSET 0
) r,
LATERAL (
    SELECT CASE WHEN holds THEN baskets_after ELSE baskets_before END AS n,
           CASE WHEN holds THEN x_after ELSE x_before END AS x, CASE WHEN holds THEN z_after ELSE z_before END AS z
) holding,
darm.measures(n, x, y, z)
WHERE antecedent <> '{}' AND consequent <> '{}';

INSERT INTO darm.privilege SELECT kind, 'SELECT', 'darm.rule_changes' FROM unnest(ARRAY['worker', 'analyst']) kind;
