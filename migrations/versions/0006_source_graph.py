"""A source becomes a tree of tables, with expressions over them."""

from alembic import op

revision = "0006"
down_revision = "0005"

# Under the search_path of 0.1.0, a filter could not find what its functions and operators need. Now it gets their
# schemas and public, which a run notices, and so mines afresh.
_STATEMENT = r"""
WITH side AS (
    SELECT m.id, place, alias, fields, m.source
    FROM darm.model m,
         LATERAL (VALUES (1, 't1', source -> 'lines'), (2, 't2', source -> 'header')) s (place, alias, fields)
    WHERE jsonb_typeof(fields) = 'object'
), expression AS (
    SELECT id, alias, role, e.place, jsonb_build_object(
               'sql', format('%s."%s"', alias, replace(name, '"', '""')),
               'reads', jsonb_build_array(jsonb_build_object('alias', alias, 'column', name)),
               'type', type, 'is_array', role = 'item' AND (source -> 'is_array')::boolean) AS expression
    FROM side, LATERAL (
        SELECT 'key', place, name, source -> 'key_types' -> (place::integer - 1)
        FROM jsonb_array_elements_text(fields -> 'keys') WITH ORDINALITY k (name, place)
        UNION ALL
        SELECT 'item', 1, source ->> 'item', source -> 'item_type' WHERE alias = 't1'
        UNION ALL
        SELECT 'time', 1, c ->> 'name', jsonb_build_object('name', c -> 'base_type')
        FROM jsonb_array_elements(fields -> 'columns') c WHERE c -> 'name' = fields -> 'time'
    ) e (role, place, name, type)
), called AS (
    SELECT DISTINCT id, signature FROM side, jsonb_array_elements_text(fields -> 'functions') signature
)
UPDATE darm.model m SET source = jsonb_build_object(
    'tables', (
        SELECT jsonb_agg(jsonb_build_object(
            'alias', alias, 'name', fields -> 'table', 'columns', fields -> 'columns', 'filter', fields -> 'filter',
            'join', CASE alias WHEN 't1' THEN 'inner' ELSE 'exists' END,
            'links', to_jsonb(ARRAY(
                SELECT jsonb_build_object('own', own.expression, 'parent', parent.expression)
                FROM expression own JOIN expression parent USING (id, role, place)
                WHERE (id, role, own.alias, parent.alias, side.alias) = (m.id, 'key', 't2', 't1', 't2') ORDER BY place))
        ) ORDER BY place) FROM side WHERE id = m.id),
    'keys', to_jsonb(ARRAY(
        SELECT expression FROM expression
        WHERE (id, alias, role) = (m.id, 't1', 'key') AND NOT (source -> 'is_array')::boolean ORDER BY place)),
    'item', (SELECT expression FROM expression WHERE (id, role) = (m.id, 'item')),
    'time', (SELECT expression FROM expression WHERE (id, role) = (m.id, 'time')),
    'functions', to_jsonb(ARRAY(SELECT signature FROM called WHERE id = m.id ORDER BY signature COLLATE "C")),
    'search_path', to_jsonb(ARRAY(
        SELECT DISTINCT quote_ident(nspname) FROM called, pg_namespace n
        WHERE id = m.id AND nspname <> 'pg_catalog' AND (nspname = 'public' OR EXISTS (
            SELECT FROM pg_proc WHERE oid = to_regprocedure(signature) AND pronamespace = n.oid)) ORDER BY 1)),
    'item_type', source -> 'item_type', 'excluded', source -> 'excluded', 'time_zone', source -> 'time_zone')
WHERE source ? 'lines'
"""


def upgrade() -> None:
    op.execute(_STATEMENT)
