-- Finds a cart's items in a model, whatever type the cart has.

-- The model's item that equals this text under the items' type, for filters; NULL if there is none.
CREATE OR REPLACE FUNCTION darm.item_named(model text, spelling text) RETURNS text
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT i.name
    FROM darm.model m, darm.spellings(m.id, ARRAY[spelling]) s, darm.item_called(m.id, 0, s.name) i
    WHERE m.name = model
$$;

INSERT INTO darm.privilege
SELECT kind, 'EXECUTE', 'FUNCTION darm.item_named' FROM unnest(ARRAY['worker', 'analyst']) kind;
