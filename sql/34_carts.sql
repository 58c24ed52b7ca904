-- Finds a cart's items in a model, whatever type the cart has.

-- The cart as the model spells it, or NULL if it is spelled so already.
CREATE OR REPLACE FUNCTION darm.respelled_cart(m integer, s integer, cart text[]) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    unknown text[] := ARRAY(
        SELECT given FROM unnest(cart) given LEFT JOIN darm.item_called(m, s, given) i ON true
        WHERE i.id IS NULL AND given IS NOT NULL);
BEGIN
    -- The model that `evaluate` asks about has no row in darm.model, and needs no respelling.
    IF unknown = '{}' OR NOT EXISTS (SELECT FROM darm.model WHERE id = m) THEN
        RETURN NULL;
    END IF;
    RETURN ARRAY(SELECT name FROM darm.spellings(m, unknown)
                 UNION ALL (SELECT unnest(cart) COLLATE "C" EXCEPT SELECT unnest(unknown)));
END
$$;

-- A segment's name as the model spells it. A segment that has no baskets is no error, since segments come and go.
CREATE OR REPLACE FUNCTION darm.respelled_segment(model_name text, segment text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    m integer;
    segment_column text;
BEGIN
    SELECT id, settings ->> 'segment' INTO m, segment_column FROM darm.model WHERE name = model_name;
    IF NOT FOUND THEN
        RAISE undefined_object USING MESSAGE = format('There is no model named %L.', model_name),
            HINT = 'The view darm.models lists the models.';
    ELSIF segment IS NULL AND segment_column IS NOT NULL THEN
        RAISE invalid_parameter_value USING HINT = 'Name one with the argument `segment`, or with --segment.',
            MESSAGE = format('Model %L has a segment for each %s, and none was named.', model_name, segment_column);
    ELSIF segment IS NOT NULL AND segment_column IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('Model %L has no segments.', model_name),
            HINT = 'Leave the segment out.';
    END IF;
    RETURN CASE WHEN segment IS NOT NULL THEN (SELECT name FROM darm.spellings(m, ARRAY[segment], true)) END;
END
$$;
