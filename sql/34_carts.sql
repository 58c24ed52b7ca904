-- Finds a cart's items in a model, whatever type the cart has.

-- The cart as the model spells it.
CREATE OR REPLACE FUNCTION darm.respelled_cart(m integer, s integer, cart text[]) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    item_type jsonb := (SELECT source -> 'item_type' FROM darm.model WHERE id = m);
    unknown text[];
BEGIN
    -- Text has one spelling, and so have plain whole numbers. The model that `evaluate` asks about has no row here.
    IF item_type IS NULL OR item_type @> '{"name": "text", "form": "exact"}'
       OR item_type ->> 'form' = 'integer' AND translate(cart::text, '{,}0123456789', '') = ''
          AND strpos(translate(cart::text, '{', ','), ',0') = 0 THEN
        RETURN cart;
    END IF;
    unknown := ARRAY(SELECT given FROM unnest(cart) given LEFT JOIN darm.item_called(m, s, given) i ON true
                     WHERE i.id IS NULL AND given IS NOT NULL);
    IF unknown = '{}' THEN
        RETURN cart;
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
